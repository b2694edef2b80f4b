ALTER TABLE runs ADD COLUMN changed_paths TEXT NOT NULL DEFAULT '[]';

-- Ids are random, so that an index which outlives its database is never taken for another project's.
-- The row with an empty path owns the personal memories.
CREATE TABLE projects (
    id INTEGER PRIMARY KEY,
    path TEXT NOT NULL UNIQUE
) STRICT;

CREATE TABLE threads (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project INTEGER NOT NULL REFERENCES projects (id),
    name TEXT NOT NULL,
    parent INTEGER REFERENCES threads (id),
    fork_seq INTEGER NOT NULL DEFAULT 0,
    created_at TEXT NOT NULL,
    UNIQUE (project, name)
) STRICT;
CREATE INDEX threads_by_parent ON threads (parent) WHERE parent IS NOT NULL;

-- `number` orders a project's messages for its index. The text comes last, so that the rest reads without it.
CREATE TABLE messages (
    id INTEGER PRIMARY KEY,
    project INTEGER NOT NULL,
    number INTEGER NOT NULL,
    thread INTEGER NOT NULL REFERENCES threads (id),
    seq INTEGER NOT NULL,
    role TEXT NOT NULL,
    speaker TEXT,
    at TEXT NOT NULL,
    protected INTEGER NOT NULL,
    tool_call_id TEXT,
    chars INTEGER NOT NULL,
    tool_calls TEXT,
    text TEXT NOT NULL,
    UNIQUE (thread, seq),
    UNIQUE (project, number)
) STRICT;
CREATE INDEX protected_messages ON messages (thread, seq) WHERE protected;

CREATE TABLE turns (
    id TEXT PRIMARY KEY,
    thread INTEGER NOT NULL REFERENCES threads (id) ON DELETE CASCADE,
    state TEXT NOT NULL CHECK (state IN ('prepared', 'committed', 'aborted')),
    attempt INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    reply_seq INTEGER,
    budget_tokens INTEGER NOT NULL,
    budget_bytes INTEGER,
    tokenizer TEXT
) STRICT;
CREATE INDEX turns_by_thread ON turns (thread);

-- The ids and digests, never the text, of what a thread's last context held.
CREATE TABLE builds (
    project INTEGER NOT NULL REFERENCES projects (id),
    thread TEXT NOT NULL,
    items TEXT NOT NULL,
    PRIMARY KEY (project, thread)
) STRICT;

-- `changed` orders a project's memories for its index. `latest` and `protected` repeat the newest revision.
CREATE TABLE memories (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    project INTEGER NOT NULL REFERENCES projects (id),
    id TEXT NOT NULL,
    topic TEXT,
    folded_topic TEXT,
    origin_thread TEXT,
    origin_seq INTEGER,
    changed INTEGER NOT NULL DEFAULT 0,
    latest TEXT NOT NULL DEFAULT '',
    protected INTEGER NOT NULL DEFAULT 0,
    UNIQUE (project, id),
    UNIQUE (project, folded_topic)
) STRICT;
CREATE INDEX memories_by_change ON memories (project, changed);
CREATE INDEX protected_memories ON memories (project) WHERE protected;

CREATE TABLE revisions (
    memory INTEGER NOT NULL REFERENCES memories (number) ON DELETE CASCADE,
    id TEXT NOT NULL,
    at TEXT NOT NULL,
    action TEXT NOT NULL,
    protected INTEGER NOT NULL,
    anchor TEXT,
    actor TEXT NOT NULL,
    via TEXT NOT NULL,
    reason TEXT,
    text TEXT NOT NULL,
    PRIMARY KEY (memory, id)
) STRICT;

-- So that an import does not bring them back, under whichever memory's id.
CREATE TABLE forgotten_revisions (
    project INTEGER NOT NULL REFERENCES projects (id),
    id TEXT NOT NULL,
    PRIMARY KEY (project, id)
) STRICT, WITHOUT ROWID;

-- Chunks are derived from the files, and so live only in the index. The counts are its last edition's.
CREATE TABLE sources (
    id INTEGER PRIMARY KEY,
    project INTEGER NOT NULL REFERENCES projects (id),
    name TEXT NOT NULL,  -- its path from the project's root, or an absolute one if it lies outside
    path TEXT NOT NULL,
    edition INTEGER NOT NULL DEFAULT 0,
    files INTEGER NOT NULL DEFAULT 0,
    chunks INTEGER NOT NULL DEFAULT 0,
    skipped TEXT NOT NULL DEFAULT '{}',
    problem TEXT,
    UNIQUE (project, name)
) STRICT;
