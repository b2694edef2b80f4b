-- A project is named by a key that never changes. The keys of older projects are the paths that they had.
ALTER TABLE projects RENAME COLUMN path TO key;

-- The repositories and plain folders that belong to each project.
CREATE TABLE project_folders (
    id INTEGER PRIMARY KEY,
    project TEXT NOT NULL REFERENCES projects (key),
    path TEXT NOT NULL,
    git_dir TEXT NOT NULL DEFAULT '',
    mark TEXT NOT NULL DEFAULT '',
    remote TEXT NOT NULL DEFAULT '',
    is_clone INTEGER NOT NULL DEFAULT 0,  -- it is in the project only because of its remote
    replaced_at TEXT  -- another repository has taken its place, and its paths now lead nowhere
) STRICT;
CREATE INDEX folders_by_project ON project_folders (project);
CREATE INDEX folders_by_git_dir ON project_folders (git_dir);

-- Where a project used to be. Transcripts name their folder by the path that it had then.
CREATE TABLE former_paths (
    project TEXT NOT NULL REFERENCES projects (key),
    path TEXT NOT NULL,
    until TEXT NOT NULL
) STRICT;

-- Some projects have only runs or rules, which name git's common directory.
CREATE TEMP TABLE repositories AS
SELECT project AS git_dir, iif(project GLOB '?*/.git', substr(project, 1, length(project) - 5), project) AS path
FROM (
    SELECT project FROM runs UNION SELECT project FROM rules WHERE project IS NOT NULL
    UNION SELECT project FROM trusted_checks UNION SELECT project FROM evals UNION SELECT project FROM proposals
);
INSERT OR IGNORE INTO projects (id, key) SELECT random() & 0x7FFFFFFFFFFF | 0x800000000000, path FROM repositories;
INSERT INTO project_folders (project, path, git_dir)
SELECT key, key, coalesce((SELECT git_dir FROM repositories WHERE path = key), '') FROM projects WHERE key != '';
DROP TABLE repositories;

-- An event's project is no part of its hash, and follows a move.
DROP TRIGGER events_only_lose_payloads;
CREATE TRIGGER events_only_lose_payloads BEFORE UPDATE OF
    id, type, schema_version, time, actor, run, issue, revision, correlation_id, idempotency_key, provenance,
    payload, payload_digest, previous_hash, hash
ON events WHEN NEW.payload IS NOT NULL OR OLD.payload IS NULL OR NEW.hash != OLD.hash
BEGIN SELECT RAISE(ABORT, 'the event log is append-only'); END;

-- A failed run is in the inbox until it is dismissed. Those that failed before there was such a rule are old news.
ALTER TABLE runs ADD COLUMN is_dismissed INTEGER NOT NULL DEFAULT 0;
UPDATE runs SET is_dismissed = 1 WHERE state = 'FAILED';
CREATE INDEX runs_by_predecessor ON runs (retry_of) WHERE retry_of IS NOT NULL;
