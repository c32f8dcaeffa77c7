"""Packages that only some users need, and how to get them."""

import importlib
from types import ModuleType

from outhaul_core.errors import RequestError


def require_extra(extra: str, module: str, purpose: str) -> ModuleType:
    """Import `module`, or say which extra brings it. `purpose` is what needs it, such as "gs://"."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RequestError(
            f"{purpose} needs the {extra} extra, which is not installed ({error})",
            f"in a checkout of outhaul, run: pip install '.[{extra}]'",
        ) from error
