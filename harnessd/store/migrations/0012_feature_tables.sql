-- Features keep what they know of a run in tables of their own.

-- The backlog item of a session document that a run is to do, as JSON: [path, item id].
CREATE TABLE item_runs (
    run TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    item TEXT NOT NULL
) STRICT;
INSERT INTO item_runs SELECT id, item FROM runs WHERE item IS NOT NULL;
ALTER TABLE runs DROP COLUMN item;

CREATE TABLE pull_requests (
    run TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    pull TEXT,
    is_publishing INTEGER NOT NULL DEFAULT 0  -- a draft is authorized, and not yet on the remote
) STRICT;
INSERT INTO pull_requests SELECT id, pull, is_publishing FROM runs WHERE pull IS NOT NULL OR is_publishing;
ALTER TABLE runs DROP COLUMN pull;
ALTER TABLE runs DROP COLUMN is_publishing;

-- `trials` says which eval a run belongs to. The run itself knows only that no person is behind it.
ALTER TABLE runs ADD COLUMN is_trial INTEGER NOT NULL DEFAULT 0;
UPDATE runs SET is_trial = 1 WHERE eval IS NOT NULL;
ALTER TABLE runs DROP COLUMN eval;
