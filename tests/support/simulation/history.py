"""One run, from its plan to the moment when nothing more can happen."""

from unittest import mock

from outhaul_core.jobs import Transfer
from outhaul_core.request import WriteOptions
from outhaul_core.storage.store import ABSENT, ANYTHING
from outhaul_publisher.scheduling.batching import BatchRule
from outhaul_publisher.scheduling.coordinator import Coordinator, Rules
from outhaul_publisher.scheduling.multipart import LEAST_PART, PartRule
from outhaul_workers.execution import evidence
from tests.support.simulation.head import Head
from tests.support.simulation.ledger import Ledger
from tests.support.simulation.promises import Promises
from tests.support.simulation.s3 import S3
from tests.support.simulation.workers import Fleet
from tests.support.simulation.world import World

OPTIONS = [
    WriteOptions(mode=mode, overwrite=overwrite)
    for mode in ("copy", "move")
    for overwrite in ("standard", "deep", "true")
]


class History:
    def __init__(self, seed, coordinator_type=Coordinator, tell=None):
        self.world = world = World(seed, tell)
        self.coordinator_type = coordinator_type
        self.options = world.rng.choice(OPTIONS)
        self.rules = Rules(
            BatchRule(size=world.rng.choice([None, None, 1, 2, 3])),
            PartRule(threshold=LEAST_PART),
            stall_timeout_s=90,
            max_rate=world.rng.choice([None, None, None, 1000]),
        )
        self.promises = Promises(world, self.rules.max_rate)
        self.s3 = S3(world, self.promises)
        self.deadly = set()  # the transfers that kill any worker
        self.ledger = Ledger(self._plan())
        self.fleet = Fleet(self)
        self.head = Head(self)

    def run(self):
        """Raises `Broken` at the first promise that is not kept. Returns a tally of what happened."""
        with mock.patch.object(evidence, "AT_ONCE", 1):  # there is no event loop to run more
            self.world.run()
        self.promises.ended(self.s3, self.ledger, self.options.mode == "move")
        return self.world.tally

    def resume(self):
        self.head = Head(self)

    def meddle(self):
        """What others may do to the buckets at any moment."""
        world, s3, transfers = self.world, self.s3, self.ledger.transfers.values()
        if world.suffers("source replaced"):
            chosen = world.rng.choice([*transfers])
            s3.put(chosen.source, f"remade at {world.now_s}", chosen.size)
            self.promises.may_fail |= {each.id for each in transfers if each.source == chosen.source}
        if world.suffers("later run writes"):
            chosen = world.rng.choice([*transfers])
            s3.put(chosen.target, f"published at {world.now_s}", chosen.size, is_later=True)
            self.promises.may_fail.add(chosen.id)
        if s3.uploads and world.suffers("upload aborted"):
            upload_id = world.rng.choice([*s3.uploads])
            self.promises.upload_spoilt(s3.uploads.pop(upload_id).url, upload_id)

    def _plan(self):
        rng, s3 = self.world.rng, self.s3
        deadly_share, denied_share = rng.choice([(0, 0)] * 8 + [(0.3, 0), (0, 0.3)])
        for number in range(1, rng.randint(2, 8)):
            if number == 1 or rng.random() < 0.8:  # else one source has several targets
                url = f"s3://work/{number}"
                s3.put(url, url, rng.randint(LEAST_PART + 1, 4 * LEAST_PART) if rng.random() < 0.3 else 100)
            source, target = s3.objects[url], f"s3://results/{number}"
            if rng.random() < 0.3:
                s3.put(target, rng.choice([source.content, "an earlier result"]), source.size)
            there = s3.objects.get(target)
            expect, examine = there.etag if there else ABSENT, False
            if self.options.overwrite == "true":
                expect = ANYTHING
            elif there and rng.random() < 0.8:  # else it is written again for its options
                examine = there.etag == source.etag or self.options.overwrite == "deep"
            if rng.random() < deadly_share:
                self.deadly.add(number)
                self.promises.may_be_blamed.add(number)
            if rng.random() < denied_share:
                s3.denied.add(target)
                self.promises.may_fail.add(number)
            transfer = Transfer(number, url, target, source.size, source.etag, expect, int(examine), 0)
            self.promises.planned(transfer, source, there)
            yield transfer
