"""`python -m tests.support.simulation 100000`, or `--tell SEED` for the story of one history."""

import argparse
import sys
import time
from collections import Counter

from tests.support.simulation.history import History
from tests.support.simulation.planted import BUGS, hunt
from tests.support.simulation.world import Broken


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.support.simulation", description=__doc__)
    parser.add_argument("histories", type=int, nargs="?", default=1000)
    parser.add_argument("--tell", type=int, metavar="SEED", help="print every event of this history")
    parser.add_argument("--planted", action="store_true", help="look for the planted bugs")
    arguments = parser.parse_args()
    if arguments.tell is not None:
        History(arguments.tell, tell=print).run()
        return 0
    if arguments.planted:
        counts = {bug: hunt(bug, arguments.histories) for bug in BUGS}
        for bug, count in counts.items():
            print(f"{bug.__name__}: " + (f"found in history {count}" if count else "not found"))
        return int(None in counts.values())
    began_s, tally, failures = time.monotonic(), Counter(), 0
    for seed in range(arguments.histories):
        try:
            tally.update(History(seed).run())
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {error if isinstance(error, Broken) else repr(error)}", flush=True)
    for what, count in sorted(tally.items()):
        print(f"{count:>12,}  {what}")
    spent = f"{time.monotonic() - began_s:.0f} s, {time.process_time():.0f} s of CPU"
    print(f"{failures:,} of {arguments.histories:,} histories broke a promise ({spent})")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
