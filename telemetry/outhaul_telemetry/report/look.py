"""What a page needs to look like the report, with nothing fetched."""

import base64
import hashlib
from importlib.resources import files

import jinja2

from outhaul_core.units import format_count
from outhaul_telemetry.report import formatting


def asset(name: str, package: str = "outhaul_telemetry.report") -> str:
    return files(package).joinpath(name).read_text(encoding="utf-8")


def hash_of(script: str) -> str:
    """By which a Content-Security-Policy lets it run."""
    return f"sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}"


def environment() -> jinja2.Environment:
    made = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    for show in (
        formatting.size,
        formatting.duration,
        formatting.percent,
        formatting.amount,
        formatting.clip,
    ):
        made.filters[show.__name__] = show
    made.filters.update(count=format_count, commas="{:,}".format)
    made.globals.update(style=asset("report.css"))
    return made
