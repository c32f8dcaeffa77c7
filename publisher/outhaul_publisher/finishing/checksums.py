"""Checksums that were asked for, and that the store did not give."""

from outhaul_core.errors import Shortfall, warn
from outhaul_core.units import format_count
from outhaul_publisher.ledger.plan import Plan
from outhaul_publisher.ledger.rows import OWNER


def warn_of_missing_checksums(plan: Plan) -> None:
    for algorithm in sorted({each.checksum_algorithm or "" for each in plan.options.by_id.values()} - {""}):
        asking = (
            number for number, each in plan.options.by_id.items() if each.checksum_algorithm == algorithm
        )
        [(count, example)] = plan.db.all(
            f"SELECT count(*), min(target) FROM transfers WHERE run = ? AND role = {OWNER} AND proven"
            f" AND options IN ({', '.join(map(str, asking))}) AND coalesce(checksum, '') NOT LIKE ? || ':%'",
            *(plan.run.id, algorithm),
        )
        if count:
            warn(
                Shortfall(
                    f"the store gave no {algorithm} checksum for {format_count(count, 'file')}, such as "
                    f"{example}; some, such as MinIO, ignore --checksum-algorithm when they copy"
                )
            )
