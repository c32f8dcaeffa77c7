"""A run may be adopted long after it began, and must not undo what later runs have published meanwhile."""

from collections.abc import Container

from outhaul.settings.fields import Settings
from outhaul.state.checkpoints import restore, scratch_in
from outhaul.state.record import SUPERSEDED, Record
from outhaul.state.url import StateUrl
from outhaul_core.errors import Fault, OuthaulError, StoreError, warn
from outhaul_core.storage.paced import Fence, Verb
from outhaul_publisher.ledger.history import TakenPlaces
from outhaul_publisher.ledger.ledger import Ledger


def fenced_from_later_runs(
    fence: Fence, state: StateUrl, record: Record, settings: Settings, ledger: Ledger, unbegun: Container[str]
) -> Fence:
    """It uses `ledger` for as long as it is called. `unbegun` are runs that are known to have had no head."""
    taken = TakenPlaces(ledger)
    since = {run: entry for run, entry in state.listing(since=record.run).items() if run not in unbegun}
    later = [each for each in state.newest_first(since) if each.ledger and record.comes_before(each)]
    for each in later:
        try:
            with scratch_in(ledger.folder, record.run) as scratch:
                restore(state, each, scratch)
                with Ledger(scratch) as checkpoint:
                    taken.add(checkpoint, each.run)
        except OuthaulError as error:
            warn(f"what run {each.run} has published is not known: {error.message}")

    def narrower(url: str, verb: Verb = "read") -> None:
        fence(url, verb)
        if verb != "read" and (run := taken.by(url)):
            message = f"run {run} has published {url} {SUPERSEDED}"
            raise StoreError(Fault.DENIED, "Superseded", message, "publish only what is still wanted")

    for url in filter(None, (settings.sums, settings.marker)):
        narrower(url, "write")
    return narrower if later else fence
