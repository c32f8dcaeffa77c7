"""On a command's PYTHONPATH, this kills its process group just before its Nth write or delete in ROOT."""

import itertools
import os
import signal
import sys

KIND, COUNT, ROOT = os.environ["TRIPWIRE"].split(" ", 2)
# Each audit event, and which of its arguments is the file that changes.
EVENTS = {"write": {"os.rename": 1, "os.link": 1}, "delete": {"os.remove": 0}}[KIND]
seen = itertools.count(1)


def trip(event, arguments):
    if event in EVENTS:
        path = os.path.abspath(os.fsdecode(arguments[EVENTS[event]]))
        if path.startswith(f"{ROOT}/") and ".outhaul" not in path and next(seen) >= int(COUNT):
            os.killpg(0, signal.SIGKILL)


sys.addaudithook(trip)
