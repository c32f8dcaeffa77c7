-- Format 3: two facts that only the wording of a note used to tell.

-- A move has copied the file, and could not delete its source. The note says why.
ALTER TABLE transfers ADD COLUMN source_left INTEGER NOT NULL DEFAULT 0;
UPDATE transfers SET source_left = 1 WHERE status = 'copied' AND note LIKE 'source left%';

-- The planner failed it for a reason that would have stopped the whole run, had nothing been written yet.
ALTER TABLE transfers ADD COLUMN refused INTEGER NOT NULL DEFAULT 0;
UPDATE transfers SET refused = 1 WHERE status = 'failed' AND request != 0 AND note LIKE 'refused:%';
