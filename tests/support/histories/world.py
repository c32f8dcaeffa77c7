"""One history's folder and bucket, read with os.walk and boto3's paginator.

A path is absolute, or an s3:// URL. A place is a path with no link above it, so that it names one file.
"""

import hashlib
import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

PIPE = "a pipe"  # stands for the digest of a FIFO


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


@dataclass
class View:
    """Everything that there is at one moment, by place, but for ledgers and drafts."""

    files: dict[str, File] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)

    def digest(self, place):
        return self.files[place].digest if place in self.files else None

    def differences(self, other):
        def marks(view):
            files = {(place, file.digest, file.arrived) for place, file in view.files.items()}
            return files | view.links.items() | {(folder,) for folder in view.folders}

        return sorted({mark[0] for mark in marks(self) ^ marks(other)})


class World:
    def __init__(self, root, client, bucket, denied):
        self.root = root
        self.client = client
        self.bucket = bucket
        self.denied = denied

    def object(self, url):
        return {"Bucket": self.bucket, "Key": url.split("/", 3)[3]}

    def read(self, path):
        if on_s3(path):
            return self.client.get_object(**self.object(path))["Body"].read()
        return Path(path).read_bytes()

    def look(self):
        view = View()
        for page in self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket):
            for entry in page.get("Contents", []):
                url, date = f"s3://{self.bucket}/{entry['Key']}", entry["LastModified"].timestamp()
                etag = entry["ETag"].strip('"')
                digest = self._md5(url) if "-" in etag else etag
                view.files[url] = File(digest, entry["Size"], date, date)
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
