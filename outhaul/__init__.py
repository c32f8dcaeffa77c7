"""Publish files from a work bucket to a results bucket, with a receipt for each.

Only the names in `__all__` are public. They are imported on first use, so that the command starts quickly.
"""

import importlib
import logging
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from outhaul.api.publish import Publisher, publish, resume
    from outhaul.run.result import PublishError, RequestResult, Result
    from outhaul_core.errors import OuthaulError, RequestError, UnreachableError
    from outhaul_core.receipt import ReceiptRow
    from outhaul_core.trace import TraceRecord

__all__ = [
    "OuthaulError",
    "PublishError",
    "Publisher",
    "ReceiptRow",
    "RequestError",
    "RequestResult",
    "Result",
    "TraceRecord",
    "UnreachableError",
    "publish",
    "resume",
]

_HOMES = {
    "outhaul.api.publish": ("Publisher", "publish", "resume"),
    "outhaul.run.result": ("PublishError", "RequestResult", "Result"),
    "outhaul_core.errors": ("OuthaulError", "RequestError", "UnreachableError"),
    "outhaul_core.trace": ("TraceRecord",),
    "outhaul_core.receipt": ("ReceiptRow",),
}

logging.getLogger("outhaul").addHandler(logging.NullHandler())  # or Python would print our warnings

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(home), name)
                return globals()[name]
        raise AttributeError(f"module 'outhaul' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
