CREATE TABLE IF NOT EXISTS ferry_schema (
    component TEXT PRIMARY KEY,
    version   INTEGER NOT NULL
) STRICT;

CREATE TABLE ferry_owners (
    owner      INTEGER PRIMARY KEY,
    expires_at INTEGER NOT NULL -- Unix milliseconds
) STRICT;

INSERT INTO ferry_schema VALUES ('owners', 1);
