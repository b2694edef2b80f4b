-- A run starts from the proved work of its parents, and lands after them.
CREATE TABLE dependencies (
    run TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    parent TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    PRIMARY KEY (run, parent),
    CHECK (run != parent)
) STRICT;
CREATE INDEX dependencies_by_parent ON dependencies (parent);
