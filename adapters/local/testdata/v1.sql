-- A file as version 1 wrote it. Later releases must keep reading it: never edit this.
CREATE TABLE ferry_broker (version INTEGER NOT NULL);
INSERT INTO ferry_broker VALUES (1);
CREATE TABLE ferry_queues (
    id    INTEGER PRIMARY KEY,
    topic TEXT NOT NULL,
    grp   TEXT NOT NULL,
    UNIQUE (topic, grp)
);
CREATE TABLE ferry_messages (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    record BLOB NOT NULL
);
CREATE TABLE ferry_entries (
    message INTEGER NOT NULL,
    queue   INTEGER NOT NULL,
    due     INTEGER NOT NULL,
    lane    INTEGER,
    behind  INTEGER NOT NULL,
    holder  INTEGER,
    PRIMARY KEY (message, queue)
) WITHOUT ROWID;
CREATE INDEX ferry_entries_free  ON ferry_entries (queue, due, message)  WHERE holder IS NULL;
CREATE INDEX ferry_entries_heads ON ferry_entries (queue, due, message)  WHERE holder IS NULL AND behind = 0;
CREATE INDEX ferry_entries_lanes ON ferry_entries (queue, lane, message) WHERE lane IS NOT NULL;
CREATE INDEX ferry_entries_held  ON ferry_entries (holder)               WHERE holder IS NOT NULL;
CREATE TRIGGER ferry_entry_done AFTER DELETE ON ferry_entries BEGIN
    UPDATE ferry_entries SET behind = 0
    WHERE old.behind = 0 AND queue = old.queue AND message =
        (SELECT min(message) FROM ferry_entries INDEXED BY ferry_entries_lanes WHERE queue = old.queue AND lane = old.lane);
    DELETE FROM ferry_messages
    WHERE id = old.message AND NOT EXISTS (SELECT 1 FROM ferry_entries WHERE message = old.message);
END;
CREATE TABLE ferry_members (
    id      INTEGER PRIMARY KEY,
    expires INTEGER NOT NULL
);
CREATE TRIGGER ferry_member_gone AFTER DELETE ON ferry_members BEGIN
    UPDATE ferry_entries SET holder = NULL WHERE holder = old.id;
END;
CREATE TABLE ferry_dead_letters (
    grp     TEXT NOT NULL,
    message INTEGER NOT NULL,
    PRIMARY KEY (grp, message)
) WITHOUT ROWID;
INSERT INTO ferry_queues VALUES (1, 'orders', ''), (2, '', 'billing'), (3, 'orders', 'billing');
INSERT INTO ferry_messages VALUES
    (1, x'01000000006553f100000000070361310274026100037b7d026801026800'),
    (2, x'01000000006553f100000000070361320102610000'),
    (3, x'01000000006553f10000000007056465616401000000');
INSERT INTO ferry_members VALUES (77, 1700000000000000000);
INSERT INTO ferry_entries VALUES (1, 3, 0, -5808556873153909620, 0, 77), (2, 3, 0, -5808556873153909620, 1, NULL);
INSERT INTO ferry_dead_letters VALUES ('billing', 3);
