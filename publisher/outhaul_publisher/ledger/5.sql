-- Format 5: what a delivery needs.

-- The whole target's digests, in hex, where a run with a sums file has learnt them.
ALTER TABLE transfers ADD COLUMN sha256 TEXT;
ALTER TABLE transfers ADD COLUMN md5 TEXT;
-- Whether the plan saw a file at a target that is written with no condition. Elsewhere `expect` tells.
ALTER TABLE transfers ADD COLUMN was_there INTEGER;

-- The receipt, sums file and marker. A row is committed before the run first writes or removes the file.
CREATE TABLE own_files (
    run INTEGER NOT NULL,
    url TEXT NOT NULL,
    kind TEXT NOT NULL,             -- receipt, sums or marker
    -- What was there before the run. The ETag is empty if nothing was, and null if the role could not look.
    earlier_etag TEXT,
    earlier_version TEXT,
    -- The run's latest write that is known to have landed.
    etag TEXT,
    version TEXT,
    PRIMARY KEY (run, url)
) WITHOUT ROWID;

-- What a run is about to prune. A head that is killed may have deleted files that `pruned` lacks.
CREATE TABLE pruning (
    run INTEGER NOT NULL,
    url TEXT NOT NULL,
    etag TEXT NOT NULL,
    time REAL NOT NULL,
    PRIMARY KEY (run, url)
) WITHOUT ROWID;
