"""Runs an outhaul command, and prints the modules of ours in which a function ran, other than at import."""

import sys
import threading

from outhaul.cli.app import main

crossed = set()


def note(frame, event, _):
    module = frame.f_globals.get("__name__", "")
    if event == "call" and module.startswith("outhaul") and module not in crossed and not is_importing(frame):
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
