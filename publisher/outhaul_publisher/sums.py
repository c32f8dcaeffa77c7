"""Lists of whole files' digests, in the format of `sha256sum` and `md5sum`."""

from typing import Literal

Algorithm = Literal["sha256", "md5"]

_WRITTEN: tuple[Algorithm, ...] = "sha256", "md5"
_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", "\r": r"\r"})


def algorithm_of(url: str) -> Algorithm | None:
    """By the file's name: `SHA256SUMS` or `*.sha256`, `MD5SUMS` or `*.md5`, in any case."""
    name = url.rpartition("/")[2].lower()
    return next((each for each in _WRITTEN if name == f"{each}sums" or name.endswith(f".{each}")), None)


def line(digest_hex: str, path: str) -> str:
    """As coreutils writes it. A leading backslash says that the path holds escapes."""
    escaped = path.translate(_ESCAPES)
    mark = "" if escaped == path else "\\"
    return f"{mark}{digest_hex}  {'./-' if path == '-' else escaped}\n"  # a bare dash is standard input
