-- Messages that were taken back. They keep their place in their thread, and are never searched or recalled.
CREATE TABLE withdrawn_messages (
    thread INTEGER NOT NULL REFERENCES threads (id) ON DELETE CASCADE,
    seq INTEGER NOT NULL,
    PRIMARY KEY (thread, seq)
) STRICT, WITHOUT ROWID;

-- The answers that were undone before, as far as their rounds are still kept.
INSERT INTO withdrawn_messages
SELECT m.thread, m.seq
FROM threads t
JOIN cycles c ON substr(c.path, 3 - length(t.name)) = '/' || substr(t.name, 5)
JOIN responses r ON r.id = c.response
JOIN messages m ON m.thread = t.id AND m.role = 'assistant'
WHERE t.name GLOB 'doc:*' AND instr(replace(r.text, char(13), ''), m.text)
GROUP BY m.thread, m.seq HAVING min(c.state = 'undone');
