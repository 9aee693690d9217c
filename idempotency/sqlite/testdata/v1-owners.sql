-- A database as version 1 left it. Later releases must keep reading it: never edit.
CREATE TABLE IF NOT EXISTS ferry_schema (
    component TEXT PRIMARY KEY,
    version   INTEGER NOT NULL
) STRICT;

CREATE TABLE ferry_owners (
    owner      INTEGER PRIMARY KEY,
    expires_at INTEGER NOT NULL -- Unix milliseconds
) STRICT;

INSERT INTO ferry_schema VALUES ('owners', 1);

INSERT INTO ferry_owners VALUES (7, 32503680000000), (8, 1000000000000);
