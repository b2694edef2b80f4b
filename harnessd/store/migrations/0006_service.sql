-- What a project's messages count against its quota.
ALTER TABLE projects ADD COLUMN chars INTEGER NOT NULL DEFAULT 0;
UPDATE projects SET chars = (SELECT coalesce(sum(chars), 0) FROM messages WHERE project = projects.id);

-- Every event up to `cursor` has been delivered, passed over, or put among the dead letters.
-- `replays` fences off a delivery that began before the cursor was moved.
CREATE TABLE consumers (
    name TEXT PRIMARY KEY,
    spec TEXT NOT NULL,
    cursor INTEGER NOT NULL,
    replays INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    error TEXT,
    is_paused INTEGER NOT NULL DEFAULT 0,
    created_at TEXT NOT NULL
) STRICT;

CREATE TABLE dead_letters (
    consumer TEXT NOT NULL REFERENCES consumers (name) ON DELETE CASCADE,
    event INTEGER NOT NULL REFERENCES events (id),
    error TEXT NOT NULL,
    at TEXT NOT NULL,
    is_retried INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (consumer, event)
) STRICT, WITHOUT ROWID;
