"""A versioned bucket on real MinIO, behind a front that can strike at a chosen request."""

import threading

import pytest

from tests.support.fronts import Front, Refused
from tests.support.scene import Scene, named
from tests.support.waiting import until

TRAITS = "ETag", "ContentType", "CacheControl", "ContentDisposition", "Metadata", "StorageClass"


class Tripwire(Front):
    name = "MinIO"
    page = 1000

    def __init__(self, behind):
        super().__init__(behind)
        self.before = self.after = lambda request: None
        self.answering = []

    def answer(self, request):
        self.answering.append(request)
        try:
            return super().answer(request)
        finally:
            self.answering.pop()

    def vet(self, request):
        if "versions" in request.query:
            request.query["max-keys"] = self.page
        self.before(request)

    def amend(self, request, answer):
        self.after(request)


class Versioned(Scene):
    def __init__(self, server, cli, command):
        super().__init__(server)
        self.cli, self.command = cli, command
        self.set_versioning("Enabled")

    def set_versioning(self, status):
        self.client.put_bucket_versioning(Bucket=self.results, VersioningConfiguration={"Status": status})

    def publish(self, folder, files, *flags):
        """From a folder of their own. Gives the run."""
        self.put(f"{self.W}{folder}/", files)
        ran = self.cli("publish", f"{self.W}{folder}/", self.R, "--json", *flags)
        assert ran.code == 0, ran.err
        return ran.json["run"]

    def undo(self, *words):
        """It never costs a version."""
        before = self.versions()
        ran = self.cli("undo", "--yes", "--json", *words)
        assert before <= self.versions()
        return ran

    def versions(self):
        pages = self.client.get_paginator("list_object_versions").paginate(Bucket=self.results)
        rows = (row for page in pages for kind in ("Versions", "DeleteMarkers") for row in page.get(kind, ()))
        return {(row["Key"], row["VersionId"]) for row in rows}

    def state(self):
        """All that a reader can see of each current object."""

        def describe(where):
            head, tags = self.client.head_object(**where), self.client.get_object_tagging(**where)["TagSet"]
            return {name: head.get(name) for name in TRAITS}, {tag["Key"]: tag["Value"] for tag in tags}

        return {key: (data, *describe(named(self.R + key))) for key, data in self.read(self.R).items()}

    def kill(self, *words, at, key=""):
        """Run the command until the first such request has landed, and let it hear nothing from then on."""
        front, struck = self._server, threading.Event()

        def before(request):
            if struck.is_set():
                raise Refused(500, "InternalError")

        def after(request):
            if request.operation == at and request.path.endswith(key):
                struck.set()
                process.kill()
                process.wait()

        front.before, front.after = before, after
        process = self.command.start(*words)
        assert process.wait(60) == -9, process.stderr.read()
        until(lambda: not front.answering)
        front.before = front.after = lambda request: None


@pytest.fixture
def front(minio, point_at):
    with Tripwire(minio).running() as running:
        yield point_at(running)


@pytest.fixture
def bucket(front, cli, command):
    return Versioned(front, cli, command)


@pytest.fixture
def on_moto(moto, point_at, cli, command):
    return Versioned(point_at(moto), cli, command)
