-- Where a memory applies, as a JSON list of globs that is empty for everywhere, and until when.
ALTER TABLE revisions ADD COLUMN paths TEXT NOT NULL DEFAULT '[]';
ALTER TABLE revisions ADD COLUMN expires_at TEXT;
-- Every search asks for these, and few memories have either.
CREATE INDEX revisions_with_paths ON revisions (memory, id) WHERE paths != '[]';
CREATE INDEX revisions_by_expiry ON revisions (expires_at) WHERE expires_at IS NOT NULL;
