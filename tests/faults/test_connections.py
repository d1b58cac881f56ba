import asyncio
import collections
import math
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from rq import Callback, Queue
from rq.job import Dependency

from clockout import Activity, AsyncClient, Client, RedisUnavailable, Refused
from clockout._core.threads import Waker
from clockout._fleet import hooks, membership, outboxes
from clockout._fleet.autoscale import waking
from clockout._fleet.schedules import plans
from clockout._incidents import action_records
from clockout._outbox import delivering
from clockout._redis import url
from clockout._redis.store import Store
from clockout._redis.wake_ups import Listener
from clockout._runs import signals
from clockout._runs.decider import decisions, staging_items, trials
from clockout._tasks import listing, merged, parked
from clockout._tasks.flow import placement
from clockout._vault import large as large_values
from clockout._vault import names as secret_names
from clockout._vault import removing
from tests.entities import app as entities
from tests.rq_jobs import jobs
from tests.rq_jobs.scenarios import ended, observed
from tests.support import app, stored
from tests.support.servers import free_port, make_certificate, wait_until

pytestmark = pytest.mark.slow

DURABLE = ("--appendonly", "yes", "--appendfsync", "always")


def test_an_order_given_while_a_worker_is_disconnected_is_honoured_on_reconnect(fleet, client, proxy):
    worker = fleet.worker("--url", proxy.url)
    proxy.cut(refuse=True)
    starter = fleet.background("shutdown", "--count", 1).says("retiring w1")
    worker.says("still trying")
    proxy.cut(refuse=False)
    assert "drained" in starter.exits().log
    worker.exits()


def test_silent_connections_are_replaced_within_the_lease(fleet, client, proxy):
    worker = fleet.worker("--url", proxy.url, "--lease", 4, "--processes", 2)
    held = client.enqueue(app.hold, "a")
    client.start(app.total, [1]).result(20)
    fleet.worker("--decider-only", "--decider-list=other")  # It would recover the task.
    proxy.silence()
    fleet.open("a")
    assert (held.result(30), client.start(app.total, [1]).result(30)) == ("w1", 2)
    assert (fleet.events("begin"), "joined again" in worker.log) == (["begin a"], False)


def test_a_slow_connection_only_slows(fleet, client, proxy):
    proxy.delay = 0.05
    fleet.worker("--url", proxy.url, "--concurrency", 4)
    assert Client(proxy.url).start(app.total, [1, 2, 3]).result(60) == 9
    assert client.shutdown(count=1).ok


def test_every_kind_of_call_survives_the_loss_of_its_reply(fleet, server, proxy):
    names = stored.scripts()
    texts = {
        fleet.store.assembled(it): name for name, script in names.items() for it in (script, script.even_when_full)
    }
    digests = {assembled.digest.encode(): name for assembled, name in texts.items()}
    sent = collections.Counter()

    def loses(request):
        request = request.partition(b"*2\r\n$4\r\nINFO\r\n")[0]  # A look at the replicas rides on some tries.
        name = next((name for digest, name in digests.items() if digest in request[:100]), None)
        name = name or ("RQ's commit" if b"MULTI" in request and b"co_claim" in request else None)
        sent[key := (name, request if name != "RQ's commit" else None)] += 1
        # Every script loses its first reply, and the repeat gets through. A heartbeat is the same every time.
        return name if (sent[key] % 2 if name == "RQ's commit" else sent[key] == 1) else None

    for assembled in texts:
        server.raw.script_load(assembled.text)
    proxy.loses = loses
    source = """
        from tests.entities.app import approve, cart, reserve
        from tests.support.app import app, mark
        from tests.values.app import speak

        app.activity(approve.__wrapped__), app.activity(reserve.__wrapped__), app.workflow(cart.__wrapped__)
        app.activity(speak.__wrapped__)
        app.schedule(mark, cron="@yearly", args=["tick"])
    """
    worker = fleet.worker(
        "--url", proxy.url, "--rq-jobs", "--host", "h", "--host-hook", "echo x >> off", app=fleet.write("mine", source)
    )
    client = Client(proxy.url)

    assert [
        it.result(30) for it in client.enqueue_many(app.mark.options(keep_result=20), [{"key": "a"}, {"key": "b"}])
    ] == ["a", "b"]
    assert client.enqueue(app.flaky, "c", 2).result(30)[0] == 3
    assert client.start(app.total, [1, 2]).result(30) == 5
    run = client.start(app.collect, 1, rounds=2)
    for payload in "xy":
        run.signal("item", payload)
    assert run.result(30) == ["x", "y"]
    for task in (client.enqueue(app.fails_until, "fixed"), client.enqueue(app.die, "exit")):
        wait_until(lambda task=task: task.status() == "failed")
    (task := client.enqueue(app.mark.options(id="hastened", delay=600), "d")).cancel()
    task.retry()
    assert client.enqueue(app.mark.options(id="hastened"), "d").result(30) == "d"
    (deleted := client.start(app.collect, 1)).terminate("unwanted")
    deleted.delete()
    large = client.enqueue(app.echo, "x" * 10**6)
    assert large.result(30) == "x" * 10**6
    large.delete()
    assert [it.value for it in client.enqueue("speak", [1, 2]).stream()] == [1, 2]
    for item in ("lamp", "desk"):
        cart = client.start(entities.cart.options(id="cart", signal=("drop_in", item)))
    assert (cart.is_new, cart.update("add", "rug"), cart.reset("start").updates) == (False, 3, 1)
    wait_until(lambda: cart.query("contents") == ["lamp", "desk", "rug"])
    assert (cart.describe().status, len(cart.history(earlier=1, limit=1))) == ("running", 1)
    cart.terminate()
    approval = client.enqueue(entities.approve, "f")
    client.complete(fleet.sees("token f")["token"], True)
    assert approval.result(30) is True
    stopped = client.enqueue(app.polite, "e")
    fleet.sees("begin e")
    assert "in polite" in stopped.stack()
    server.raw.publish("rq:pubsub:w1", f'{{"command": "stop-job", "job_id": "{stopped.id}"}}')
    wait_until(lambda: stopped.status() == "cancelled")
    queue = Queue(connection=server.raw)
    parent = queue.create_job(jobs.fail, on_failure=Callback(jobs.on_failure))
    parent.save()
    dependent = queue.enqueue(jobs.add, 1, depends_on=Dependency([parent], allow_failure=True))
    ended(queue.enqueue_job(parent), dependent)
    for arguments in (
        ["quiet", "--count", 1],
        ["resume", "--count", 1],
        ["schedules", "pause", "mark"],
        ["schedules", "trigger", "mark"],
    ):
        fleet.starter(*arguments, "--url", proxy.url)
    fleet.sees("ran tick")
    client.put_schedule("made", app.mark, cron="0 0 1 1 * 0 2090", args=["never"])
    client.delete_schedule("made")
    client.pause_list("held")
    client.enqueue_many(app.add.options(task_list="held", priority=1), [{"a": 1}] * 2)
    assert [it.queued for it in client.lists() if it.name == "held"] == [len(client.tasks(task_list="held"))] == [2]
    assert len(client.tasks(task_list="held", match={"a": 1})) == 2
    held = client._service.control.task_list("held")
    assert held.saved_purge(held.plan_purge().save()).run() == client.delete_tasks(task_list="held") == 2
    assert [it.action for it in client.log(limit=3)] == ["delete", "purge", "pause list"]
    client.resume_list("held", lift_retry_after=True)
    scaler = fleet.background("autoscale", "--min=2", "--max=2", "--wait=1", "--scale=true", "--url", proxy.url)
    wait_until(lambda: "_fleet/autoscale/lua/stand_in.lua" in proxy.lost)
    scaler.says("grow to 2").term().exits()
    assert len(client.autoscale_history()) == 1
    assert [it.outcome for it in client.restart(count=1).workers] == ["restarted"]
    sleeper = client.start(app.nap, 600)
    client.enqueue(Activity.named("add").options(delay=600), 1)
    fleet.launch("--check", "--url", proxy.url, app="mine").exits().says("1 open run and 1 task")
    report = client.shutdown(count=1)
    worker.exits()
    # These are for rare moments of a deploy.
    store = Store(proxy.url)
    decisions.free_neighbours(store, incarnation="gone", poller="decider1", run_id=sleeper.id)
    assert not parked.has_taker(store, task_list="default", requirement="activity add")
    assert not signals.has_decider(store, run_id=sleeper.id, requirement="workflow nap")
    decisions.hasten(store)
    first, second = (action_records.Try(store, "an action", "digest") for _ in range(2))
    assert first.begin(lambda: None) is None
    first.end(b"its outcome")
    assert second.begin(lambda: None) == b"its outcome"
    assert [waking._claim(store, work="a run", pool=it, lease=600_000) for it in ("cpu", "gpu")] == [True, False]
    assert listing.which_are_open(store, ids=["missing"]) == [False]
    assert (signals.backlog_counts(store, sleeper.id), trials.decidable_by(store, deciders=[], ids=[])) == ({}, [])
    assert trials.ask(store, incarnation="gone", nonce="n", ids="a b") is None
    assert trials.take(store, incarnation="gone", verdict=trials.Verdict("n", "b")) is None
    assert trials.ask(store, incarnation="gone", nonce="n", ids="a b").failed == "b"
    plans._move_tick(store, name="mark", stored="1", tick="1")
    placement.put_in_force(store, incarnation="gone")
    membership.unseal(store)
    large_values._discard(store, id="gone")
    assert removing._take_unwanted(store, blob_store="none", removed=["gone 1"]) == []
    assert secret_names._share_secret(store, wrapped=[secret_names.Wrapped("key", "secret")]) is None
    hooks._announce(store, types=[hooks.HookedType("activity", "gone", "on_end gone")])
    merged.note_merged(store, id="gone", twin=(twin := client.enqueue(Activity.named("add").options(delay=600), 1).id))
    assert merged.standing_for(store, "gone") == twin
    staging_items._stage_items(store, stage="gone", offset=0, items=[staging_items.StagedItem("0", b"{}", None)])
    staging_items._discard_items(store, stage="gone")
    relay = outboxes.check_in(store, outbox="o", relay="r", lease=60_000, takes_over=False, deleted=[], report=None)
    delivering._leave_receipt(store, row="gone")
    assert (relay.leads, delivering._deliver(store, read_at=relay.now, rows=[], tasks=[])) == (True, 0)
    assert not [name for name in server.key_names() if ":value:" in name]

    assert ([it.outcome for it in report.workers], (fleet.folder / "off").read_text()) == (["drained"], "x\n")
    assert collections.Counter(fleet.events()) == {
        "ran a": 1,
        "ran b": 1,
        "try c": 3,
        "begin exit": 3,
        "ran d": 1,
        "begin e": 1,
        "cleanup e": 1,
        "ran tick": 1,
        "reserve rug": 2,
        "token f": 1,
    }
    assert (observed(queue), len(parent.results()), len(dependent.results())) == (
        ["fail", "failure ValueError", "add 1"],
        1,
        1,
    )
    # The state machines repeat the first two, and the tests of a full Redis the last. Migrations have their own test.
    never_lost = {name for name in names if name not in proxy.lost and not name.startswith("_migrations/")}
    assert never_lost == {
        "_fleet/shutdown/lua/give_up.lua",
        "_runs/decider/lua/stage_signals.lua",
        "_rq/lua/commit.lua",
    }
    assert "RQ's commit" in proxy.lost


@pytest.mark.redis(*DURABLE)
def test_when_redis_restarts_in_mid_drain_the_result_is_stored_before_the_hooks(fleet, client, server):
    worker = fleet.worker("--lease", 1, "--exit-hook", "touch hooked; until [ -e gate-hook ]; do sleep 0.01; done")
    handle = client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    worker.term().says("stopping")
    server.kill()
    fleet.open("a")
    fleet.sees("end a")
    worker.says("still trying")
    assert not (fleet.folder / "hooked").exists()
    server.start()
    wait_until((fleet.folder / "hooked").exists)
    assert handle.result(0) == "w1"
    fleet.open("hook")
    worker.exits()


@pytest.mark.parametrize("busy", [True, False])
def test_when_redis_stays_down_the_exit_is_bounded_and_runs_no_host_hook(fleet, client, server, busy):
    worker = fleet.worker(
        "--reconnect-timeout", 0.5, "--host", "h", "--exit-hook", "touch exited", "--host-hook", "touch off"
    )
    if busy:
        client.enqueue(app.hold, "a")
        fleet.sees("begin a")
        client.shutdown(count=1, wait=False)
        worker.says("stopping (shutdown)")
    server.kill()
    fleet.open("a")
    (worker if busy else worker.term()).exits(3)
    assert [(fleet.folder / name).exists() for name in ("exited", "off")] == [True, False]


def test_after_an_outage_nobody_is_declared_dead(fleet, client, server):
    slow = fleet.worker("--lease", 3)
    handle = client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    quick = fleet.worker("--lease", 3)
    lease_ends = server.raw.zrange("rq:clockout:leases", -1, -1, withscores=True)[0][1] / 1000
    server.process.send_signal(signal.SIGSTOP)
    slow.signal(signal.SIGSTOP, tree=True)
    wait_until(lambda: time.time() > lease_ends + 1)
    server.process.send_signal(signal.SIGCONT)
    quick.says("Redis is back")
    slow.signal(signal.SIGCONT, tree=True)
    fleet.open("a")
    assert (handle.result(20), fleet.events("begin")) == ("w1", ["begin a"])


def test_a_redis_that_lost_its_data_gets_its_workers_back(fleet, client, server):
    worker = fleet.worker()
    server.kill()
    server.start()
    worker.says("joined again")
    assert client.enqueue("add", 1).result(20) == 1


def refuse_scripts(server):
    server.raw.execute_command("ACL", "SETUSER", "app", "-@scripting")


def refuse_hashes(server):
    server.raw.execute_command("ACL", "SETUSER", "app", "-@hash")


def refuse_connections(server):
    server.raw.config_set("maxclients", 1)
    server.raw.execute_command("CLIENT", "KILL", "USER", "app")


@pytest.mark.parametrize("refuse", [refuse_scripts, refuse_hashes, refuse_connections])
def test_a_store_that_retries_for_ever_waits_out_a_refusal_of_all_work(server, monkeypatch, caplog, refuse):
    monkeypatch.setattr("clockout._redis.store._REFUSAL_TRIED_FOR", 0)
    monkeypatch.setattr("clockout._redis.connections._PASSING", ())  # So it knows none of the words.
    server.raw.execute_command("ACL", "SETUSER", "app", "on", ">pw", "~*", "+@all")
    store = Store(server.url.replace("://", "://app:pw@"), retry_for=math.inf)
    server.raw.hset("rq:a", "b", "c")
    store.clock()
    refuse(server)
    call = ThreadPoolExecutor(1).submit(store.snapshot, ("HGET", "rq:a", "b"))
    wait_until(lambda: "still trying" in caplog.text or call.done())
    server.raw.config_set("maxclients", 100)
    server.raw.execute_command("ACL", "SETUSER", "app", "+@all")
    assert (call.result(20), server.key_names()) == ([b"c"], ["rq:a"])


def test_a_refusal_of_one_call_is_tried_again_and_then_raised(server, monkeypatch):
    monkeypatch.setattr("clockout._redis.store._REFUSAL_TRIED_FOR", 0.1)
    server.raw.set("rq:a", "")
    with pytest.raises(Refused, match="WRONGTYPE"):
        Store(server.url, retry_for=math.inf).call("HGET", "rq:a", "b")
    assert server.raw.info("commandstats")["cmdstat_hget"]["calls"] > 1


def test_a_client_without_a_permission_is_refused_at_its_first_try(server):
    server.raw.execute_command("ACL", "SETUSER", "app", "on", ">pw", "~*", "+@all", "-@scripting")
    with pytest.raises(Refused, match="evalsha"):
        Client(server.url.replace("://", "://app:pw@")).enqueue(app.add, 1)
    assert [it["count"] for it in server.raw.acl_log() if it["object"].startswith("eval")] == [1]


def test_a_cluster_node_with_no_room_for_a_connection_is_an_outage_for_a_client(start_redis):
    server = start_redis("--cluster-enabled", "yes", "--cluster-port", free_port())
    server.raw.config_set("maxclients", 1)
    server.raw.execute_command("ACL", "SETUSER", "app", "on", ">pw", "~*", "+@all")
    with pytest.raises(RedisUnavailable, match="max number of clients"):
        Client(server.url.replace("://", "://app:pw@")).workers()


def test_a_listener_that_is_refused_says_so_once_and_then_pauses(server):
    server.raw.set("rq:bell", "not a list")
    listener, waker = Listener(Store(server.url).redis, ["rq:bell"]), Waker()
    assert (listener.wait(waker.fd), listener.wait(waker.fd, 0)) == ("", None)
    server.raw.delete("rq:bell"), server.raw.rpush("rq:bell", "")
    assert listener.wait(waker.fd, 20) == "rq:bell"
    listener.close(), waker.close()


@pytest.mark.parametrize("size", [1, 100_000])
def test_a_connection_that_went_stale_leaves_a_client_time_for_a_new_one(proxy, size):
    client = Client(proxy.url, timeout=2)
    client.enqueue(app.hold, "a")
    proxy.silence()
    assert client.enqueue(app.hold, "a" * size).is_new


def test_a_connection_that_went_stale_leaves_an_awaited_call_time_for_a_new_one(proxy):
    async def main():
        client = AsyncClient(proxy.url, timeout=2)
        for _ in range(2):
            await client.enqueue(app.add, 1)
        proxy.silence()
        return await client.enqueue(app.add, 1)

    assert asyncio.run(main()).is_new


@pytest.mark.parametrize("awaited", [False, True])
def test_a_wait_does_not_take_a_stale_connection_for_a_quiet_one(fleet, proxy, monkeypatch, awaited):
    monkeypatch.setattr("clockout._redis.connections._FOR_A_SIGN_OF_LIFE", 0.2)
    fleet.worker("--no-decider")
    handle = Client(proxy.url, timeout=600).enqueue(app.add, 1)  # Only the sign of life can end a silence in time.
    wait = (lambda: asyncio.run(handle._result_async(20))) if awaited else (lambda: handle.result(20))
    wait()
    proxy.silence()
    assert wait() == 1


def test_a_connection_that_has_long_been_idle_is_not_used(proxy, monkeypatch):
    client = Client(proxy.url, timeout=600)
    client.enqueue(app.add, 1)
    monkeypatch.setattr("clockout._redis.connections._LONGEST_IDLE", 0)
    proxy.silence()
    assert client.enqueue(app.add, 1).is_new


def whole_story(fleet):
    worker = fleet.worker("--rq-jobs")
    assert fleet.client.start(app.total, [1, 2]).result(20) == 5
    assert fleet.client.enqueue(app.flaky, "a", 1).result(20)[0] == 2
    for command in ("workers", "lists", "runs", "tasks", "schedules", "doctor"):
        assert "hunter2" not in fleet.starter(command).stdout
    fleet.starter("shutdown", "--count", 1)
    assert not any(word in worker.exits().log for word in ("hunter2", "refused", "ERROR", "not allowed"))


def test_over_tls(start_redis, make_fleet, tmp_path):
    (key, certificate), port = make_certificate(tmp_path), free_port()
    start_redis("--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no")
    whole_story(make_fleet(f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={certificate}"))


@pytest.mark.parametrize("form", ["rediss://h", "rediss+cluster://h,i", "rediss+sentinel://h/main"])
@pytest.mark.parametrize(
    ("query", "checks"), [("", True), ("?ssl_check_hostname=false", False), ("?ssl_cert_reqs=none", False)]
)
def test_the_check_of_a_hosts_name_is_not_left_to_the_default_of_redis_py(form, query, checks):
    pools = [pool := url.open_pool(form + query, 1)]
    pools += [it.connection_pool for it in pool.sentinel_manager.sentinels] if "sentinel" in form else []
    assert {it.connection_kwargs["ssl_check_hostname"] for it in pools} == {checks}


def test_a_certificate_for_another_host_is_refused_unless_the_url_allows_it(start_redis, tmp_path):
    (key, certificate), port = make_certificate(tmp_path, "DNS:other.invalid"), free_port()
    start_redis("--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no")
    address = f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={certificate}"
    with pytest.raises(RedisUnavailable, match="mismatch"):
        Client(address).workers()
    for allowance in ("ssl_check_hostname=false", "ssl_cert_reqs=none"):
        assert Client(f"{address}&{allowance}").workers() == []


def test_over_a_unix_socket(start_redis, make_fleet, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "r"
    start_redis("--unixsocket", path)
    whole_story(make_fleet(f"unix://{path}?db=3"))


def documented_acl():
    manual = (Path(__file__).parents[2] / "docs/redis.md").read_text()
    (rule,) = [line for line in manual.splitlines() if line.startswith("ACL SETUSER")]
    return rule.replace("PASSWORD", "hunter2")


def test_with_the_documented_acl(server, make_fleet):
    server.raw.execute_command(*documented_acl().split())
    fleet = make_fleet(f"redis://clockout:hunter2@127.0.0.1:{server.port}/0")
    for forbidden in (("KEYS", "*"), ("CONFIG", "GET", "save")):
        with pytest.raises(Refused):
            fleet.store.call(*forbidden)
    whole_story(fleet)
    assert {entry["object"] for entry in server.raw.acl_log()} <= {"keys", "config|get", "client|setinfo"}


def test_a_later_format_is_refused(fleet, server):
    server.raw.set("rq:clockout:format", 3)
    assert "format 3" in fleet.launch().exits(1).log
