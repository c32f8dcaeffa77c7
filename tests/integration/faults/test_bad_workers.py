"""A worker that cannot do its work costs only itself."""

import os
import socket

import pytest
import uvloop

import outhaul
from outhaul.demo.servers import ACCESS_KEY, HOST, run_redis
from outhaul.run.start import open_stores, placement_of
from outhaul.settings.load import load_settings
from outhaul_core.jobs import AttemptId, Job, Terms, Transfer
from outhaul_core.request import WriteOptions
from outhaul_core.storage.local.versions import etag_of
from outhaul_core.storage.store import ABSENT, Connection
from outhaul_workers.execution.runner import Runner, WorkerConfig
from tests.support.cluster import Workers, wait_until

LARGE = bytes(5 * 2**20 + 1)
FILES = {f"s{number % 3}/{number}": b"x" * number for number in range(40)} | {"large": LARGE}
SAID_OF = {
    "wrong secret": "SignatureDoesNotMatch|wrong keys",
    "no keys": "NoCredentials",
    "narrow": "may not touch",
    "other store": "planned against one, but this worker uses another",
    "cut off": "ConnectionError",
}


class Pool:
    """Real workers of every bad kind, and a healthy one that can be told to leave."""

    def __init__(self, minio, redis, folder, dead_endpoint):
        self.minio, self.redis, self.workers = minio, redis, Workers(folder, redis.url, None)
        self.work = minio.bucket()
        for key, body in FILES.items():
            minio.client.put_object(Bucket=self.work, Key=f"run/{key}", Body=body)
        env = minio.env | {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "OUTHAUL_STORE_NAME": "one"}
        faults = {
            "healthy": {"OUTHAUL_ALLOW": f"s3://{self.work}/run/,s3://{self.work}/out/"},
            "wrong secret": {"AWS_SECRET_ACCESS_KEY": "not-the-secret"},
            "no keys": {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""},
            "narrow": {"OUTHAUL_ALLOW": f"s3://{self.work}/other/"},
            "other store": {"OUTHAUL_STORE_NAME": "another"},
            "cut off": {"AWS_ENDPOINT_URL": dead_endpoint},
        }
        self.kinds = {kind: self.workers.add(env=env | own, wait=False) for kind, own in faults.items()}

    def publish(self, source, target, **options):
        urls = (f"s3://{self.work}/{each}" for each in (source, target))
        return outhaul.publish(*urls, broker=self.redis.url, store_name="one", **options)

    def dismiss(self, *kinds):
        """As if they had died a while ago."""
        for kind in kinds:
            self.kinds[kind].process.kill()
            self.kinds[kind].process.wait()
            self.redis.client.zrem("outhaul:workers:default", f"default@{self.name(kind)}")

    def note_names(self):
        present = self.redis.client.zrange("outhaul:workers:default", 0, -1)
        names = [each.decode().removeprefix("default@") for each in present]
        self.names = {int(name.split(":")[1]): name for name in names}

    def name(self, kind):
        return self.names[self.kinds[kind].process.pid]

    def read(self, prefix):
        client = self.minio.client
        keys = [each["Key"] for each in client.list_objects_v2(Bucket=self.work, Prefix=prefix)["Contents"]]
        return {
            key.removeprefix(prefix): client.get_object(Bucket=self.work, Key=key)["Body"].read()
            for key in keys
        }


@pytest.fixture
def pool(minio, programs, point_at, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("outhaul_publisher.scheduling.coordinator.CUT_OFF_AFTER_S", 0.1)
    with run_redis(programs("redis-server")) as redis, socket.socket() as deaf:
        deaf.bind((HOST, 0))
        pool = Pool(point_at(minio), redis, tmp_path, f"http://{HOST}:{deaf.getsockname()[1]}")
        try:
            wait_until(pool.workers.ready)
            pool.note_names()
            yield pool
        finally:
            pool.workers.teardown()


def test_bad_workers_are_named_and_a_file_fails_only_when_none_can_copy_it(pool):
    result = pool.publish("run/", "out/", batch_size=1, multipart_threshold="5MiB")

    assert (result.state, pool.read("out/")) == ("succeeded", FILES)
    assert len(result.warnings) == len(SAID_OF)
    for kind, said in SAID_OF.items():
        [warning] = [each for each in result.warnings if f"worker {pool.name(kind)} is set aside" in each]
        assert any(words in warning for words in said.split("|"))
    assert pool.redis.client.keys() == [b"outhaul:workers:default"]

    pool.minio.client.put_object(Bucket=pool.work, Key="more/a", Body=b"")
    folders = [f"s3://{pool.work}/{each}" for each in ("run/s0/", "more/")]
    mixed = outhaul.publish(
        folders, f"s3://{pool.work}/out/again/", broker=pool.redis.url, store_name="one", fail_on_error=False
    )
    [failed] = [row for row in mixed.receipt() if row.status == "failed"]
    assert mixed.copied == 14 and f"may not touch s3://{pool.work}/more/a" in failed.error

    pool.dismiss("healthy", "cut off")
    with pytest.raises(outhaul.UnreachableError, match="every file fails for one cause") as caught:
        pool.publish("run/", "out/never/")
    assert "set aside" not in str(caught.value)


def outcomes_on(config, terms=None, **fields):
    async def run():
        runner = Runner(config, {})
        job = Job(
            terms=Terms(run="run", store=config.identities[0], **terms or {}),
            attempt=AttemptId(1, 1),
            kind="copy",
            options={0: WriteOptions()},
            **fields,
        )
        try:
            return [each async for report in runner.run(runner.accept(job)) for each in report.outcomes]
        finally:
            await runner.close()

    return uvloop.run(run())


@pytest.mark.parametrize("is_mounted", [True, False])
def test_a_worker_writes_to_a_shared_path_only_if_it_sees_the_heads_folder(tmp_path, is_mounted, warnings):
    (shared := tmp_path / "shared").mkdir()
    (source := tmp_path / "a").write_text("a")
    transfer = Transfer(1, str(source), f"{shared}/out/s1/a", 1, etag_of(source.stat()), ABSENT, 0, 0)
    settings = load_settings({"broker": f"redis://{HOST}:1/0", "shared_path": str(shared)})
    folders = placement_of(settings, "run", open_stores(settings), int).shared_folders([transfer])
    if not is_mounted:
        shared.rename(tmp_path / "the head's")
        shared.mkdir()

    [outcome] = outcomes_on(WorkerConfig(allow=(str(tmp_path),)), transfers=[transfer], folders=folders)

    if is_mounted:
        assert outcome.status == "copied" and (shared / "out/s1/a").read_text() == "a"
    else:
        assert f"does not see the head's {shared};" in outcome.note and not os.listdir(shared)


@pytest.mark.parametrize("store_name", [None, "one"])
def test_a_worker_with_no_source_profile_says_that_it_needs_one(store_name):
    here, there = f"http://{HOST}:1", f"http://{HOST}:2"
    config = WorkerConfig(Connection(here), store_name=store_name)
    with pytest.raises(outhaul.RequestError, match="this worker has neither; start it with --source-profile"):
        outcomes_on(config, {"source_store": here})
    with pytest.raises(outhaul.RequestError, match=f"reads from {there}, but this worker from {here}"):
        outcomes_on(config, {"source_store": there})
