-- A run starts from the proved work of its parents, and lands after them.
CREATE TABLE dependencies (
    run TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    parent TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    -- The parent's work as the run last took it in.
    seen_commit TEXT,
    seen_tree TEXT,
    seen_landed INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (run, parent),
    CHECK (run != parent)
) STRICT;
CREATE INDEX dependencies_by_parent ON dependencies (parent);

CREATE TABLE batches (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,  -- the file's path, from the checkout if it lies there, or "-"
    max_cost_usd REAL,
    max_tokens INTEGER,
    created_at TEXT NOT NULL
) STRICT;

-- A run's place in the queue. One with no row here has begun.
CREATE TABLE queue (
    run TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    position INTEGER NOT NULL,  -- its number, or that of the run which it retries
    priority INTEGER NOT NULL DEFAULT 0,
    has_begun INTEGER NOT NULL DEFAULT 0,
    is_base_named INTEGER NOT NULL DEFAULT 0,  -- by --base or --include-dirty
    hold TEXT CHECK (hold IN ('parents', 'stopped_parent', 'quota', 'budget')),
    held_by TEXT,  -- the stopped ancestor
    reason TEXT,
    hint TEXT,
    awaits_parents INTEGER NOT NULL DEFAULT 0,  -- it has begun, and a parent is at work again
    has_follow_job INTEGER NOT NULL DEFAULT 0,  -- a parent has changed, and a job is to work out the new base
    is_tangled INTEGER NOT NULL DEFAULT 0,  -- its parents conflict, so its own change holds the work of some
    batch TEXT REFERENCES batches (id),
    item TEXT  -- JSON: the digests by which its item of the batch file is recognized
) STRICT;
CREATE INDEX queue_by_batch ON queue (batch) WHERE batch IS NOT NULL;
CREATE INDEX queue_by_hold ON queue (hold) WHERE hold IS NOT NULL;

CREATE INDEX phases_at_a_usage_limit ON phases (resets_at) WHERE failure = 'usage_limit';

-- If set, all that the work has gained since this commit is carried over, and not only the run's own change.
ALTER TABLE updates ADD COLUMN since TEXT;
