"""A model S3, as a `Store`. Content is a short text that stands for the bytes."""

import functools
import hashlib
import types
from dataclasses import dataclass, field
from typing import NamedTuple

from outhaul_core.errors import Fault, StoreError
from outhaul_core.storage.store import ABSENT, ANYTHING, Entry, ObjectInfo, Upload, Written, WrittenPart

HANGS_FOR_S = 100


class Object(NamedTuple):
    content: str
    size: int
    etag: str
    is_later: bool = False  # a later run wrote it


@dataclass
class OpenUpload:
    url: str
    is_after_sweep: bool  # asked for before a sweep, by a request that landed once that had begun
    parts: dict = field(default_factory=dict)  # by number: its ETag, the source's content, and the Part


def md5(data):
    return hashlib.md5(data, usedforsecurity=False).hexdigest()


class S3:
    def __init__(self, world, promises):
        self.objects, self.uploads, self.denied = {}, {}, set()
        self.sweeps = 0
        self._world, self.promises = world, promises
        self.is_under_kms = world.rng.random() < 0.2  # then equal bytes have unequal ETags

    def new_etag(self, content):
        return md5(self._world.rng.randbytes(8) if self.is_under_kms else content.encode())

    def put(self, url, content, size, is_later=False):
        self.objects[url] = Object(content, size, self.new_etag(content), is_later)

    def read(self, url, etag):
        if url not in self.objects:
            raise refusal(Fault.MISSING)
        if self.objects[url].etag != etag:
            raise refusal(Fault.PRECONDITION)
        return self.objects[url]

    def write(self, url, new, expect):
        if expect == ABSENT and url in self.objects:
            raise refusal(Fault.PRECONDITION)
        if expect not in (ABSENT, ANYTHING):
            self.read(url, expect)
        self.promises.written(url, self.objects.get(url), new)
        self.objects[url] = new
        return Written(new.etag)

    def parts_of(self, upload):
        if upload.id not in self.uploads:
            raise refusal(Fault.UPLOAD_GONE)
        return self.uploads[upload.id].parts


def refusal(fault):
    return StoreError(fault, fault.name, f"S3 says {fault}")


def request(effect):
    """A request travels, takes effect at one instant, and its reply travels back. It yields each delay."""

    @types.coroutine
    @functools.wraps(effect)
    def ask(client, *arguments):
        world = client.world
        yield HANGS_FOR_S if world.suffers("request hangs") else 0
        if world.suffers("request fails"):
            raise refusal(Fault.TRANSIENT)
        world.note(effect.__name__, *arguments[:1])
        answer = effect(client, *arguments)
        yield 0
        if world.suffers("reply lost"):
            raise refusal(Fault.TRANSIENT)
        return answer

    return ask


class Client:
    """One job's way to S3."""

    engine, server = "model", None

    def __init__(self, world, s3):
        self.world, self._s3, self._sweeps = world, s3, s3.sweeps

    @request
    def stat(self, url, checksum=False):
        found = self._s3.objects.get(url)
        return found and ObjectInfo(Entry(url, found.size, found.etag, ""))

    @request
    def tags(self, url):
        return {}

    @request
    def read(self, url, etag, offset, size):
        return self._s3.read(url, etag).content.encode()

    @request
    def copy(self, source, etag, target, expect, properties):
        self._authorize(target)
        content, size, *_ = self._s3.read(source, etag)
        return self._s3.write(target, Object(content, size, self._s3.new_etag(content)), expect)

    @request
    def open_upload(self, url, properties):
        self._authorize(url)
        upload = Upload(url, self.world.rng.randbytes(6).hex())
        self._s3.uploads[upload.id] = OpenUpload(url, self._s3.sweeps > self._sweeps)
        return upload

    @request
    def copy_part(self, upload, part, source, etag):
        parts, content = self._s3.parts_of(upload), self._s3.read(source, etag).content
        earlier = parts.get(part.number)
        parts[part.number] = self._s3.new_etag(f"{content} {part}"), content, part
        if earlier and earlier != parts[part.number]:  # under KMS, the ETag that the head holds may be stale
            self._s3.promises.upload_spoilt(upload.url, upload.id)
        return WrittenPart(part.number, parts[part.number][0])

    @request
    def complete_upload(self, upload, listed, size, expect, properties):
        held = self._s3.parts_of(upload)
        if any(part.number not in held or held[part.number][0] != part.etag for part in listed):
            raise refusal(Fault.UPLOAD_GONE)
        contents, end = set(), 0
        for _, content, part in (held[each.number] for each in listed):
            contents.add(content if part.offset == end else "misplaced bytes")
            end += part.size
        etag = f"{md5(bytes.fromhex(''.join(part.etag for part in listed)))}-{len(listed)}"
        written = self._s3.write(upload.url, Object(" and ".join(sorted(contents)), end, etag), expect)
        del self._s3.uploads[upload.id]
        return written

    def _authorize(self, url):
        if url in self._s3.denied:
            raise refusal(Fault.DENIED)
