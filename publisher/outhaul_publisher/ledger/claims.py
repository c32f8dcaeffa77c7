"""The files that a run reads and writes, by identity. They are kept in SQLite, so memory stays flat."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping

from outhaul_publisher.identity import Identities
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.rows import Role

ROWS_AT_ONCE = 10_000
# What outhaul keeps in a state folder, which may hold the user's files too.
_OF_LEDGER = re.compile(r"ledger\.sqlite[^/]*\Z|(locks|fleets|\d{8}-\d{6}-\w+\.\w+)/")
_AMONG = "json_each(?) wanted CROSS JOIN"
_UNDER = "name >= ?1 AND name < substr(?1, 1, length(?1) - 1) || '0'"


def is_ledger(path: str, state_folder: str) -> bool:
    return path.startswith(state_folder) and bool(_OF_LEDGER.match(path, len(state_folder)))


class Claims:
    """All but `names` take names, and need a `survey` first."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._db, self._identities = plan, plan.db, Identities()
        self.names = self._identities.of

    def survey(self, with_sources: bool) -> None:
        """Take in the transfers that the ledger has so far. One survey at a time holds for a run."""
        db = self._db
        # The ledger has an index of targets, so `aliases` has only those of another name, and folders.
        for table, rest in (
            ("sources", "etag, PRIMARY KEY (name)"),
            ("aliases", "target, PRIMARY KEY (name, target)"),
        ):
            db.run(f"CREATE TEMP TABLE IF NOT EXISTS {table} (name TEXT, {rest}) WITHOUT ROWID")
            db.run(f"DELETE FROM {table}")
        for targets in self._batches("target", f"role = {Role.OWNER} AND target LIKE '/%'"):
            self.add({}, self.names(targets))
        folders = self.names(self._plan.folders())
        db.run_many("INSERT OR IGNORE INTO aliases VALUES (?, ?)", ((folders[url], url) for url in folders))
        for column in ("source", "link") if with_sources else ():
            for sources in self._batches(column, f"role != {Role.WHOLE_REQUEST} AND {column} != ''"):
                self.add({name: sources[url] for url, name in self.names(sources).items()}, {})
                if column == "link":
                    self.names(link + "/" for link in sources)  # notes the links that these lead through

    def add(self, sources: Mapping[str, str], targets: Mapping[str, str]) -> None:
        """`sources` are ETags by name, and `targets` names by URL."""
        self._db.run(
            "INSERT OR IGNORE INTO sources SELECT key, value FROM json_each(?)", [json.dumps(sources)]
        )
        if aliases := [(name, url) for url, name in targets.items() if name != url]:
            self._db.run_many("INSERT OR IGNORE INTO aliases VALUES (?, ?)", aliases)

    def read(self, names: Iterable[str]) -> dict[str, str]:
        """For each that the run reads, its ETag."""
        query = f"SELECT name, etag FROM {_AMONG} sources ON name = wanted.value"
        return dict(map(tuple, self._db.all(query, [json.dumps([*names])])))

    def written(self, names: Iterable[str]) -> dict[str, str]:
        """For each that the run writes, the target that it is known by in the ledger."""
        names = [*names]
        local = json.dumps([name for name in names if name[0] == "/"])
        aliases = self._db.all(f"SELECT name, target FROM {_AMONG} aliases ON name = wanted.value", [local])
        return {name: name for name in self._plan.owned(names)} | dict(map(tuple, aliases))

    def paths_to(self, name: str) -> list[str]:
        """Every target that could have this name."""
        return [name, *self._db.column("SELECT target FROM aliases WHERE name = ?", [name])]

    def first_read_under(self, folder: str) -> str | None:
        source: str | None = self._db.value(f"SELECT name FROM sources WHERE {_UNDER} LIMIT 1", [folder])
        return source

    def is_on_the_way(self, link: str) -> bool:
        """Whether a file of the run lies behind this link."""
        return link in self._identities.followed

    def _batches(self, column: str, which: str) -> Iterator[dict[str, str]]:
        """Each URL comes with its source's ETag."""
        for rows in self._plan.batches(f"id, {column}, source_etag", which, ROWS_AT_ONCE):
            yield {url: etag for _, url, etag in rows}
