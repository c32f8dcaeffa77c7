-- Format 2: what a run needs in order to stand in for Nextflow's own publishing.

-- Of two outputs with one target, the later turn wins. A retry keeps the turn of the request that failed.
ALTER TABLE requests ADD COLUMN turn INTEGER;
-- What is still to be done for the output, should its task be cached next time: 1 its copies, 2 its pruning,
-- 4 the pruning of a folder that has its file's name, or of a file that has its directory's.
ALTER TABLE requests ADD COLUMN owes INTEGER NOT NULL DEFAULT 0;
-- Pruning spares what was written from this time on: ISO 8601 in UTC, to the second.
ALTER TABLE requests ADD COLUMN since TEXT;
CREATE INDEX debts ON requests (target, source) WHERE owes;

-- Role 4 is a file that waits until its target's owner has settled.
CREATE INDEX waiting ON transfers (run, target) WHERE role = 4;

-- What was published by other means than a transfer. A final slash marks an empty folder.
CREATE TABLE bypassed (
    run INTEGER NOT NULL,
    url TEXT NOT NULL,
    was_left INTEGER NOT NULL,      -- Nextflow offered it, and was told to copy it itself
    source TEXT,                    -- where Nextflow took it from, or the empty folder that a move removes
    PRIMARY KEY (run, url)
) WITHOUT ROWID;
