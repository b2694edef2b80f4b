ALTER TABLE phases ADD COLUMN cached_tokens INTEGER;

-- `before` is the active version's text. If that was built in, `path` is a new file.
CREATE TABLE proposals (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    project TEXT NOT NULL,
    kind TEXT NOT NULL CHECK (kind IN ('skill', 'workflow')),
    name TEXT NOT NULL,
    path TEXT NOT NULL,
    is_new_file INTEGER NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('proposed', 'active', 'rejected', 'rolled_back')),
    rationale TEXT NOT NULL,
    lessons TEXT NOT NULL,
    agent TEXT NOT NULL,
    decided_by TEXT,
    created_at TEXT NOT NULL,
    before TEXT NOT NULL,
    after TEXT NOT NULL
) STRICT;

-- `plan` is all that was frozen, and `head` the eval as clients see it, less its trials.
CREATE TABLE evals (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    project TEXT NOT NULL,
    proposal TEXT REFERENCES proposals (id),
    state TEXT NOT NULL CHECK (state IN ('running', 'passed', 'failed', 'stopped')),
    head TEXT NOT NULL,
    plan TEXT NOT NULL
) STRICT;
CREATE INDEX evals_by_project ON evals (project, number);

-- `doubt` says why the project's checks cannot be believed.
CREATE TABLE trials (
    id INTEGER PRIMARY KEY,
    eval TEXT NOT NULL REFERENCES evals (id),
    task TEXT NOT NULL,
    arm TEXT NOT NULL CHECK (arm IN ('candidate', 'baseline')),
    repetition INTEGER NOT NULL,
    run TEXT REFERENCES runs (id),
    ending TEXT,
    doubt TEXT,
    result TEXT
) STRICT;
CREATE INDEX trials_by_eval ON trials (eval, id);

ALTER TABLE runs ADD COLUMN eval TEXT REFERENCES evals (id);
