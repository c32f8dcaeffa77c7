"""Signature Version 4 for S3, written straight into the head of a request."""

import hashlib
import hmac
import time

from outhaul_core.storage.s3.wire import Keys

EMPTY_SHA256 = hashlib.sha256().hexdigest()


class Signer:
    """Signs for one region with one set of keys. What holds for a whole second is worked out once."""

    def __init__(self, keys: Keys, region: str) -> None:
        self.keys = keys
        self._region = region
        self._second = -1
        self._day = ""

    def head(
        self, method: str, host: str, path: str, query: str, headers: dict[str, str], sha256: str, now: float
    ) -> str:
        """The request line and the headers, all signed, up to but without the blank line."""
        if int(now) != self._second:
            self._move_to(int(now))
        signed = {"host": host, **headers, "x-amz-content-sha256": sha256, **self._own_headers}
        names = sorted(signed)
        sent = canonical = "".join([f"{name}:{signed[name]}\n" for name in names])
        if " " in sent or "\t" in sent or not sent.isascii():
            canonical = "".join([f"{name}:{' '.join(signed[name].split())}\n" for name in names])
        listed = ";".join(names)
        digest = hashlib.sha256(f"{method}\n{path}\n{query}\n{canonical}\n{listed}\n{sha256}".encode())
        signature = self._begun.copy()
        signature.update(digest.hexdigest().encode())
        lines = sent.replace("\n", "\r\n")
        return (
            f"{method} {path}{'?' if query else ''}{query} HTTP/1.1\r\n{lines}"
            f"{self._authorization}{listed}, Signature={signature.hexdigest()}\r\n"
        )

    def _move_to(self, second: int) -> None:
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(second))
        scope = f"{stamp[:8]}/{self._region}/s3/aws4_request"
        if stamp[:8] != self._day:
            self._day, self._key = stamp[:8], f"AWS4{self.keys.secret_key}".encode()
            for step in scope.split("/"):
                self._key = hmac.digest(self._key, step.encode(), "sha256")
        self._second = second
        self._begun = hmac.new(self._key, f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n".encode(), "sha256")
        self._authorization = (
            f"authorization: AWS4-HMAC-SHA256 Credential={self.keys.access_key}/{scope}, SignedHeaders="
        )
        self._own_headers = {"x-amz-date": stamp}
        if self.keys.token:
            self._own_headers["x-amz-security-token"] = self.keys.token
