-- The title that a host gave a conversation. A thread with none is called after its first request.
CREATE TABLE thread_titles (
    thread INTEGER PRIMARY KEY REFERENCES threads (id) ON DELETE CASCADE,
    title TEXT NOT NULL
) STRICT;

-- The messages of forks whose decisions were merged into `thread`. The fork may have been forgotten since.
CREATE TABLE merged_messages (
    thread INTEGER NOT NULL REFERENCES threads (id) ON DELETE CASCADE,
    fork INTEGER NOT NULL,
    fork_seq INTEGER NOT NULL,
    PRIMARY KEY (fork, fork_seq, thread)
) STRICT, WITHOUT ROWID;
CREATE INDEX merged_messages_by_thread ON merged_messages (thread);
