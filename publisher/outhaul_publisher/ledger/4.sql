-- Format 4: a file that a run finds unchanged has no row of its own in `transfers`.

-- The run skipped `files` files, numbered from `id`, whose facts are in as many rows of `transfers` from
-- `of_id`. Those rows outlive their run for as long as one of these points at them.
CREATE TABLE repeats (
    run INTEGER NOT NULL,
    id INTEGER NOT NULL,
    files INTEGER NOT NULL,         -- at most 128
    of_run INTEGER NOT NULL,
    of_id INTEGER NOT NULL,
    request_shift INTEGER NOT NULL, -- added to each row's number gives this run's
    options_shift INTEGER NOT NULL,
    at REAL NOT NULL,               -- when they were planned
    PRIMARY KEY (run, id)
) WITHOUT ROWID;
CREATE INDEX repeated_in_run ON repeats (run, of_run, of_id, files);
CREATE INDEX repeated ON repeats (of_run, of_id, files);
