-- Texts are those of the user's files, and so are not redacted: a merge needs them exactly.
-- `rested` is the digest of a text that a watch is not to send, and `editor` the process that last attached.
CREATE TABLE documents (
    path TEXT PRIMARY KEY,
    rested TEXT,
    editor TEXT,
    baseline TEXT
) STRICT;

-- Each is stored before it is looked at. Only a document's latest are kept, as are its cycles.
CREATE TABLE responses (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    path TEXT NOT NULL,
    problem TEXT,
    text TEXT NOT NULL
) STRICT;
CREATE INDEX responses_by_path ON responses (path, id);

CREATE TABLE cycles (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    path TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('open', 'abandoned', 'stored', 'written', 'committed', 'undoing', 'undone')),
    response INTEGER REFERENCES responses (id),
    model TEXT,
    day TEXT,
    agent_pid INTEGER,
    holds INTEGER NOT NULL DEFAULT 0,
    revision TEXT  -- its commit
) STRICT;
CREATE INDEX cycles_by_path ON cycles (path, number);
CREATE UNIQUE INDEX one_unfinished_cycle ON cycles (path) WHERE state IN ('open', 'stored', 'written', 'undoing');
CREATE INDEX cycles_left_open ON cycles (agent_pid) WHERE state IN ('open', 'stored', 'written');

-- Apart, so that a change of state does not rewrite them.
CREATE TABLE cycle_texts (
    cycle TEXT PRIMARY KEY REFERENCES cycles (id) ON DELETE CASCADE,
    baseline TEXT NOT NULL,
    seen TEXT NOT NULL
) STRICT;

-- `job` is the foreground process group of a claimed pane. `submitted` is the digest of what was last sent to it.
CREATE TABLE panes (
    path TEXT PRIMARY KEY,
    server TEXT NOT NULL,
    pane TEXT,
    session TEXT,
    job INTEGER,
    submitted TEXT,
    UNIQUE (server, pane)
) STRICT;

-- The backlog item that a run is for.
ALTER TABLE runs ADD COLUMN item TEXT;
