-- NULL for the usual `harness/<id>`, which git cannot make beside a branch named `harness`.
ALTER TABLE runs ADD COLUMN branch_name TEXT;
