-- The versions of each conversation's capsule. One covers the messages up to `through_seq`. `items` is JSON.
CREATE TABLE capsules (
    thread INTEGER NOT NULL REFERENCES threads (id) ON DELETE CASCADE,
    version INTEGER NOT NULL,
    through_seq INTEGER NOT NULL,
    distilled_by TEXT,
    created_at TEXT NOT NULL,
    items TEXT NOT NULL,
    PRIMARY KEY (thread, version)
) STRICT;

-- The conversations whose capsule an agent is to improve, or has failed to: then there is a `problem`, and no `due`.
-- Without a `root`, nobody has asked for it, and the conversation's own host does it once that has gone quiet.
CREATE TABLE distillations (
    thread INTEGER PRIMARY KEY REFERENCES threads (id) ON DELETE CASCADE,
    due REAL,
    root TEXT,
    agent TEXT,
    model TEXT,
    problem TEXT
) STRICT;
