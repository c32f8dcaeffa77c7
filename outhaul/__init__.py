"""Publish files from a work bucket to a results bucket, with a receipt for each.

Only the names in `__all__` are public. They are imported on first use, so that the command starts quickly.
"""

import importlib
import logging
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from outhaul.api.futures import RequestFuture
    from outhaul.api.publish import publish, resume
    from outhaul.api.publisher import Publisher
    from outhaul.api.runs import cancel, status, verify, wait
    from outhaul.operations.verify import Audit, Discrepancy
    from outhaul.run.result import PublishError, RequestResult, Result
    from outhaul_core.errors import OuthaulError, RequestError, UnreachableError
    from outhaul_core.receipt import ReceiptRow, RunStatus
    from outhaul_core.trace import TraceRecord

__all__ = [
    "Audit",
    "Discrepancy",
    "OuthaulError",
    "PublishError",
    "Publisher",
    "ReceiptRow",
    "RequestError",
    "RequestFuture",
    "RequestResult",
    "Result",
    "RunStatus",
    "TraceRecord",
    "UnreachableError",
    "cancel",
    "publish",
    "resume",
    "status",
    "verify",
    "wait",
]

_HOMES = {
    "outhaul.api.futures": ("RequestFuture",),
    "outhaul.api.publish": ("publish", "resume"),
    "outhaul.api.publisher": ("Publisher",),
    "outhaul.api.runs": ("cancel", "status", "verify", "wait"),
    "outhaul.operations.verify": ("Audit", "Discrepancy"),
    "outhaul.run.result": ("PublishError", "RequestResult", "Result"),
    "outhaul_core.errors": ("OuthaulError", "RequestError", "UnreachableError"),
    "outhaul_core.trace": ("TraceRecord",),
    "outhaul_core.receipt": ("ReceiptRow", "RunStatus"),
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
