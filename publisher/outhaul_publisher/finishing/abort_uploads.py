"""Aborting the uploads that a run may have left open: they are billed, and no listing shows them."""

from outhaul_core.errors import StoreError, warn
from outhaul_core.storage.paced import PacedStores
from outhaul_publisher.gate import discard_drafts
from outhaul_publisher.ledger.database import Database, Row
from outhaul_publisher.ledger.rows import RunRow
from outhaul_publisher.task_group import for_each

CLOCK_MARGIN_S = 60


def open_uploads(db: Database, run: RunRow) -> int:
    return int(db.value("SELECT count(*) FROM uploads WHERE run = ?", run.id))


async def abort_uploads(db: Database, run: RunRow, reach: PacedStores) -> None:
    """Call it when no job is out."""
    errors: list[StoreError] = []

    async def close(row: Row) -> None:
        transfer, url, asks, upload_id = row
        since_s = run.started - CLOCK_MARGIN_S if asks > 1 or not upload_id else None
        try:
            await discard_drafts(reach.target(url), url, upload_id, since_s)
        except StoreError as error:
            errors.append(error)
            return
        with db.transaction():
            for table in "uploads", "parts":
                db.run(f"DELETE FROM {table} WHERE run = ? AND transfer = ?", run.id, transfer)

    await for_each(
        db.all("SELECT transfer, target, asks, upload_id FROM uploads WHERE run = ?", run.id), close, 64
    )
    if errors:
        warn(f"{len(errors):,} multipart uploads may still be open: {errors[0]}")
