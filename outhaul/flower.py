"""`python -m outhaul.flower [FLOWER'S OPTIONS]`: Flower, on the broker that outhaul's settings name."""

import os
import sys
from importlib.util import find_spec

from outhaul.console import terminal
from outhaul.settings.load import load_settings, with_broker
from outhaul_core.errors import OuthaulError, RequestError
from outhaul_workers.distributed.monitor import Monitor

# As variables, which yield to Flower's flags and to its config file.
DEFAULTS = {
    "FLOWER_ADDRESS": "127.0.0.1",
    "FLOWER_READ_ONLY": "true",  # workers hear no commands, so its buttons would do nothing
    "FLOWER_ENABLE_EVENTS": "false",  # a command too
    "FLOWER_PURGE_OFFLINE_WORKERS": "3600",  # no worker's name comes twice
    "FLOWER_TASKS_COLUMNS": "name,uuid,args,state,result,received,runtime,worker",
}


def main() -> None:
    try:
        if not find_spec("flower"):
            raise RequestError("Flower is not installed beside outhaul", "run: pip install flower")
        settings = with_broker(load_settings({}))
        if not settings.broker:
            raise RequestError("Flower needs a broker", "set OUTHAUL_BROKER, as for the workers")
        app = Monitor(settings.broker, settings.queue)
    except OuthaulError as error:
        terminal.show_error(error.message, error.hint)
        sys.exit(error.exit_code)
    os.environ.update(DEFAULTS | os.environ)
    os.environ.pop("APP", None)  # Celery would load the app that it names
    app.start(["flower", *sys.argv[1:]])


if __name__ == "__main__":
    main()
