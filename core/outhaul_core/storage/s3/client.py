"""Making a call: once, unless S3 shows that its region, its clock or its keys were wrong."""

import time
from collections.abc import Callable
from typing import TypeVar

from outhaul_core.errors import Fault
from outhaul_core.storage.s3 import documents, errors
from outhaul_core.storage.s3.config import is_region
from outhaul_core.storage.s3.credentials import Credentials
from outhaul_core.storage.s3.headers import parse_date
from outhaul_core.storage.s3.wire import ON_BUCKET, Call, Keys, NoReply, Reply, Transport

# S3 tolerates 15 minutes. A bare 403 with this much skew is worth a second try.
SUSPECT_SKEW_S = 10 * 60

Result = TypeVar("Result")


class Client:
    def __init__(self, transport: Transport, credentials: Credentials, region: str) -> None:
        self.transport = transport
        self.clock_offset_s = 0.0  # the store's clock minus ours
        self.on_amazon: set[str] = set()  # the buckets whose server has said that it is Amazon S3
        self._credentials = credentials
        self._default_region = region
        self._regions: dict[str, str] = {}

    async def call(self, call: Call, read: Callable[[Reply], Result]) -> Result:
        """What `read` makes of a good reply. Anything else is a `StoreError`."""
        repaired: tuple[str, ...] = ()
        try:
            if not call.key and call.operation not in ON_BUCKET:
                # With no key, S3 would take a PUT or a DELETE as meant for the bucket itself.
                raise NoReply("EmptyKey", "the URL names a bucket and no object", Fault.PERMANENT)
            while True:
                keys = self._credentials.at_hand() or await self._credentials.replace(None)
                region, offset_s = self._regions.get(call.bucket, self._default_region), self.clock_offset_s
                reply = await self.transport.send(call, region, keys, offset_s)
                if call.operation in ON_BUCKET and reply.header(b"server") == "AmazonS3":
                    self.on_amazon.add(call.bucket)
                # An object's own bytes may look like an error document.
                if 200 <= reply.status < 300 and (
                    call.operation == "GetObject" or not documents.is_error(reply.body)
                ):
                    return read(reply)
                refusal = errors.read_error(call, reply)
                if "region" not in repaired and self._repair_region(call, refusal, region):
                    repaired += ("region",)
                elif "clock" not in repaired and self._repair_clock(reply, refusal, offset_s):
                    repaired += ("clock",)
                elif "keys" not in repaired and await self._repair_keys(refusal, keys):
                    repaired += ("keys",)
                else:
                    raise errors.refused(call, refusal, keys)
        except NoReply as error:
            raise errors.unanswered(call, error) from None

    async def close(self) -> None:
        self._credentials.close()
        await self.transport.close()

    def _repair_region(self, call: Call, refusal: errors.ErrorReply, used: str) -> bool:
        # The name becomes part of a host's, so it is checked; a redirect's Location is never followed.
        if not refusal.region or refusal.region == used or not is_region(refusal.region):
            return False
        self._regions[call.bucket] = refusal.region
        return refusal.status in (301, 302, 307, 400)

    def _repair_clock(self, reply: Reply, refusal: errors.ErrorReply, used_offset_s: float) -> bool:
        if (
            refusal.status != 403
            or not (date := parse_date(reply.header(b"date")))
            or not 2000 < date.year < 3000
        ):
            return False
        offset_s = date.timestamp() - time.time()
        is_suspect = refusal.is_bare and abs(offset_s - used_offset_s) > SUSPECT_SKEW_S
        if refusal.code != "RequestTimeTooSkewed" and not is_suspect:
            return False
        self.clock_offset_s = offset_s
        return True

    async def _repair_keys(self, refusal: errors.ErrorReply, used: Keys) -> bool:
        # To a HEAD, an expired token is only a bare 400.
        is_suspect = refusal.is_bare and refusal.status == 400 and used.token is not None
        if refusal.code not in errors.EXPIRED and not is_suspect:
            return False
        try:
            await self._credentials.replace(used)
        except NoReply:
            if is_suspect:
                return False
            raise
        return True
