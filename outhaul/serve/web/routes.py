"""What each path answers, and to whom."""

import contextlib
import ipaddress
import logging
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError
from urllib.parse import urlsplit

import flask
import prometheus_client
from werkzeug.exceptions import BadGateway, Forbidden, HTTPException, ServiceUnavailable

from outhaul.console.terminal import printable
from outhaul.serve.service import Service
from outhaul.serve.web.metrics import registry_of
from outhaul.serve.web.page import SCRIPT, Page
from outhaul.serve.web.reports import Reports
from outhaul.serve.web.workers import listening_workers
from outhaul.settings.fields import Settings
from outhaul_core.errors import OuthaulError
from outhaul_telemetry.report import look

UNHEALTHY_AFTER_S = 30
_SCRIPTS = " ".join(f"'{look.hash_of(script)}'" for script in (SCRIPT, look.asset("report.js")))
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src {_SCRIPTS}; style-src 'unsafe-inline'; img-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
log = logging.getLogger("outhaul.serve")


def make_app(service: Service, settings: Settings, names: Sequence[str]) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    app.config["PROVIDE_AUTOMATIC_OPTIONS"] = False
    app.url_map.merge_slashes = False  # its redirect would lose a proxy's prefix
    workers = listening_workers(settings)
    page, reports = Page(service, settings, workers), Reports(service.state, settings)
    registry = registry_of(service, workers)

    @app.before_request
    def check_host() -> None:
        # Or any web site could read the page, by pointing a name of its own at this address.
        if flask.request.endpoint != "health" and not _is_ours(flask.request.headers.get("Host", ""), names):
            raise Forbidden("serve does not go by that name; if it should, give it to --allow-host")

    @app.get("/")
    def runs() -> str:
        return page.html()

    @app.get("/runs/<run>")
    def report(run: str) -> bytes:
        return reports.html(run)

    @app.get("/metrics")
    def metrics() -> flask.Response:
        kind = "text/plain; version=0.0.4"  # which every release of Prometheus reads
        return flask.Response(prometheus_client.generate_latest(registry), mimetype=kind)

    @app.get("/healthz")
    def health() -> flask.Response:
        if service.polled_s and time.time() - service.polled_s < UNHEALTHY_AFTER_S:
            return flask.Response("ok\n", mimetype="text/plain")
        return flask.Response("the state URL has not been read lately\n", 503, mimetype="text/plain")

    @app.errorhandler(Exception)
    def explain(error: Exception) -> flask.Response:
        if isinstance(error, OuthaulError):
            error = BadGateway(str(error))
        elif isinstance(error, CancelledError):
            error = ServiceUnavailable("serve is stopping")
        elif not isinstance(error, HTTPException):
            log.error("request failed", extra={"path": flask.request.path}, exc_info=error)
            error = BadGateway(
                "a record is damaged, or outhaul has a fault of its own; serve's log says more"
            )
        text = f"{printable(error.description or error.name)}\n"
        answer = flask.Response(text, error.code, error.get_headers(), mimetype="text/plain")
        if wait_s := answer.headers.get("Retry-After"):
            answer.headers["Refresh"] = wait_s  # which is what a browser heeds
        return answer

    @app.after_request
    def protect(answer: flask.Response) -> flask.Response:
        answer.headers.update(_HEADERS)
        return answer

    return app


def _is_ours(header: str, names: Sequence[str]) -> bool:
    with contextlib.suppress(ValueError):
        host = (urlsplit(f"//{header}").hostname or "").removesuffix(".")
        is_named = host in ("localhost", *(name.lower().removesuffix(".") for name in names))
        return is_named or host.endswith(".localhost") or bool(ipaddress.ip_address(host))
    return False
