-- An interactive agent's conversation in a project. `given` lists what has been injected since it was last
-- compacted, `compacted_seq` is where that happened, and `owed` the source of a start that got no briefing.
CREATE TABLE conversations (
    project INTEGER NOT NULL REFERENCES projects (id),
    thread TEXT NOT NULL,
    branch TEXT NOT NULL DEFAULT '',
    spoke_at TEXT,
    given TEXT NOT NULL DEFAULT '[]',
    compacted_seq INTEGER NOT NULL DEFAULT 0,
    owed TEXT,
    PRIMARY KEY (project, thread)
) STRICT, WITHOUT ROWID;
CREATE INDEX conversations_by_branch ON conversations (project, branch, spoke_at);

-- Short hashes of each report and transcript row that was taken. They outlast a thread, as do `captures`, so that an
-- import does not bring a forgotten one back.
CREATE TABLE marks (
    mark INTEGER PRIMARY KEY
) STRICT;

-- Each captured message that no import has met yet, by short hashes of its text and its thread.
CREATE TABLE captures (
    text INTEGER NOT NULL,
    thread INTEGER NOT NULL,
    at TEXT NOT NULL
) STRICT;
CREATE INDEX captures_by_text ON captures (text);

-- While a person had turned capture off for a folder. What was said then is never imported.
CREATE TABLE capture_gaps (
    path TEXT NOT NULL,
    since TEXT NOT NULL,
    until TEXT
) STRICT;

CREATE TABLE import_stamps (
    origin TEXT PRIMARY KEY,
    stamp TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE last_captures (
    host TEXT PRIMARY KEY,
    at TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- Emptied whenever anything is forgotten, since they quote it.
CREATE TABLE injections (
    project INTEGER NOT NULL REFERENCES projects (id),
    kind TEXT NOT NULL,
    thread TEXT NOT NULL,
    at TEXT NOT NULL,
    items TEXT NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (project, kind)
) STRICT;

-- Interactive agent programs that have reported in. Their descendants are not people.
CREATE TABLE agent_processes (
    pid INTEGER PRIMARY KEY,
    started REAL NOT NULL,
    boot TEXT NOT NULL
) STRICT;

CREATE TABLE skill_uses (
    id INTEGER PRIMARY KEY,
    skill TEXT NOT NULL,
    project TEXT NOT NULL,
    by TEXT NOT NULL,
    digest TEXT,
    at TEXT NOT NULL
) STRICT;
CREATE INDEX skill_uses_by_skill ON skill_uses (skill, id);

-- An attached run's work is the user's own work tree. `holds` counts how often its agent was sent back.
ALTER TABLE runs ADD COLUMN is_attached INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN agent_pid INTEGER;
ALTER TABLE runs ADD COLUMN holds INTEGER NOT NULL DEFAULT 0;
CREATE INDEX attached_runs ON runs (root, number) WHERE is_attached;

CREATE TABLE trusted_checks (
    project TEXT NOT NULL,
    digest TEXT NOT NULL,
    by TEXT NOT NULL,
    at TEXT NOT NULL,
    PRIMARY KEY (project, digest)
) STRICT, WITHOUT ROWID;
