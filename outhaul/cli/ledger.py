"""The ledger that a command's flags name, and the argument that picks one of its runs."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from outhaul.settings.fields import Settings
from outhaul.settings.load import Flags, load_settings
from outhaul_core.errors import OuthaulError, warnings_to

if TYPE_CHECKING:
    from outhaul.operations.kept import KeptRun
    from outhaul_publisher.ledger.ledger import Ledger
    from outhaul_publisher.ledger.rows import RunRow


@contextlib.contextmanager
def opened(flags: Mapping[str, Any]) -> Iterator[tuple["Ledger", Settings]]:
    """This folder's, which must exist."""
    from outhaul_publisher.ledger.database import state_folder
    from outhaul_publisher.ledger.ledger import Ledger

    settings = load_settings(Flags(flags))
    with Ledger.existing(state_folder(settings.state_dir)) as ledger:
        yield ledger, settings


@contextlib.contextmanager
def opened_run(
    run: str | None, flags: Mapping[str, Any], prefer: str | None = None
) -> Iterator[tuple["Ledger", "RunRow", "KeptRun"]]:
    """A ledger that holds the run, wherever that is."""
    from outhaul.operations.whereabouts import Whereabouts

    with Whereabouts(Flags(flags)) as where:
        kept = where.find(run, lambda ledger, wanted: ledger.find(wanted, prefer))
        with kept.opened() as ledger:
            yield ledger, kept.row_in(ledger), kept


def _known_runs(ctx: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    flags = {key: ctx.params.get(key) for key in ("state_dir", "config")}
    try:
        with warnings_to(lambda _: None), opened(flags) as (ledger, _settings):
            words = dict.fromkeys(word for run in ledger.runs() for word in (run.name, run.run))
    except OuthaulError:
        return []
    return [word for word in words if word and word.startswith(incomplete)]


run_argument = partial(
    click.argument,
    "run",
    required=False,
    shell_complete=_known_runs,
    help="A run's id or name. By default, the latest.",
)
