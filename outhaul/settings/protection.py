"""The encryption and ACL that a run's own files get, as its targets do."""

from typing import Self

from pydantic import BaseModel, ConfigDict

from outhaul.settings.fields import Settings
from outhaul_core import urls
from outhaul_core.request import Encryption, HeaderText
from outhaul_core.storage.store import Properties


class Protection(BaseModel):
    """A bucket may demand these of every write."""

    model_config = ConfigDict(defer_build=True)

    sse: Encryption | None = None
    sse_kms_key_id: HeaderText | None = None
    acl: HeaderText | None = None

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(sse=settings.sse, sse_kms_key_id=settings.sse_kms_key_id, acl=settings.acl)

    def properties(self, url: str, content_type: str, **metadata: str) -> Properties:
        asked = self.model_dump() if urls.scheme(url) == "s3" else {}
        return Properties({"content-type": content_type}, metadata, **asked)
