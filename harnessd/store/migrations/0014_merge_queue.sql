-- Each time that another commit was brought into a run's work, and became its base.
CREATE TABLE updates (
    id INTEGER PRIMARY KEY,
    run TEXT NOT NULL REFERENCES runs (id),
    onto TEXT NOT NULL,
    reason TEXT NOT NULL,
    status TEXT NOT NULL CHECK (status IN ('requested', 'made')),
    old_base TEXT,
    old_head TEXT,
    new_base TEXT,
    merged TEXT,  -- the commit that joins the two, with any conflict markers
    conflicts TEXT NOT NULL DEFAULT '[]',
    after_phase INTEGER NOT NULL DEFAULT 0,  -- the run's last phase before it
    counted_after INTEGER NOT NULL DEFAULT 0,  -- turns after this phase count against max_resolutions
    was_proved INTEGER NOT NULL DEFAULT 0,
    resolution TEXT  -- JSON, once the result has passed the checks
) STRICT;
CREATE INDEX updates_by_run ON updates (run, id);

-- The runs that are to land, in order. A row goes when its run has landed.
CREATE TABLE merge_queue (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE REFERENCES runs (id),
    status TEXT NOT NULL CHECK (status IN ('queued', 'updating', 'waiting', 'stopped')),
    is_automatic INTEGER NOT NULL,
    resolves INTEGER NOT NULL,
    branch TEXT,  -- if it is not the run's own target
    keep_commits INTEGER NOT NULL DEFAULT 0,
    seen_concerns TEXT NOT NULL DEFAULT '[]',
    updates INTEGER NOT NULL DEFAULT 0,
    fails_on TEXT,  -- the target's commit with which the run's work fails the checks
    broken_check TEXT,  -- set if that commit fails this check by itself
    checked_tree TEXT,  -- the tree whose evidence stands for the merge that is under way
    code TEXT,  -- with the next two, why it waits or has stopped
    problem TEXT,
    hint TEXT
) STRICT;
