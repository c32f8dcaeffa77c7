"""What the publishing tests share: a task folder, a results folder, and short ways to fill and read them."""

import json
import os
from pathlib import Path

import pytest

import outhaul

MIB, GIB = 1 << 20, 1 << 30
WRITES = ("CopyObject", "PutObject", "CreateMultipartUpload", "DeleteObject", "DeleteObjects")
IN_PARTS = {"multipart_threshold": 5 * MIB}
QUICK = {"fail_on_error": False, "retry_delay": 0.001}


class Scene:
    """A server, whose own methods it has too."""

    def __init__(self, server):
        self._server = server
        self.work, self.results = server.bucket("work"), server.bucket("results")
        self.W, self.R = f"s3://{self.work}/ab/12cd/", f"s3://{self.results}/run1/"

    def __getattr__(self, name):
        return getattr(self._server, name)

    def put(self, folder, objects, **arguments):
        for key, data in objects.items():
            self.client.put_object(**named(folder + key), Body=data, **arguments)

    def read(self, folder):
        """The bytes of everything under a folder, by relative key."""
        bucket, prefix = named(folder).values()
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        keys = [each["Key"] for page in pages for each in page.get("Contents", ())]
        return {k[len(prefix) :]: self.client.get_object(Bucket=bucket, Key=k)["Body"].read() for k in keys}

    def refuses(self, *arguments, **options):
        """The message of a publish that is refused before any write."""
        self.clear_counts()
        with pytest.raises(outhaul.RequestError) as refusal:
            publish(*arguments, **options)
        assert self.count(WRITES) == 0
        return str(refusal.value)


def named(url):
    bucket, _, key = url[5:].partition("/")
    return {"Bucket": bucket, "Key": key}


def publish(*arguments, **options):
    return outhaul.publish(*arguments, **QUICK | options)


def resume(**options):
    return outhaul.resume(**QUICK | options)


def stream(**options):
    return outhaul.Publisher(**QUICK | {"batch_wait": 0} | options)


def manifest(*rows):
    """A manifest of (source, target) or (source, target, options)."""
    lines = [json.dumps({"source": str(row[0]), "target": str(row[1]), **dict(*row[2:])}) for row in rows]
    Path("rows.jsonl").write_text("\n".join(lines))
    return "rows.jsonl"


def counts(result):
    return result.copied, result.skipped, result.failed


def rows(result):
    """The receipt, by the target's last name."""
    return {row.target.rstrip("/").rpartition("/")[2]: row for row in result.receipt()}


def errors(result):
    return "\n".join(row.error for row in result.receipt() if row.error)


def plant(folder, files):
    """Make local files from bytes, and links from text."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(content) if isinstance(content, str) else path.write_bytes(content)
    return folder


def flipped(data):
    return data[:-1] + bytes([data[-1] ^ 1])


def disguise(folder, names):
    """Another last byte, with the same size, date and inode."""
    for path in (folder / name for name in names):
        status = path.stat()
        path.write_bytes(flipped(path.read_bytes()))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def tree(folder):
    """The reverse of `plant`."""
    return {
        str(path.relative_to(folder)): str(path.readlink()) if path.is_symlink() else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }
