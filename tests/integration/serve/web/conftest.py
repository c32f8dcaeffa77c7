import html
import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from outhaul.serve.web import kept, page, recent
from outhaul.serve.web.routes import make_app
from outhaul.settings.load import load_settings
from tests.support.waiting import until


class Site:
    """What a `serve` in this process answers."""

    def __init__(self, service, names=(), **options):
        self.service = service
        self.client = make_app(service, load_settings(options), names).test_client()
        self.get = self.client.get

    def text(self, section):
        """The words in one section of the page."""
        answer = self.get("/")
        assert answer.status_code == 200
        found = re.search(rf'<(section|p) id="{section}".*?</\1>', answer.text, re.DOTALL)
        return " ".join(html.unescape(re.sub(r"<.*?>", " ", found[0])).split()) if found else ""

    def shows(self, section, words):
        return until(lambda: words in (text := self.text(section)) and text)

    def metrics(self):
        """By name, less its prefix, and then the value of its label if it has one."""
        families = text_string_to_metric_families(self.get("/metrics").text)
        return {
            " ".join([each.name.removeprefix("outhaul_"), *each.labels.values()]): each.value
            for family in families
            for each in family.samples
        }


@pytest.fixture
def site(team, monkeypatch):
    """`site()` starts one. It keeps no answer for long."""
    monkeypatch.setattr(page, "KEPT_S", 0.01)
    monkeypatch.setattr(kept, "WAIT_S", 0.3)
    monkeypatch.setattr(recent, "LIST_EVERY_S", 0)
    return lambda names=(), most_runs=16, **options: Site(
        team.serve(False, most_runs, **options), names, **options
    )


@pytest.fixture
def serve(team, command):
    """`serve()` starts the real command, and gives its process and its page's URL."""

    def start(*flags, listen="127.0.0.1:0"):
        log = command.folder / "serve.log"
        with log.open("w") as file:
            process = command.start(
                "serve", "--state-url", team.state, "--listen", listen, *flags, stderr=file
            )
        until(lambda: "\n" in log.read_text())
        return process, json.loads(log.read_text().splitlines()[0])["url"]

    return start
