"""A model of `Hedger`. The real steps say what may be hedged, and the loser lands at any later time."""

import contextlib

from outhaul_core.errors import StoreError
from outhaul_workers.execution.context import HandedBack

LATEST_S = 300  # long after most runs have ended


class Hedges:
    def __init__(self, world, s3):
        self._world, self._s3 = world, s3

    async def run(self, url, hedge, first, again):
        if (hedge.kind == "part" and self._s3.is_under_kms) or not self._world.suffers("request hedged"):
            return await first
        race = self._world.rng.choice([self._held_on_its_way, self._reply_is_held, self._hedge_loses])
        return await race(hedge, first, again)

    async def _held_on_its_way(self, hedge, first, again):
        try:
            result = await _second(hedge, again)
        except (StoreError, HandedBack):
            return await first
        except GeneratorExit:  # its worker was killed
            first.close()
            raise
        self._land_later(first)
        return result

    async def _reply_is_held(self, hedge, first, again):
        try:
            result, error = await first, None
        except StoreError as raised:
            result, error = None, raised
        with contextlib.suppress(StoreError, HandedBack):
            return await _second(hedge, again)
        if error:
            raise error
        return result

    async def _hedge_loses(self, hedge, first, again):
        result, loser = await first, again()
        with contextlib.suppress(HandedBack):
            loser.send(None)  # it has left the worker
            self._land_later(loser)
        return result

    def _land_later(self, loser):
        def land():
            self._world.count("loser landed")
            with self._s3.promises.from_a_loser(), contextlib.suppress(StopIteration, StoreError):
                while True:
                    loser.send(None)

        self._world.after(LATEST_S * self._world.rng.random() ** 4, land)


async def _second(hedge, again):
    try:
        return await again()
    except StoreError as error:
        if not hedge.recognise:
            raise
        return await hedge.recognise(error)
