-- Which notes of the hosts' own files have been imported, and as which memory. A row outlasts a memory that is
-- forgotten, so that an import does not bring it back. The columns are those of `registry.host_notes.HostFile`.
CREATE TABLE host_notes (
    project INTEGER NOT NULL REFERENCES projects (id),
    path TEXT NOT NULL,
    root TEXT NOT NULL,
    digest INTEGER NOT NULL,
    memory_id TEXT NOT NULL,
    loaded_by TEXT NOT NULL,
    PRIMARY KEY (project, path, root, digest)
) STRICT, WITHOUT ROWID;
