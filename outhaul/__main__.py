"""The `outhaul` command."""

from outhaul.cli.app import main

if __name__ == "__main__":
    main()
