"""The workers that listen at the broker."""

import asyncio
import contextlib

from outhaul.serve.web.kept import Kept
from outhaul.settings.fields import Settings

KEPT_S = 2


def listening_workers(settings: Settings) -> Kept[list[str]] | None:
    """Their names. None without a broker."""
    if not (url := settings.broker):
        return None
    return Kept(lambda: asyncio.run(_names(url, settings.queue)), KEPT_S)


async def _names(url: str, queue: str) -> list[str]:
    from outhaul_workers.distributed import broker, leases
    from outhaul_workers.distributed.link import BrokerLink

    async with contextlib.aclosing(BrokerLink(url)) as link:
        try:
            await link.open()
            present = await leases.present(link.client, queue)
        except broker.AWAY as error:
            raise broker.unreachable(link.address.shown, error) from None
    return sorted(name.removeprefix(broker.own_queue(queue, "")) for name in present)
