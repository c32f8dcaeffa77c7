# SEAM: finish.abort_uploads and Ledger.open_uploads replace this file.
from outhaul_core.storage.paced import PacedStores
from outhaul_publisher.finishing import finish
from outhaul_publisher.ledger.database import Database
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.rows import RunRow


def open_uploads(db: Database, run: RunRow) -> int:
    with Ledger(db.path.parent) as ledger:
        return len(ledger.open_uploads(run))


async def abort_uploads(db: Database, run: RunRow, stores: PacedStores) -> None:
    with Ledger(db.path.parent) as ledger:
        await finish.abort_uploads(ledger, run, stores)
