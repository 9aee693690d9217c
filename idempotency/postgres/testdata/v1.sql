-- A database as version 1 left it. Later releases must keep reading it: never edit.
CREATE TABLE IF NOT EXISTS ferry_schema (
    component text PRIMARY KEY,
    version   integer NOT NULL
);

-- The columns of fixed width come first, so that none needs padding.
CREATE TABLE ferry_dedupe (
    owner          bigint NOT NULL,
    seq            bigint NOT NULL,
    expires_at     timestamptz NOT NULL,
    crashes        integer NOT NULL DEFAULT 0,
    crashes_alone  integer NOT NULL DEFAULT 0,
    alone          boolean NOT NULL DEFAULT false,
    state          text COLLATE "C" NOT NULL CHECK (state IN ('held', 'free', 'done')),
    key            text COLLATE "C" NOT NULL,
    topic          text COLLATE "C" NOT NULL,
    consumer_group text COLLATE "C" NOT NULL,
    progress       bytea,
    PRIMARY KEY (key, topic, consumer_group)
) WITH (autovacuum_vacuum_scale_factor = 0.05);

CREATE INDEX ferry_dedupe_expiry ON ferry_dedupe (expires_at);

-- No foreign key points here: a heartbeat must share no lock with a claim.
CREATE TABLE ferry_owners (
    owner      bigint PRIMARY KEY,
    expires_at timestamptz NOT NULL
) WITH (fillfactor = 50);

INSERT INTO ferry_schema VALUES ('dedupe', 1);

INSERT INTO ferry_owners VALUES (7, '3000-01-01Z'), (8, '2001-01-01Z');
INSERT INTO ferry_dedupe VALUES
    (7, 1, '3000-01-01Z', 0, 0, false, 'done', 'done', 't', 'g', NULL),
    (7, 2, '3000-01-01Z', 0, 0, false, 'held', 'held', 't', 'g', NULL),
    (8, 1, '3000-01-01Z', 2, 0, true, 'held', 'crashed', 't', 'g', '\x00ff');
