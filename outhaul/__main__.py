"""The `outhaul` command."""

import gc
import sys


def main() -> None:
    gc.disable()  # start-up makes many objects and no garbage
    from outhaul.shadows import put_ours_first

    put_ours_first()
    from outhaul.cli.app import run

    sys.exit(run(sys.argv[1:]))


if __name__ == "__main__":
    main()
