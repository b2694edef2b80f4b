-- The sentences that made a rule which the user has dropped. `position` counts a message's sentences.
CREATE TABLE dropped_rules (
    thread INTEGER NOT NULL REFERENCES threads (id) ON DELETE CASCADE,
    seq INTEGER NOT NULL,
    position INTEGER NOT NULL,
    PRIMARY KEY (thread, seq, position)
) STRICT, WITHOUT ROWID;

-- The conflicts that the user has settled in a memory's favour. `digest` is of its text and the later statement's.
CREATE TABLE settled_conflicts (
    memory INTEGER NOT NULL REFERENCES memories (number) ON DELETE CASCADE,
    digest INTEGER NOT NULL,
    PRIMARY KEY (memory, digest)
) STRICT, WITHOUT ROWID;
