"""Rows in an order that no index has, a batch at a time and in flat memory."""

from collections.abc import Iterator

from outhaul_publisher.ledger.database import Database, Row, Values


def sorted_batches(db: Database, query: str, values: Values, size: int) -> Iterator[list[Row]]:
    """The query's rows as they are now. The ledger may be written between batches, but not sorted again."""
    db.run("DROP TABLE IF EXISTS temp.sorted")
    db.run(f"CREATE TEMP TABLE sorted AS {query}", values)
    done = 0
    while rows := db.all("SELECT * FROM sorted WHERE rowid > ? ORDER BY rowid LIMIT ?", [done, size]):
        done += len(rows)
        yield rows
