-- One row for each start of the daemon. Leases carry the epoch that granted them.
CREATE TABLE epochs (
    epoch INTEGER PRIMARY KEY AUTOINCREMENT,
    version TEXT NOT NULL,
    started_at TEXT NOT NULL
) STRICT;

CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    project TEXT,
    type TEXT NOT NULL,
    schema_version INTEGER NOT NULL,
    time TEXT NOT NULL,
    actor TEXT NOT NULL,
    run TEXT,
    issue TEXT,
    revision TEXT,
    correlation_id TEXT,
    idempotency_key TEXT,
    provenance TEXT NOT NULL,
    payload TEXT,
    payload_digest TEXT NOT NULL,
    previous_hash TEXT,
    hash TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_run ON events (run, id);
CREATE INDEX events_by_project ON events (project, id);

CREATE TRIGGER events_are_never_deleted BEFORE DELETE ON events
BEGIN SELECT RAISE(ABORT, 'the event log is append-only'); END;
CREATE TRIGGER events_only_lose_payloads BEFORE UPDATE ON events
WHEN NEW.payload IS NOT NULL OR OLD.payload IS NULL OR NEW.hash != OLD.hash
BEGIN SELECT RAISE(ABORT, 'the event log is append-only'); END;

-- `slot` is the digest of project, method and key.
CREATE TABLE idempotency_keys (
    slot TEXT PRIMARY KEY,
    params_digest TEXT NOT NULL,
    outcome TEXT NOT NULL,
    created_at TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- Only the head of a partition is ever in a state other than 'behind'. Finished jobs are deleted.
-- A partition is a linked list: an index of all its jobs would scatter each commit over more pages as the
-- backlog grew.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    partition TEXT NOT NULL,
    successor INTEGER,
    kind TEXT NOT NULL,
    payload TEXT NOT NULL,
    run TEXT,
    state TEXT NOT NULL CHECK (state IN ('behind', 'ready', 'delayed', 'leased', 'quarantined')),
    attempts INTEGER NOT NULL DEFAULT 0,
    interruptions INTEGER NOT NULL DEFAULT 0,
    token INTEGER NOT NULL DEFAULT 0,
    epoch INTEGER,
    lease_until REAL,
    due_at REAL,
    error TEXT,
    created_at TEXT NOT NULL
) STRICT;
CREATE INDEX outbox_tails ON outbox (partition) WHERE successor IS NULL;
CREATE INDEX outbox_ready ON outbox (id) WHERE state = 'ready';
CREATE INDEX outbox_delayed ON outbox (due_at) WHERE state = 'delayed';
CREATE INDEX outbox_leased ON outbox (lease_until) WHERE state = 'leased';
CREATE INDEX outbox_quarantined ON outbox (partition) WHERE state = 'quarantined';

CREATE TABLE contracts (
    hash TEXT PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;

CREATE TABLE runs (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    project TEXT NOT NULL,  -- git's common directory, which all worktrees of a repository share
    root TEXT NOT NULL,  -- the user's checkout
    target TEXT,
    base TEXT NOT NULL,
    base_tree TEXT NOT NULL,
    base_parent TEXT,  -- the user's own commit, if the base is a snapshot of uncommitted files on top of it
    base_evidence TEXT NOT NULL DEFAULT '[]',
    head TEXT NOT NULL,  -- the latest snapshot
    tree TEXT NOT NULL,
    contract_hash TEXT NOT NULL REFERENCES contracts (hash),
    state TEXT NOT NULL,
    resume_state TEXT,
    reason TEXT,
    hint TEXT,
    recheck TEXT CHECK (recheck IN ('then_repair', 'then_pause')),
    takeover_tree TEXT,  -- the work as it was when a person took over
    retry_of TEXT REFERENCES runs (id),
    landing TEXT,  -- the commit that a merge is putting on the target
    merged_commit TEXT,
    merged_tree TEXT,
    worktree_removed INTEGER NOT NULL DEFAULT 0,
    created_at TEXT NOT NULL,
    updated_at TEXT NOT NULL
) STRICT;
CREATE INDEX runs_by_project ON runs (project, number);
CREATE INDEX runs_by_state ON runs (state);

-- One row for each attempt of a phase, written before the phase acts.
CREATE TABLE phases (
    id INTEGER PRIMARY KEY,
    run TEXT NOT NULL REFERENCES runs (id),
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    contract_hash TEXT NOT NULL REFERENCES contracts (hash),
    is_recheck INTEGER NOT NULL,
    status TEXT NOT NULL CHECK (status IN ('running', 'passed', 'failed', 'interrupted', 'crashed')),
    tree TEXT,
    problem TEXT,
    duration_s REAL NOT NULL DEFAULT 0,
    input_tokens INTEGER,
    output_tokens INTEGER,
    cost_usd REAL,
    session TEXT,
    started_at TEXT NOT NULL
) STRICT;
CREATE INDEX phases_by_run ON phases (run, id);
CREATE UNIQUE INDEX one_running_attempt ON phases (run, name) WHERE status = 'running';

CREATE TABLE evidence (
    id INTEGER PRIMARY KEY,
    run TEXT NOT NULL REFERENCES runs (id),
    purpose TEXT NOT NULL,
    tree TEXT NOT NULL,
    contract_hash TEXT NOT NULL REFERENCES contracts (hash),
    result TEXT NOT NULL,
    created_at TEXT NOT NULL
) STRICT;
CREATE INDEX evidence_by_run ON evidence (run, id);

-- What the search for tampering found, on a tree that passed.
CREATE TABLE inspections (
    run TEXT NOT NULL REFERENCES runs (id),
    tree TEXT NOT NULL,
    contract_hash TEXT NOT NULL REFERENCES contracts (hash),
    result TEXT NOT NULL,
    PRIMARY KEY (run, tree, contract_hash)
) STRICT;

CREATE TABLE approvals (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    run TEXT NOT NULL REFERENCES runs (id),
    kind TEXT NOT NULL,
    status TEXT NOT NULL CHECK (status IN ('pending', 'approved', 'rejected')),
    digest TEXT NOT NULL,
    findings TEXT NOT NULL,
    tree TEXT,  -- the one on which it was decided
    decided_by TEXT,
    decided_at TEXT,
    reason TEXT,
    created_at TEXT NOT NULL
) STRICT;
CREATE INDEX approvals_by_run ON approvals (run, number);

-- A cache of what a check did on a base. `key` is the digest of the project, the tree and how the check is run.
CREATE TABLE baselines (
    key TEXT PRIMARY KEY,
    outcome TEXT NOT NULL,
    created_at TEXT NOT NULL
) STRICT;
