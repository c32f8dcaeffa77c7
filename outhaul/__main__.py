"""The `outhaul` command."""

import gc

gc.disable()  # start-up makes many objects and no garbage, and the imports are most of it

from outhaul.cli.app import main  # noqa: E402

if __name__ == "__main__":
    main()
