"""Many of a state URL's runs at once."""

from concurrent.futures import ThreadPoolExecutor

from outhaul.state.record import Record
from outhaul.state.url import StateUrl


def latest(state: StateUrl, count: int) -> tuple[list[Record], int]:
    """So many, and every open run, oldest first. Also how many are left out."""
    with ThreadPoolExecutor(1) as thread:
        flags = thread.submit(state.open_runs)
        listing, flagged = state.listing(), flags.result()
    newest = set(list(listing)[-count:])
    records = state.read_all([each for each in listing.items() if each[0] in newest or each[0] in flagged])
    shown = [record for record in records if record.run in newest or record.is_open]
    return shown, len(listing.keys() - newest - {record.run for record in shown})
