-- The merge queue landed it with no client following, so the inbox tells of it.
ALTER TABLE runs ADD COLUMN landed_unseen INTEGER NOT NULL DEFAULT 0;

-- How often one of its runs has landed or stopped by itself, and how many of those a notification has covered.
ALTER TABLE batches ADD COLUMN stops INTEGER NOT NULL DEFAULT 0;
ALTER TABLE batches ADD COLUMN stops_told INTEGER NOT NULL DEFAULT 0;
