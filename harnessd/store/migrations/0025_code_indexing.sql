-- Why a project's code is not indexed when an agent searches it, if it is not.
ALTER TABLE projects ADD COLUMN code_left_out TEXT CHECK (code_left_out IN ('removed', 'too large'));

-- A source that an agent's search added, and no person has confirmed. It has tighter limits.
ALTER TABLE sources ADD COLUMN is_automatic INTEGER NOT NULL DEFAULT 0;
