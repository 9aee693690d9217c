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
