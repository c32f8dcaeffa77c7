"""Runs an outhaul command, and prints the modules of ours in which a function ran, other than at import."""

import sys
import threading

from outhaul.cli.app import main

crossed = set()


def note(frame, event, _):
    module = frame.f_globals.get("__name__", "")
    is_written = frame.f_code.co_filename.endswith(".py")  # and not generated, as a dataclass's __init__ is
    if event == "call" and is_written and module.startswith("outhaul") and not is_importing(frame):
        crossed.add(module)


def is_importing(frame):
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame and frame.f_globals["__name__"] != "__main__"


if __name__ == "__main__":
    threading.setprofile(note)
    sys.setprofile(note)
    try:
        main()
    finally:
        sys.setprofile(None)
        print(*sorted(crossed), sep="\n")
