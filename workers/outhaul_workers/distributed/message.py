"""A job as a Celery message, in version 2 of its protocol, as it lies on a queue in Redis.

Celery would write the same, but takes longer to import than a head takes to plan 20,000 files, and encodes
each job twice over.
"""

import base64
import secrets

from pydantic_core import to_json

from outhaul_core.jobs import MESSAGE_VERSION
from outhaul_workers.distributed import broker, leases


def message(queue: str, head: str, attempt: str, job: str, offered_s: int) -> bytes:
    name = f"{head}/{attempt}"
    envelope = {
        "headers": {"lang": "py", "task": broker.TASK, "id": name, leases.OFFERED_AT: offered_s},
        "content-type": "application/json",
        "content-encoding": "utf-8",
        "properties": {
            "correlation_id": name,
            "delivery_tag": secrets.token_hex(16),
            "delivery_info": {"exchange": "", "routing_key": queue},
            "body_encoding": "base64",
        },
    }
    body = to_json([[MESSAGE_VERSION, head, attempt, job], {}, {}])
    # Base64 needs no escapes, so the encoder is spared a pass over it.
    return b'%b, "body": "%b"}' % (to_json(envelope)[:-1], base64.b64encode(body))
