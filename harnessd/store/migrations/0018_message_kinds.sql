-- What each message of a hook or an import is, and the branch that it was said on: '' if that is not known.
-- It is beside `messages`, so that `thread.append` pays nothing for it. `said_as` is a `SaidAs` of the protocol.
CREATE TABLE message_kinds (
    thread INTEGER NOT NULL REFERENCES threads (id) ON DELETE CASCADE,
    seq INTEGER NOT NULL,
    said_as TEXT NOT NULL,
    branch TEXT NOT NULL,
    PRIMARY KEY (thread, seq)
) STRICT, WITHOUT ROWID;

-- A prompt that begins with a tag, or as a host's summary does, may hold words that no person typed.
INSERT INTO message_kinds
SELECT m.thread, m.seq, CASE
        WHEN m.role = 'tool' THEN 'tool'
        WHEN m.role = 'assistant' THEN 'answer'
        WHEN m.text GLOB 'This session is being continued from a previous conversation*' THEN 'summary'
        WHEN m.text GLOB 'Implement the following plan:*' THEN 'plan'
        WHEN m.text GLOB 'A previous agent produced the plan below*' THEN 'plan'
        WHEN m.text GLOB '<[a-z]*>*</[a-z]*>*' THEN 'report'
        ELSE 'typed'
    END, c.branch
FROM conversations c
JOIN threads t ON t.project = c.project AND t.name = c.thread
JOIN messages m ON m.thread = t.id
WHERE m.role IN ('user', 'assistant', 'tool');
