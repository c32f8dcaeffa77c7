"""Files that a move has left, which an undo must not take away while their sources are gone."""

from collections.abc import Sequence

from outhaul_core.storage.paced import PacedStores
from outhaul_core.storage.store import Entry
from outhaul_publisher.ledger.changes import Move, moves_to
from outhaul_publisher.ledger.ledger import Ledger
from outhaul_publisher.ledger.rows import Status
from outhaul_publisher.ledger.undoing import Step
from outhaul_publisher.lookup.objects import look_up
from outhaul_publisher.lookup.versions import COMPARED_AT_ONCE, has_bytes_of
from outhaul_publisher.task_group import for_each


async def only_copies_among(steps: Sequence[Step], ledger: Ledger, stores: PacedStores) -> dict[str, str]:
    """The source of each, by target."""
    going = {s.target: s.found for s in steps if s.status == Status.PENDING and s.expect != s.source_etag}
    moves = [move for move in moves_to(ledger, list(going)) if move.target_etag == going[move.target].etag]
    found = await look_up(stores.source, (move.source for move in moves))
    lost = {move.target: move.source for move in moves}

    async def clear(move: Move) -> None:
        source = found.get(move.source)
        if isinstance(source, Entry) and (
            source.etag == move.source_etag or await has_bytes_of(stores, going[move.target], source)
        ):
            lost.pop(move.target, None)

    await for_each(moves, clear, COMPARED_AT_ONCE)
    return lost
