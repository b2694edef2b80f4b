-- Cached results may hold test ids that were masked, which would no longer match the ids of a new run.
DELETE FROM baselines;
