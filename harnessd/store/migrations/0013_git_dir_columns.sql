-- These columns hold git's common directory. Elsewhere, `project` is a project's id or key.
ALTER TABLE events RENAME COLUMN project TO git_dir;
ALTER TABLE runs RENAME COLUMN project TO git_dir;
ALTER TABLE rules RENAME COLUMN project TO git_dir;
ALTER TABLE trusted_checks RENAME COLUMN project TO git_dir;
ALTER TABLE proposals RENAME COLUMN project TO git_dir;
ALTER TABLE evals RENAME COLUMN project TO git_dir;
