"""Listening at the address that was asked for."""

import errno
import logging
import re
import socket
import threading
from collections.abc import Sequence

from waitress.server import create_server

from outhaul.serve.service import Service
from outhaul.serve.web.routes import make_app
from outhaul.settings.fields import Settings
from outhaul_core.errors import RequestError

THREADS, MOST_CONNECTIONS, IDLE_S = 8, 500, 30
_NAME = r"[\w.-]+"
_ADDRESS = re.compile(rf"(?:({_NAME})|\[([\w:.%]+)\]):(\d{{1,5}})", re.ASCII).fullmatch
log = logging.getLogger("outhaul.serve")


def start(service: Service, settings: Settings, address: str, names: Sequence[str]) -> None:
    """It answers until the process ends. `names` are the hosts that it may also be asked for as."""
    if not (found := _ADDRESS(address)) or int(found[3]) > 65535:
        raise RequestError(
            f"--listen {address!r} is not HOST:PORT",
            "write 127.0.0.1:8765, or 0.0.0.0:8765 for every network",
        )
    for name in names:
        if not re.fullmatch(_NAME, name, re.ASCII):
            raise RequestError(
                f"--allow-host {name!r} is not a host's name", "write it as outhaul.example.org, with no port"
            )
    host = found[1] or found[2]
    listener = _bind(host, int(found[3]), address)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns of each request that waits
    server = create_server(
        make_app(service, settings, [host, *names]),
        sockets=[listener],
        threads=THREADS,
        connection_limit=MOST_CONNECTIONS,
        channel_timeout=IDLE_S,
        max_request_body_size=1 << 16,
        asyncore_use_poll=True,  # select() fails once the runs have a thousand connections
        ident="outhaul",
    )
    threading.Thread(target=server.run, name="outhaul-web", daemon=True).start()
    url = f"http://{address.rpartition(':')[0]}:{listener.getsockname()[1]}/"
    log.info("page served", extra={"url": url})


def _bind(host: str, port: int, address: str) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, _, _, _, where = min(found, key=lambda each: each[0] != socket.AF_INET)
        return socket.create_server(where, family=family)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            why, hint = "the port is taken", "give --listen another, or port 0 for any that is free"
        else:
            why = str(getattr(error, "strerror", error)).partition(" (while")[0]
            hint = "give --listen an address of this machine, and a port over 1023"
        raise RequestError(f"cannot listen on {address}: {why}", hint) from None
