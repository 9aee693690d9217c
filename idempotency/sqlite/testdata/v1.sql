-- A database as version 1 left it. Later releases must keep reading it: never edit.
CREATE TABLE IF NOT EXISTS ferry_schema (
    component TEXT PRIMARY KEY,
    version   INTEGER NOT NULL
) STRICT;

CREATE TABLE ferry_dedupe (
    key            TEXT NOT NULL,
    topic          TEXT NOT NULL,
    consumer_group TEXT NOT NULL,
    state          TEXT NOT NULL CHECK (state IN ('held', 'free', 'done')),
    owner          INTEGER NOT NULL,
    seq            INTEGER NOT NULL,
    expires_at     INTEGER NOT NULL, -- Unix milliseconds
    alone          INTEGER NOT NULL DEFAULT 0,
    crashes        INTEGER NOT NULL DEFAULT 0,
    crashes_alone  INTEGER NOT NULL DEFAULT 0,
    progress       BLOB,
    PRIMARY KEY (key, topic, consumer_group)
) STRICT, WITHOUT ROWID;

CREATE INDEX ferry_dedupe_expiry ON ferry_dedupe (expires_at);

INSERT INTO ferry_schema VALUES ('dedupe', 1);

INSERT INTO ferry_dedupe VALUES
    ('done', 't', 'g', 'done', 7, 1, 32503680000000, 0, 0, 0, NULL),
    ('held', 't', 'g', 'held', 7, 2, 32503680000000, 0, 0, 0, NULL),
    ('crashed', 't', 'g', 'held', 8, 1, 32503680000000, 1, 2, 0, x'00ff');
