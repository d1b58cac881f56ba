"""Large values in a folder, and in a real S3 server."""

import contextlib
import hashlib
import time

import pytest

from clockout import ActivityFailed, BlobStoreUnavailable, Client, InvalidInput
from clockout._core.limits import MAX_STALL
from tests.support.proxy import Proxy
from tests.support.servers import wait_until
from tests.values import app
from tests.values.app import noise
from tests.values.support import APP, MB, wait_until_no_values

pytestmark = pytest.mark.slow


class Folder:
    def __init__(self, path):
        self._path, self.url, self.env = path, path.as_uri(), {}

    def names(self):
        return [*self._path.iterdir()]

    def kill(self):
        self._path.rename(self._path.with_name("away"))

    def start(self):
        self._path.with_name("away").rename(self._path)

    def lose_all(self):
        for path in self.names():
            path.unlink()


@pytest.fixture(params=["folder", "s3"])
def blobs(request, tmp_path, fleet):
    made = Folder(tmp_path / "a folder") if request.param == "folder" else request.getfixturevalue("minio")
    fleet.env |= {**made.env, "CLOCKOUT_BLOB_URL": made.url}
    return made


@pytest.fixture
def client(fleet, blobs):
    with Client(fleet.url, blob_url=blobs.url) as made:
        yield made


def sha(data):
    return hashlib.sha256(data).hexdigest()


def test_they_pass_outside_redis_and_go_with_what_refers_to_them(server, fleet, client, blobs):
    fleet.worker(app=APP)
    task = client.enqueue(app.digest, noise(70 * MB))
    assert task.result(100) == sha(noise(70 * MB))
    run = client.start(app.relay, 9 * MB)
    assert run.result(60) == sha(noise(9 * MB))
    assert server.raw.info("memory")["used_memory_peak"] < 8 * MB
    wait_until(lambda: len(blobs.names()) == 9 + 2)
    task.delete()
    wait_until(lambda: len(blobs.names()) == 2)
    run.delete()
    assert not blobs.names()
    wait_until_no_values(server)


def test_one_that_no_task_came_to_refer_to_is_removed(server, fleet, client, blobs):
    first = client.start(app.mirror.options(id="taken"), 1)
    with pytest.raises(Exception, match="still open"):
        client.start(app.mirror.options(id="taken"), "x" * MB)
    assert len(blobs.names()) == 1
    fleet.worker(app=APP)
    wait_until_no_values(server, "new_value")
    assert (blobs.names(), first.result(60)) == ([], 1)


def test_while_the_store_is_down_work_waits_and_spends_no_retry(fleet, client, blobs):
    reading, run = client.enqueue(app.digest, noise(MB)), client.start(app.mirror, "x" * MB)
    blobs.kill()
    with pytest.raises(BlobStoreUnavailable, match="cannot be used"):
        Client(fleet.url, blob_url=blobs.url, timeout=0.5).enqueue(app.digest, noise(MB))
    worker = fleet.worker("--concurrency", "2", app=APP)
    writing = client.enqueue(app.make, MB)
    worker.says("waits to store its result")
    wait_until(lambda: all("cannot be used" in fleet.note(it.id) for it in (reading, run)))
    assert client.enqueue(app.echo, "small").result(60) == "small"
    assert client.enqueue(app.speak, ["a"]).result(60) == 1
    blobs.start()
    assert (reading.result(60), writing.result(60), run.result(60)) == (sha(noise(MB)), noise(MB), "x" * MB)
    assert sorted(fleet.events()) == ["digest in attempt 1", "echo", "make"]


def test_a_stop_hands_back_a_task_whose_result_cannot_be_stored(fleet, client, blobs):
    client.enqueue(app.echo.options(delay=3600), "x" * MB)
    blobs.kill()
    worker = fleet.worker(app=APP)
    task = client.enqueue(app.make, MB)
    worker.says("waits to store its result")
    assert "cannot be used" in fleet.starter("doctor", status=1).stdout
    (report,) = client.shutdown(1, timeout=0.2).workers
    assert (report.tasks_finished, report.tasks_handed_back) == (0, 1)
    assert (task.status(), task.describe().attempt) == ("queued", 1)


def test_a_worker_with_no_store_or_another_leaves_the_work(fleet, client, blobs, tmp_path):
    task = client.enqueue(app.digest, noise(MB))
    fleet.worker(app=APP, env={"CLOCKOUT_BLOB_URL": ""})
    fleet.worker(app=APP, env={"CLOCKOUT_BLOB_URL": (tmp_path / "other").as_uri()})
    wait_until(lambda: "the same CLOCKOUT_BLOB_URL" in fleet.note(task.id) and client.lists()[0].parked)
    fleet.worker(app=APP)
    assert task.result(60) == sha(noise(MB))


def test_one_that_is_missing_fails_its_task(fleet, client, blobs):
    task = client.enqueue(app.digest, noise(MB))
    blobs.lose_all()
    fleet.worker(app=APP)
    with pytest.raises(ActivityFailed, match=f"is missing from {blobs.url[:5]}"):
        task.result(60)


def test_the_limit_is_a_gigabyte(fleet, tmp_path):
    with pytest.raises(InvalidInput, match="over the limit of 1 GB"):
        Client(fleet.url, blob_url=tmp_path.as_uri()).enqueue(app.digest, bytes(1025 * MB))


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("/a/folder", "takes file:///PATH"),
        ("file://relative/path", "takes file:///PATH"),
        ("ftp://host/path", "takes file:///PATH"),
        ("s3://", "takes file:///PATH"),
        ("s3://user:hunter2@bucket/path", "takes no credentials"),
        ("gs://bucket/path", "needs the package gcsfs. Install Clockout with its extra `gcs`"),
    ],
)
def test_a_bad_url_is_refused_at_once(fleet, url, said):
    with pytest.raises(InvalidInput, match=said):
        Client(fleet.url, blob_url=url)
    log = fleet.launch(app=APP, env={"CLOCKOUT_BLOB_URL": url}).exits(2).log
    assert (said in log, "hunter2" in log, "Traceback" in log) == (True, False, False)


def test_a_slow_store_is_not_taken_for_workflow_code_that_blocks(fleet, minio):
    slow = Proxy(int(minio.env["AWS_ENDPOINT_URL"].rpartition(":")[2]))
    slow.loses = lambda request: time.sleep(MAX_STALL + 0.5) if request.startswith(b"PUT") else None
    through = {"AWS_ENDPOINT_URL": slow.url.replace("redis", "http").removesuffix("/0")}
    worker = fleet.worker(app=APP, env=minio.env | through | {"CLOCKOUT_BLOB_URL": minio.url})
    with contextlib.closing(slow):
        assert Client(fleet.url, blob_url=minio.url).start(app.long_winded, MB).result(60) == "x" * MB
    assert "blocked" not in worker.log
