"""A plain folder that plays a Fusion mount over moto: the fixture `fusion_mount`, to be imported.

`.path` is the mount and `.bucket()` makes a bucket that shows in it. Objects appear as files; a file that
appears is uploaded as Fusion would, with its temporary tag and no headers; a removed file is deleted.
`.uploaded` lists the keys sent, and `with .paused():` holds all that back.
"""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest


class FusionMount:
    def __init__(self, path, server):
        self.path = path
        self.uploaded = []
        self._server = server
        self._known = {}  # by bucket and key: the ETag on S3, and the file's stamp
        self._turn = threading.Lock()
        (path / "s3").mkdir(parents=True)

    def bucket(self, stem="bucket"):
        return self.show(self._server.bucket(stem))

    def show(self, bucket):
        with self._turn:
            (self.path / "s3" / bucket).mkdir()
            self._known[bucket] = {}
        return bucket

    def paused(self):
        return self._turn

    def sync(self):
        with self._turn:
            for bucket, known in self._known.items():
                self._send(bucket, known)
                self._fetch(bucket, known)

    def _send(self, bucket, known):
        client, folder = self._server.client, self.path / "s3" / bucket
        files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
        for key, path in files.items():
            with suppress(FileNotFoundError):
                if (stamp := _stamp(path)) != known.get(key, (None, None))[1]:
                    reply = client.put_object(
                        Bucket=bucket, Key=key, Body=path.read_bytes(), Tagging="nextflow.io%2Ftemporary=true"
                    )
                    known[key] = reply["ETag"], stamp
                    self.uploaded.append(key)
        for key in known.keys() - files.keys():
            client.delete_object(Bucket=bucket, Key=key)
            del known[key]

    def _fetch(self, bucket, known):
        client, folder = self._server.client, self.path / "s3" / bucket
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket)
        etags = {each["Key"]: each["ETag"] for page in pages for each in page.get("Contents", ())}
        for key in known.keys() - etags.keys():
            (folder / key).unlink(missing_ok=True)
            del known[key]
        for key, etag in etags.items():
            if etag != known.get(key, (None, None))[0] and not {"", ".", ".."} & set(key.split("/")):
                with suppress(
                    OSError, client.exceptions.ClientError
                ):  # it cannot be a file, or has just gone
                    (folder / key).parent.mkdir(parents=True, exist_ok=True)
                    (self.path / "incoming").write_bytes(
                        client.get_object(Bucket=bucket, Key=key)["Body"].read()
                    )
                    os.replace(self.path / "incoming", folder / key)
                    known[key] = etag, _stamp(folder / key)


def _stamp(path):
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def playing(server, path):
    mount, done = FusionMount(path, server), threading.Event()

    def play():
        while not done.wait(0.02):
            mount.sync()

    with ThreadPoolExecutor(1) as thread:
        played = thread.submit(play)
        try:
            yield mount
        finally:
            done.set()
    played.result()


@pytest.fixture
def fusion_mount(moto, tmp_path_factory):
    with playing(moto, tmp_path_factory.mktemp("fusion")) as mount:
        yield mount
