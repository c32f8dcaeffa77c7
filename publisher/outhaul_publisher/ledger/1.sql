-- Format 1. A released format is never edited: the next one is a file 2.sql that migrates from this.

CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run TEXT NOT NULL UNIQUE,
    name TEXT,
    kind TEXT NOT NULL,             -- publish or ingest
    state TEXT NOT NULL,            -- running, succeeded, failed or interrupted
    started REAL NOT NULL,          -- epoch seconds
    seconds REAL NOT NULL DEFAULT 0,  -- spent by all of its heads
    settings TEXT NOT NULL,         -- JSON, with no credentials
    is_stream INTEGER NOT NULL,
    input_closed INTEGER NOT NULL,  -- every request is in the ledger
    planning_ended INTEGER NOT NULL DEFAULT 0,
    error TEXT,
    counts TEXT                     -- JSON, once it has ended
);

CREATE TABLE options (
    run INTEGER NOT NULL,
    id INTEGER NOT NULL,
    json TEXT NOT NULL,
    fingerprint TEXT NOT NULL,      -- of what shapes a target, and of the stores
    moves INTEGER NOT NULL,
    PRIMARY KEY (run, id)
) WITHOUT ROWID;

CREATE TABLE requests (
    run INTEGER NOT NULL,
    id INTEGER NOT NULL,
    source TEXT NOT NULL,
    target TEXT NOT NULL,
    reach TEXT NOT NULL,            -- where the source lands by the path rule
    options INTEGER NOT NULL,
    task TEXT,
    renamed INTEGER NOT NULL,       -- by a function, which only the first head has
    link TEXT,                      -- as in transfers, where a failed one is tried again
    planned INTEGER NOT NULL DEFAULT 0,
    folder TEXT,                    -- where a directory lands
    strangers INTEGER NOT NULL DEFAULT 0,  -- that folder may hold files that the directory lacks
    PRIMARY KEY (run, id)
) WITHOUT ROWID;

CREATE TABLE transfers (
    run INTEGER NOT NULL,
    id INTEGER NOT NULL,
    request INTEGER NOT NULL,       -- 0 for a fault in the input itself
    source TEXT NOT NULL,
    target TEXT NOT NULL,
    options INTEGER NOT NULL,
    status TEXT NOT NULL,           -- pending, copied, moved, skipped or failed
    -- What the row stands for: 1 a file that owns its target, 2 a file that was refused it, 3 a whole request.
    role INTEGER NOT NULL,
    time REAL NOT NULL,             -- when it was planned, or settled
    size INTEGER,
    source_etag TEXT,
    source_modified TEXT,
    link TEXT,                      -- the link that led to the source: a move deletes this instead
    expect TEXT,
    examine INTEGER NOT NULL DEFAULT 0,
    in_parts INTEGER NOT NULL DEFAULT 0,
    target_etag TEXT,
    source_version TEXT,
    target_version TEXT,
    checksum TEXT,
    attempts INTEGER NOT NULL DEFAULT 0,
    throttles INTEGER NOT NULL DEFAULT 0,
    engine TEXT,
    job INTEGER,
    proven INTEGER NOT NULL DEFAULT 0,  -- the target was this source, published with these options
    note TEXT,
    PRIMARY KEY (run, id)
) WITHOUT ROWID;
-- One target has one owner in a run. This also finds the proof that an earlier run left.
CREATE UNIQUE INDEX owners ON transfers (target, run) WHERE role = 1;
CREATE INDEX large ON transfers (run, id) WHERE in_parts;

-- A row is written before an upload is asked for, and stays until none can be open.
CREATE TABLE uploads (
    run INTEGER NOT NULL,
    transfer INTEGER NOT NULL,
    target TEXT NOT NULL,
    asks INTEGER NOT NULL,
    upload_id TEXT,
    part_size INTEGER,
    PRIMARY KEY (run, transfer)
) WITHOUT ROWID;

CREATE TABLE parts (
    run INTEGER NOT NULL,
    transfer INTEGER NOT NULL,
    number INTEGER NOT NULL,
    etag TEXT NOT NULL,
    checksum TEXT,
    PRIMARY KEY (run, transfer, number)
) WITHOUT ROWID;

CREATE TABLE pruned (run INTEGER NOT NULL, url TEXT NOT NULL, size INTEGER NOT NULL, etag TEXT NOT NULL);
CREATE INDEX pruned_by_run ON pruned (run);

-- Attempts of copy jobs, and a pipeline's tasks (whose job is null).
CREATE TABLE traces (
    run INTEGER NOT NULL,
    job INTEGER,
    attempt INTEGER,
    hash TEXT,
    record TEXT NOT NULL,           -- a TraceRecord
    meta TEXT                       -- a TaskMeta
);
CREATE UNIQUE INDEX attempts ON traces (run, job, attempt);
CREATE INDEX hashes ON traces (hash) WHERE hash IS NOT NULL;
