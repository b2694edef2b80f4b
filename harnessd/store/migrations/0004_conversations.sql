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

-- Short hashes: of each report and transcript row that was taken, and of each captured message, with how many of it
-- no import has yet met. They outlast a thread, so that an import does not bring a forgotten one back.
CREATE TABLE marks (
    mark INTEGER PRIMARY KEY,
    count INTEGER NOT NULL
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
