"""outhaul installs `publisher`, `workers` and `batch`, and people have scripts of those names."""

import importlib.util
import os
import sys

PACKAGES = ("batch", "publisher", "workers")
_HOME = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))


def refuse_shadows() -> None:
    """Raise an ImportError that names the user's file, before running it by mistake."""
    for package in PACKAGES:
        module = sys.modules.get(package)
        spec = None if module else importlib.util.find_spec(package)
        origin = getattr(module, "__file__", None) or (spec and spec.origin)
        if origin and os.path.realpath(origin) != os.path.join(_HOME, package, "__init__.py"):
            raise ImportError(
                f"{origin} hides the `{package}` package that outhaul needs; rename it, or run Python with -P"
            )


def put_ours_first() -> None:
    """For the command, which imports nothing of the user's: drop the folders that would hide ours."""
    sys.path[:] = [
        entry
        for entry in sys.path
        if os.path.realpath(entry) == _HOME
        or not any(
            os.path.exists(os.path.join(entry, name))
            for package in PACKAGES
            for name in (f"{package}.py", f"{package}/__init__.py")
        )
    ]
