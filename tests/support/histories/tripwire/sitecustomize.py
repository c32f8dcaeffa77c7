"""On a command's PYTHONPATH, this logs each write and delete in ROOT, and kills just before one."""

import itertools
import json
import os
import signal
import sys

ROOT, LOG, KILL = json.loads(os.environ["TRIPWIRE"])
# Each audit event's kind, and which of its arguments is the file that changes.
EVENTS = {"os.rename": ("write", 1), "os.link": ("write", 1), "os.remove": ("delete", 0)}
seen = itertools.count(1)


def trip(event, arguments):
    if event not in EVENTS:
        return
    kind, which = EVENTS[event]
    folder, name = os.path.split(os.fsdecode(arguments[which]))
    path = os.path.join(os.path.realpath(folder), name)
    if not path.startswith(f"{ROOT}/") or ".outhaul" in path:
        return
    if KILL and KILL["kind"] == kind and KILL["within"] in path and next(seen) >= KILL["count"]:
        os.killpg(0, signal.SIGKILL)
    if kind == "write" or os.path.lexists(path):
        with open(LOG, "a") as log:
            log.write(json.dumps([kind, path]) + "\n")


sys.addaudithook(trip)
