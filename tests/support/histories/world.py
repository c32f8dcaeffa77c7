"""One history's folder and bucket, read with os.walk and boto3.

A path is absolute, or an s3:// URL. A place is a path with no link above it, so that it names one file.
"""

import hashlib
import json
import os
import signal
import stat
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.command import Ran

KILLED = -signal.SIGKILL
PIPE = "a pipe"  # stands for the digest of a FIFO
HEADERS = ["ContentType", "CacheControl", "ContentDisposition", "Metadata", "StorageClass"]


def on_s3(path):
    return path.startswith("s3://")


def real(path):
    """The place that a read of `path` reaches now."""
    return path if on_s3(path) else os.path.realpath(path)


def place(path):
    """The place that a write or a delete of `path` reaches now: a link itself, not what it leads to."""
    folder, name = os.path.split(path)
    return path if on_s3(path) else os.path.join(real(folder), name)


@dataclass(frozen=True)
class File:
    digest: str
    size: int
    date: float
    arrived: float  # when it was put there, whatever its date says
    version: str | None = None


@dataclass
class View:
    """Everything that there is at one moment, by place, but for ledgers, checkpoints and drafts."""

    files: dict[str, File] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    versions: set[tuple[str, str]] = field(default_factory=set)  # each URL's, delete markers included
    deleted: dict[str, str] = field(default_factory=dict)  # by URL, the delete marker that hides it

    def top(self, place):
        """What the last write or delete left. Unlike a digest, it differs after each."""
        return self.files.get(place) or self.deleted.get(place)

    def digest(self, place):
        return self.files[place].digest if place in self.files else None

    def differences(self, other):
        def marks(view):
            files = {(place, file.digest, file.arrived) for place, file in view.files.items()}
            return files | view.links.items() | {(folder,) for folder in view.folders}

        return sorted({mark[0] for mark in marks(self) ^ marks(other)})


@dataclass
class Turn:
    """What one command found, left, changed on the way, and said."""

    was: View
    now: View
    log: list[tuple[str, str]]
    ran: Ran

    def changed(self, place):
        return self.was.top(place) != self.now.top(place)

    def beside(self, marker):
        """The places that it changed while the marker was there."""
        is_there = marker in self.was.files
        for kind, place in self.log:
            if place == marker:
                is_there = kind == "write"
            elif is_there:
                yield place


class World:
    def __init__(self, root, client, bucket):
        self.root = root
        self.client = client
        self.bucket = bucket
        self.denied = set()
        self.is_versioned = False
        self.log = Path(root, ".outhaul-changes")  # the proxy and the tripwire both add to it

    def take_log(self):
        """Each "write" or "delete" since the last call, with its place, in the order that they landed."""
        lines = self.log.read_text().splitlines() if self.log.exists() else []
        self.log.unlink(missing_ok=True)
        return [tuple(json.loads(line)) for line in lines]

    def note(self, kind, url):
        with self.log.open("a") as log:
            log.write(json.dumps([kind, url]) + "\n")

    def object(self, url):
        return {"Bucket": self.bucket, "Key": url.split("/", 3)[3]}

    def read(self, path):
        if on_s3(path):
            return self.client.get_object(**self.object(path))["Body"].read()
        return Path(path).read_bytes()

    def describe(self, url, file):
        """One version's bytes, headers and tags, or None for no file."""
        if not isinstance(file, File):
            return None
        version = self.object(url) | {"VersionId": file.version}
        head, tags = self.client.head_object(**version), self.client.get_object_tagging(**version)["TagSet"]
        return file.digest, [head.get(name) for name in HEADERS], {tag["Key"]: tag["Value"] for tag in tags}

    def versions(self):
        for page in self.client.get_paginator("list_object_versions").paginate(Bucket=self.bucket):
            yield from page.get("Versions", []) + page.get("DeleteMarkers", [])

    def empty(self):
        for entry in list(self.versions()):
            self.client.delete_object(Bucket=self.bucket, Key=entry["Key"], VersionId=entry["VersionId"])

    def look(self):
        view = View()
        for entry in (entry for entry in self.versions() if ".outhaul" not in entry["Key"]):
            url, version = f"s3://{self.bucket}/{entry['Key']}", entry["VersionId"]
            view.versions.add((url, version))
            if entry["IsLatest"] and "ETag" in entry:
                etag, date = entry["ETag"].strip('"'), entry["LastModified"].timestamp()
                view.files[url] = File(
                    self._md5(url) if "-" in etag else etag, entry["Size"], date, date, version
                )
            elif entry["IsLatest"]:
                view.deleted[url] = version
        for folder, folders, names in os.walk(self.root):
            view.folders.add(folder)
            folders[:] = [name for name in folders if not name.startswith(".outhaul")]
            for name in folders + [name for name in names if not name.startswith(".outhaul")]:
                path = os.path.join(folder, name)
                found = os.lstat(path)
                if stat.S_ISLNK(found.st_mode):
                    view.links[path] = os.readlink(path)
                elif not stat.S_ISDIR(found.st_mode):
                    digest = self._md5(path) if stat.S_ISREG(found.st_mode) else PIPE
                    view.files[path] = File(digest, found.st_size, found.st_mtime, found.st_ctime)
        return view

    def _md5(self, path):
        return hashlib.md5(self.read(path)).hexdigest()
