"""The `outhaul` command."""

import gc
import os
import sys


def main() -> None:
    gc.disable()  # start-up makes many objects and no garbage
    # pydantic would otherwise read the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    from outhaul.cli.app import run
    from outhaul.console.terminal import prepare_streams

    prepare_streams()
    code = run(sys.argv[1:])
    gc.freeze()  # or the interpreter looks for garbage as it exits
    sys.exit(code)


if __name__ == "__main__":
    main()
