-- Runs that were started side by side for one task, of which only one may land.
ALTER TABLE runs ADD COLUMN candidacy TEXT;
CREATE INDEX runs_that_compete ON runs (id) WHERE candidacy = 'competing';

CREATE TABLE candidates (
    run TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    first_run TEXT NOT NULL,  -- names the group
    lands INTEGER NOT NULL,  -- whether it goes to the merge queue if it is chosen
    facts TEXT NOT NULL  -- JSON: a Candidate, as it was last ranked
) STRICT;
CREATE INDEX candidates_by_group ON candidates (first_run);

-- Candidates share their issue.
DROP INDEX one_live_run_for_an_issue;
CREATE UNIQUE INDEX one_live_run_for_an_issue ON runs (issue)
WHERE issue IS NOT NULL AND candidacy IS NULL AND state NOT IN ('COMPLETE', 'FAILED', 'CANCELLED');
