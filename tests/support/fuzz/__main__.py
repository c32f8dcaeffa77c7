"""`python -m tests.support.fuzz NAME SECONDS [FOLDER]`: guided fuzzing, after `pip install atheris`.

FOLDER keeps the corpus between runs, and any input that fails.
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.support.fuzz import TARGETS, load, try_input


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.support.fuzz", description=__doc__)
    parser.add_argument("name", choices=TARGETS)
    parser.add_argument("seconds", type=int)
    parser.add_argument("folder", type=Path, nargs="?")
    arguments = parser.parse_args()
    try:
        import atheris
    except ImportError:
        parser.error("this needs atheris: pip install atheris")
    with atheris.instrument_imports(include=["outhaul_core", "outhaul_publisher"]):
        target = load(arguments.name)

    folder = arguments.folder or Path(tempfile.mkdtemp(prefix=f"fuzz-{arguments.name}-"))
    corpus, tokens = folder / "corpus", folder / "tokens"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed)
    escaped = ("".join(f"\\x{byte:02x}" for byte in token) for token in target.TOKENS)
    tokens.write_text("".join(f'"{token}"\n' for token in escaped))
    options = {
        "max_total_time": arguments.seconds,
        "max_len": 2048,
        "timeout": 120,
        "dict": tokens,
        "artifact_prefix": f"{folder}/",
        "print_final_stats": 1,
    }
    flags = [f"-{name}={value}" for name, value in options.items()]
    atheris.Setup([sys.argv[0], *flags, str(corpus)], partial(try_input, target))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
