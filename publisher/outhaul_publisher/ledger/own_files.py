"""What a run writes beside its targets, and what was there before: its receipt, sums file and marker."""

from outhaul_core.storage.store import Written
from outhaul_publisher.ledger.plan import Plan


class OwnFileRow:
    def __init__(self, plan: Plan, kind: str, url: str) -> None:
        self._plan, self._db, self._kind, self._key = plan, plan.db, kind, (plan.run.id, url)

    def note_earlier(self, etag: str | None, version: str | None) -> None:
        """Before the file is touched. What the run saw first is kept."""
        self._db.run(
            "INSERT OR IGNORE INTO own_files (run, url, kind, earlier_etag, earlier_version)"
            " VALUES (?, ?, ?, ?, ?)",
            [*self._key, self._kind, etag, version],
        )

    def note_written(self, written: Written) -> None:
        query = "UPDATE own_files SET etag = ?, version = ? WHERE run = ? AND url = ?"
        self._db.run(query, [written.etag, written.version, *self._key])

    def live_rival(self) -> str | None:
        """Another run that is going on now, and has this file for its own too."""
        query = (
            "SELECT runs.run FROM runs CROSS JOIN own_files f ON f.run = runs.id AND f.run != ? AND url = ?"
            " WHERE state = 'running'"
        )
        store = self._plan.run.settings["stores"][0]
        others = map(self._plan.ledger.find, self._db.column(query, self._key))
        alive = (run for run in others if run.state == "running" and run.settings["stores"][0] == store)
        return next((run.run for run in alive), None)
