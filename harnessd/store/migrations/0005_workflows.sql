-- One row for each revision. `content` holds its text and data.
CREATE TABLE artifacts (
    id INTEGER PRIMARY KEY,
    run TEXT NOT NULL REFERENCES runs (id),
    name TEXT NOT NULL,
    revision INTEGER NOT NULL,
    envelope TEXT NOT NULL,
    content TEXT NOT NULL,
    UNIQUE (run, name, revision)
) STRICT;
CREATE TRIGGER artifacts_are_never_overwritten BEFORE UPDATE ON artifacts
BEGIN SELECT RAISE(ABORT, 'an artifact changes only by a new revision'); END;

-- The digest of the artifacts that a phase was given.
ALTER TABLE phases ADD COLUMN basis TEXT NOT NULL DEFAULT '';
ALTER TABLE approvals ADD COLUMN subject TEXT;

ALTER TABLE runs ADD COLUMN issue TEXT;
CREATE UNIQUE INDEX one_live_run_for_an_issue ON runs (issue)
WHERE issue IS NOT NULL AND state NOT IN ('COMPLETE', 'FAILED', 'CANCELLED');
ALTER TABLE runs ADD COLUMN pull TEXT;
ALTER TABLE runs ADD COLUMN is_publishing INTEGER NOT NULL DEFAULT 0;
-- The run's own commit whose work `merged_commit` holds.
ALTER TABLE runs ADD COLUMN merged_head TEXT;

-- What is known of a run's remotes, beyond what clients see.
CREATE TABLE deliveries (
    run TEXT PRIMARY KEY REFERENCES runs (id),
    ledger TEXT NOT NULL
) STRICT;

-- No request goes to a service before the wall time `until`. `strikes` counts limits in a row.
CREATE TABLE rate_limits (
    service TEXT PRIMARY KEY,
    until REAL NOT NULL,
    strikes INTEGER NOT NULL
) STRICT;

CREATE TABLE imported_runs (
    id TEXT PRIMARY KEY,
    snapshot TEXT NOT NULL
) STRICT;
