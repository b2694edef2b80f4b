-- A run that waits out a usage limit is PAUSED until this wall time.
ALTER TABLE runs ADD COLUMN resumes_at REAL;
CREATE INDEX runs_by_wake_time ON runs (resumes_at);

ALTER TABLE phases ADD COLUMN agent TEXT;
ALTER TABLE phases ADD COLUMN failure TEXT;
ALTER TABLE phases ADD COLUMN resets_at REAL;
ALTER TABLE phases ADD COLUMN answer TEXT;
ALTER TABLE phases ADD COLUMN output TEXT;

-- For approvals of the kind `authorization`. A rejection holds under the contract that it was made in.
ALTER TABLE approvals ADD COLUMN request TEXT;
ALTER TABLE approvals ADD COLUMN scope TEXT CHECK (scope IN ('once', 'run', 'always'));
ALTER TABLE approvals ADD COLUMN is_used INTEGER NOT NULL DEFAULT 0;
ALTER TABLE approvals ADD COLUMN contract_hash TEXT;

-- Rules that a person gave through hctl. Without a project, one holds in all.
CREATE TABLE rules (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project TEXT,
    effect TEXT NOT NULL CHECK (effect IN ('allow', 'ask', 'deny')),
    rule TEXT NOT NULL,
    source TEXT NOT NULL CHECK (source IN ('approval', 'import')),
    created_at TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX rules_are_distinct ON rules (coalesce(project, ''), effect, rule, source);
