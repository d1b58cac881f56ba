"""A fleet with `CLOCKOUT_KEYS`."""

import asyncio
import base64
import contextlib
import json

import pytest
import zstandard
from fastapi.testclient import TestClient
from pydantic import SecretStr

from clockout import (
    ActivityFailed,
    AsyncClient,
    Client,
    InvalidInput,
    MissingKey,
    Refused,
    Terminated,
    WorkflowFailed,
    console,
)
from clockout._values.sealing import new_key
from tests.support.servers import wait_until
from tests.values import app
from tests.values.app import text
from tests.values.support import APP, MB

pytestmark = pytest.mark.slow

OLD, NEW = new_key(), new_key()
WORD = "Rumpelstiltskin"
SCHEDULED = f"""
from {APP} import app, echo, mirror, serve
word = "Rumpel" + "stiltskin"
app.schedule(serve, name="task", every=3600, kwargs={{"tenant": word}})
app.schedule(mirror.options(signal=("go", word)), name="run", every=3600, kwargs={{"value": word}})
"""


@pytest.fixture
def keyless(fleet):
    return fleet.client


@pytest.fixture
def client(fleet):
    fleet.env["CLOCKOUT_KEYS"] = OLD
    with Client(fleet.url, keys=OLD) as made:
        yield made


def leaks(data):
    """The word as it is, or in base64 at any offset."""
    forms = [WORD.encode(), *(base64.b64encode(b"x" * shift + WORD.encode())[4:-4] for shift in range(3))]
    return [data[max(at - 150, 0) : at + 50] for form in forms if (at := data.find(form)) >= 0]


def use_everything(fleet, client):
    worker = fleet.worker("--concurrency", "3", app=fleet.write("scheduled", SCHEDULED))
    large = text(100_000) + WORD
    for value in (WORD, large):
        assert client.enqueue(app.echo, value).result(60) == value
        assert client.start(app.through_child, value).result(60) == value
        run = client.start(app.keeper.options(id=f"keeper-{len(value)}", signal=("keep", value)), value)
        assert (run.update("swap", value), run.query("echo", value)) == (value, value)
        client.start(app.forward, run.id, value).result(60)
        with pytest.raises(Refused, match=WORD):
            run.update("refused", WORD)
        run.signal("end", "continue")
        wait_until(lambda run=run: run.history(limit=1)[0]["continued"])
        run.terminate(WORD)
        with pytest.raises(Terminated, match=WORD):
            run.result()
        run.reset("start")
        assert run.query("kept") == value

    (run := client.start(app.forward, "keeper-15", [100] * 30_000)).result(60)
    assert run.reset("start", dry_run=True).runs_again == {"signal keep to keeper-15": 1}
    failing, run = client.enqueue(app.complain, WORD), client.start(app.doomed, WORD)
    with pytest.raises(ActivityFailed, match=f"{WORD}, after {{'at': '{WORD}'}}") as failure:
        failing.result(60)
    assert (failure.value.details, [it.value for it in failing.stream()]) == ({"about": WORD}, [WORD] * 2)
    assert all(WORD in it.error["traceback"] for it in failing.describe().attempts)
    with pytest.raises(WorkflowFailed, match=WORD):
        run.result(60)
    worker.says(f"of doomed failed: ActivityFailed: {WORD}")
    run.reset("last-failure")
    stuck = client.start(app.buggy, WORD)
    wait_until(lambda: WORD in (client._service.inspect.read(stuck.id).note or ""))
    stuck.cancel()

    first, second = (client.enqueue(app.serve, WORD, gate="open") for _ in range(2))
    fleet.sees("serve")
    wait_until(lambda: f"tenant={WORD}" in (second.describe().waits_for or ""))
    assert "wait_at" in first.stack()
    fleet.open("open")
    twins = [client.enqueue(app.refresh.options(delay=3600), WORD) for _ in range(2)]
    assert [it.is_new for it in twins] == [True, False]
    assert client.start(app.refresher, WORD).result(60) == WORD

    ends = (lambda token: client.complete(token, WORD), lambda token: client.fail(token, WORD))
    for number, end in enumerate(ends, 1):
        task = client.enqueue(app.leave_open)
        client.heartbeat(token := fleet.sees("token", number)["token"], WORD)
        end(token)
        assert task.describe().progress == WORD

    assert [it.id for it in client.tasks(failed=True, match={"words": WORD}, error=WORD)] == [failing.id]
    assert client.retry_tasks(match={"words": WORD}) == 1
    fleet.starter("enqueue", "echo", "--file", "-", "--wait", input=json.dumps([{"value": WORD}]).encode())
    for name in ("task", "run"):
        id = fleet.json("schedules", "trigger", name)["id"]
        assert fleet.json("result", id, "--wait")["result"] == WORD
    worker.term().exits()


@pytest.mark.redis("--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-percentage", "0")
@pytest.mark.parametrize("place", ["redis", "folder"])
def test_nothing_reaches_redis_or_the_blob_store_in_plain_text(server, fleet, tmp_path, place):
    server.raw.config_set("slowlog-log-slower-than", 0, "slowlog-max-len", 10**6)
    blob_url = (tmp_path / "blobs").as_uri() if place == "folder" else None
    fleet.env |= {"CLOCKOUT_KEYS": OLD, "CLOCKOUT_BLOB_URL": blob_url or ""}
    use_everything(fleet, Client(fleet.url, keys=OLD, blob_url=blob_url))
    files = [*server.folder.rglob("*.aof"), *(tmp_path / "blobs").glob("*")]
    stored = b"".join(path.read_bytes() for path in files)
    assert b"through_child" in stored
    assert not leaks(stored)
    assert zstandard.FRAME_HEADER not in stored, "a piece that is only compressed"
    assert not leaks(b"".join(it["command"] for it in server.raw.slowlog_get(10**6)))


@pytest.mark.redis("--appendonly", "yes", "--appendfsync", "always")
def test_that_search_finds_plain_text_where_there_is_no_key(server, fleet):
    use_everything(fleet, fleet.client)
    assert leaks(b"".join(path.read_bytes() for path in server.folder.rglob("*.aof")))


def test_the_keys_of_limits_and_unique_calls_cannot_be_worked_out_from_a_guess(start_redis):
    def names(keys):
        client = Client((server := start_redis()).url, keys=keys)
        client.enqueue(app.serve, WORD), client.enqueue(app.refresh, WORD)
        return {name for name in server.key_names() if ":lane:" in name or ":unique:" in name}

    plain, ours, theirs = names(None), names(OLD), names(NEW)
    assert len(plain | ours | theirs) == 6


def test_a_process_with_no_key_is_refused_and_stores_nothing(server, fleet, client, keyless):
    run, task = client.start(app.keeper), client.enqueue(app.leave_open)
    fleet.worker(app=APP)
    token, theirs = fleet.sees("token")["token"], keyless.run(run.id)
    for attempt in (
        lambda: keyless.enqueue(app.echo, WORD),
        lambda: keyless.enqueue(app.echo.options(delay=1), WORD),
        lambda: keyless.enqueue(app.echo, WORD * MB),
        lambda: keyless.start(app.mirror, WORD),
        lambda: asyncio.run(AsyncClient(fleet.url).enqueue(app.echo, WORD)),
        lambda: theirs.signal("keep", WORD),
        lambda: theirs.update("swap", WORD),
        lambda: theirs.query("echo", WORD),
        lambda: theirs.terminate(WORD),
        lambda: keyless.complete(token, WORD),
        lambda: keyless.fail(token, WORD),
        lambda: keyless.heartbeat(token, WORD),
    ):
        with pytest.raises(Refused, match="is sealed, and this process has no key"):
            attempt()
    assert "is sealed" in fleet.launch(app=APP, env={"CLOCKOUT_KEYS": ""}).exits(1).log
    assert (task.status(), run.query("kept")) == ("running", None)
    assert not any(leaks(server.raw.dump(key) or b"") for key in server.key_names())


def test_a_stray_client_with_a_key_does_not_shut_a_fleet_out_and_a_worker_with_one_does(fleet, keyless):
    plain = fleet.worker(app=APP)
    sealed = Client(fleet.url, keys=OLD).enqueue(app.echo, WORD)
    wait_until(lambda: "has no key" in fleet.note(sealed.id))
    held = keyless.enqueue(app.make, 1, gate="open")
    fleet.sees("make")
    keyed = fleet.worker(app=APP, env={"CLOCKOUT_KEYS": OLD})
    plain.says("is sealed").exits(1)
    fleet.open("open")
    assert (sealed.result(60), Client(fleet.url, keys=OLD).task(held.id).result(60)) == (WORD, app.noise(1))
    assert "Shut them down first" in fleet.starter("keys", "unseal", "--yes", status=1).stderr
    keyed.term().exits()
    fleet.starter("keys", "unseal", "--yes")
    assert keyless.enqueue(app.echo, 1).is_new


def test_keys_rotate_with_work_in_flight(fleet, client):
    old = fleet.worker("--concurrency", "2", app=APP)
    run = client.start(app.keeper, text(MB))
    assert run.update("swap", "first") == text(MB)
    holding, twin = client.enqueue(app.serve, WORD, gate="open"), client.enqueue(app.refresh.options(delay=3600), WORD)
    fleet.sees("serve")

    both = Client(fleet.url, keys=f"{NEW},{OLD}")
    task, blocked = both.enqueue(app.echo, "new"), both.enqueue(app.serve, WORD)
    with pytest.raises(Refused, match="no worker can read it"):
        both.run(run.id).update("swap", "too early")
    both.run(run.id).signal("keep", "second")
    wait_until(lambda: all("is sealed with the key" in fleet.note(it.id) for it in (task, run)))
    fleet.worker(app=APP, env={"CLOCKOUT_KEYS": f"{NEW},{OLD}"})
    assert (task.result(60), task.describe().attempt, both.run(run.id).query("kept")) == ("new", 1, "second")
    assert "limit 1" in blocked.describe().waits_for, "a limit's key is the same under both"
    assert Client(fleet.url, keys=NEW).enqueue(app.refresh.options(delay=3600), WORD).id == twin.id
    fleet.open("open")
    assert (holding.result(60), blocked.result(60)) == (WORD, WORD)
    old.term().exits()
    with pytest.raises(MissingKey, match="Add it to that process"):
        client.task(task.id).result()


def test_an_admin_box_with_no_key_counts_steers_and_retires(fleet, client, keyless):
    workers, admin = fleet.workers(3, app=fleet.write("scheduled", SCHEDULED)), {"env": {"CLOCKOUT_KEYS": ""}}
    failed, run = client.enqueue(app.complain, WORD), client.start(app.keeper, WORD)
    with contextlib.suppress(ActivityFailed):
        failed.result(60)
    commands = [("lists",), ("workers",), ("tasks", "--failed"), ("runs",), ("stats",), ("doctor",), ("log",)]
    commands += [("show", failed.id), ("show", run.id), ("history", run.id, "--events"), ("history", run.id, "--json")]
    for command in commands:
        assert WORD not in (shown := fleet.starter(*command, **admin).stdout)
        assert "$sealed" not in shown
    assert "(sealed)" in fleet.starter("show", failed.id, **admin).stdout
    assert WORD in fleet.starter("show", failed.id).stdout
    assert WORD in fleet.starter("history", run.id, "--json").stdout
    assert [(it.error, it.count) for it in keyless.group_tasks()] == [("ActivityFailed", 1)]
    assert client.group_tasks()[0].line.startswith("app.py:")
    for search in ({"match": {"words": WORD}}, {"error": WORD}):
        with pytest.raises(MissingKey):
            keyless.tasks(failed=True, **search)
    for name in ("task", "run"):
        assert fleet.json("result", fleet.json("schedules", "trigger", name, **admin)["id"], "--wait")["result"] == WORD
    keyless.run(run.id).terminate()
    keyless.run(run.id).delete()
    assert keyless.restart(1).ok
    assert len(fleet.json("shutdown", "--count", "2", **admin)["workers"]) == 2
    wait_until(lambda: sum(it.running for it in workers) == 1)
    fleet.background("autoscale", "--max", "1", "--wait", "1s", "--down-after", "1s", "--scale", "true", **admin)
    wait_until(lambda: not any(it.running for it in workers), 60)


@pytest.mark.parametrize("has_key", [True, False])
def test_the_console_shows_values_if_it_has_the_key(fleet, client, monkeypatch, has_key):
    fleet.worker(app=APP)
    task, run = client.enqueue(app.echo, WORD), client.start(app.through_child, WORD)
    task.result(60), run.result(60)
    monkeypatch.setenv("CLOCKOUT_KEYS", OLD if has_key else "")
    with TestClient(console.app(fleet.url, authorise=lambda _: "ann", hosts=["testserver"])) as browser:
        for path in (f"/tasks/{task.id}", f"/runs/{run.id}", f"/api/runs/{run.id}/history"):
            page = browser.get(path)
            assert (page.status_code, WORD in page.text, "$sealed" in page.text) == (200, has_key, False)


def test_a_secret_is_taken_only_when_sealed_and_is_never_shown(fleet, client, keyless):
    login = app.Login(user="ann", password=SecretStr(WORD))
    with pytest.raises(InvalidInput, match="CLOCKOUT_KEYS"):
        keyless.enqueue(app.log_in, login)
    worker = fleet.worker("--verbose", app=APP)
    task, run = client.enqueue(app.log_in, login), client.start(app.with_login, login)
    by_name = client.enqueue("log_in", {"user": "ann", "password": WORD})
    assert [it.result(60) for it in (task, run, by_name)] == [len(WORD)] * 3
    back = client.enqueue(app.echo, SecretStr(WORD))
    assert back.result(60).get_secret_value() == WORD
    shown = [fleet.starter("show", it.id, "--json").stdout for it in (task, run, by_name, back)]
    shown += [fleet.starter("history", run.id, flag).stdout for flag in ("--json", "--events")]
    shown += [fleet.starter("result", back.id).stdout, repr(run.history()), repr(task.describe()), worker.log]
    assert not leaks("".join(shown).encode())
    assert "**********" in shown[0]


def test_a_sealed_value_that_has_been_changed_is_an_error(server, fleet, client):
    task = client.enqueue(app.echo, WORD)
    record = server.raw.get(key := f"rq:clockout:task:{task.id}")
    server.raw.set(key, record[:-12] + (b"A" if record[-12:-11] != b"A" else b"B") + record[-11:])
    fleet.worker(app=APP)
    with pytest.raises(ActivityFailed, match="has been damaged"):
        task.result(60)


def test_a_value_that_looks_sealed_is_only_text(fleet, keyless):
    fleet.worker(app=APP)
    token = f"$sealed:{'0' * 24}:AAAA$"
    for value in (token, {"$clockout": token}, {"$clockout": "$large:a:1:1:1::$"}, {"$clockout": {"digest": "a"}}):
        assert keyless.start(app.through_child, value).result(60) == value
    with pytest.raises(WorkflowFailed):
        keyless.start(app.doomed, token).result(60)


def test_new_keys_and_bad_ones(fleet):
    key = fleet.starter("keys", "new").stdout.strip()
    assert len(base64.b64decode(key)) == 32
    assert key != fleet.json("keys", "new")["key"]
    for bad in (key[:-5], f"{key},", "not base64!", base64.b64encode(b"short").decode()):
        with pytest.raises(InvalidInput, match="starter keys new") as refusal:
            Client(fleet.url, keys=bad)
        assert key[:20] not in str(refusal.value)
    assert "key 1 of CLOCKOUT_KEYS" in fleet.launch(app=APP, env={"CLOCKOUT_KEYS": "abc"}).exits(2).log
