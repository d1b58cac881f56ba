"""A fleet whose hash slot moves to another node, to the end or only part of the way."""

import asyncio
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from clockout import AsyncClient, Client, RedisUnavailable
from tests.support import app, servers
from tests.support.cluster import SLOT
from tests.support.fleet import ROOT
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow


def test_a_migration_longer_than_the_lease_is_waited_out_and_kills_nobody(cluster, make_fleet):
    fleet = make_fleet(cluster.url)
    workers = fleet.workers(2, "--lease", 2)
    held = [fleet.client.enqueue(app.hold, key) for key in "ab"]
    queued = fleet.client.enqueue_many(app.mark, [{"key": str(number)} for number in range(100)])
    fleet.sees("begin a"), fleet.sees("begin b")
    pool = ThreadPoolExecutor(1)
    with cluster.migrating() as (source, _):
        began = time.monotonic()
        before = set(source.key_names())
        fleet.open("a")
        late = pool.submit(lambda: Client(cluster.url).enqueue(app.add, 1, 2))
        for worker in workers:
            worker.says("hash slot is migrating")
        wait_until(lambda: time.monotonic() > began + 3)
        assert not late.done()
        assert set(source.key_names()) <= before
    fleet.open("b")
    assert late.result(20).result(20) == 3
    assert sorted(handle.result(20) for handle in held) == ["w1", "w2"]
    assert [handle.result(20) for handle in queued] == [str(number) for number in range(100)]
    assert (len(fleet.events("begin")), len(fleet.events("ran"))) == (2, 100)
    assert not any(word in worker.log for worker in workers for word in ("taken for dead", "died", "ERROR"))


def finish_migration(source, target, login="", status=0):
    """With the program that the docs give for it."""
    program = ROOT / "deploy/redis/finish_migration.py"
    urls = [f"redis://{login}127.0.0.1:{node.port}" for node in (source, target)]
    done = subprocess.run([sys.executable, program, str(SLOT), *urls], capture_output=True, text=True, timeout=60)
    assert done.returncode == status, done.stderr
    return done


def test_an_interrupted_migration_is_finished_as_the_docs_say(cluster, make_fleet):
    fleet = make_fleet(cluster.url)
    worker = fleet.worker()
    held = fleet.client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    queued = fleet.client.enqueue_many(app.mark, [{"key": str(number)} for number in range(300)])
    source, target = cluster.begin_migrating(0.5)
    fleet.open("a")
    worker.says("hash slot is migrating")
    for node in (source, target):
        node.raw.execute_command("ACL", "SETUSER", "admin", "on", ">hunter2", "~*", "+@all")
    finish_migration(source, target, "admin:hunter2@")
    assert [handle.result(30) for handle in (held, *queued)] == ["w1", *map(str, range(300))]
    assert (len(fleet.events("begin")), len(fleet.events("ran")), cluster.primary()) == (1, 300, target)


def test_a_busy_fleet_waits_while_redis_cli_fixes_an_interrupted_migration(cluster, make_fleet):
    """It opens the slot first and gathers the keys afterwards, which the ballast makes slow."""
    cluster.primary().raw.mset({f"{{rq}}:ballast:{number}": "" for number in range(50_000)})
    fleet = make_fleet(cluster.url)
    workers = fleet.workers(2)
    held = [fleet.client.enqueue(app.hold, key) for key in "ab"]
    fleet.sees("begin a"), fleet.sees("begin b")
    queued = fleet.client.enqueue_many(app.mark, [{"key": str(number)} for number in range(100)])
    source, _ = cluster.begin_migrating(0.45)
    fleet.open("a", "b")
    for worker in workers:
        worker.says("hash slot is migrating")
    cli = Path(servers.PROGRAM).with_name(Path(servers.PROGRAM).name.replace("server", "cli"))
    command = [cli, "--cluster", "fix", f"127.0.0.1:{source.port}", "--cluster-pipeline", "2"]
    subprocess.run(command, check=True, timeout=60)
    assert sorted(handle.result(30) for handle in held) == ["w1", "w2"]
    assert [handle.result(30) for handle in queued] == [str(number) for number in range(100)]
    assert (len(fleet.events("begin")), len(fleet.events("ran"))) == (2, 100)


def test_a_slot_that_is_opened_without_its_keys_is_not_used(cluster, make_fleet):
    """The child calls nothing during the migration, and so has only its supervisor's word for it."""
    fleet = make_fleet(cluster.url)
    worker = fleet.worker("--no-decider")
    client, awaited = Client(cluster.url, timeout=2), AsyncClient(cluster.url, timeout=2)
    enqueues = (lambda: client.enqueue(app.add, 1, 2), lambda: asyncio.run(awaited.enqueue(app.add, 1, 2)))
    for enqueue in enqueues:
        enqueue()
    held = fleet.client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    wait_until(lambda: cluster.primary().raw.hget(f"{{rq}}:clockout:task-data:{held.id}", "details"))

    def are_turned_away():
        for enqueue in enqueues:
            with pytest.raises(RedisUnavailable):
                enqueue()

    source, target = cluster.begin_migrating(1)
    worker.says("hash slot is migrating")
    are_turned_away()
    source.cluster("SETSLOT", SLOT, "STABLE")
    fleet.open("a")
    worker.says(f"127.0.0.1:{target.port} has keys of it, but does not serve it")
    are_turned_away()
    assert source.key_names() == []
    finish_migration(source, target)
    assert (held.result(30), len(fleet.events("begin"))) == ("w1", 1)


def test_a_new_process_does_not_take_half_of_a_fleet_for_the_whole(cluster, make_fleet):
    fleet = make_fleet(cluster.url)
    fleet.client.enqueue_many(app.mark, [{"key": str(number)} for number in range(20)])
    source, target = cluster.begin_migrating(0.5)
    source.cluster("SETSLOT", SLOT, "STABLE")
    said = f"127.0.0.1:{target.port} has keys of it, but does not serve it"
    doctor, worker = fleet.background("doctor").says(said), fleet.launch().says(said)
    assert fleet.events("ran") == []
    finish_migration(source, target)
    worker.says("ready on")
    wait_until(lambda: len(fleet.events("ran")) == 20 and not doctor.running)


def test_a_primary_that_a_fleet_does_not_use_cannot_keep_it_from_starting(start_cluster, make_fleet):
    cluster = start_cluster("--cluster-node-timeout", 60_000)  # So that the others do not call it failed.
    fleet = make_fleet(cluster.primary().url)
    next(node for node in cluster.primaries() if node is not cluster.primary()).process.send_signal(signal.SIGSTOP)
    fleet.worker()
    assert fleet.client.enqueue(app.add, 1, 2).result(20) == 3


def test_the_program_in_the_docs_names_a_key_that_is_on_both_nodes_and_moves_nothing(cluster):
    cluster.primary().raw.set("{rq}:twice", "old")
    source, target = cluster.begin_migrating(1)
    source.cluster("SETSLOT", SLOT, "STABLE")
    source.raw.mset({"{rq}:twice": "new", "{rq}:once": ""})
    assert "{rq}:twice" in finish_migration(source, target, status=1).stderr
    assert (source.key_names(), target.key_names()) == (["{rq}:once", "{rq}:twice"], ["{rq}:twice"])


def test_the_program_in_the_docs_refuses_its_urls_in_the_wrong_order(cluster):
    cluster.primary().raw.set("{rq}:moved", "")
    source, target = cluster.begin_migrating(1)
    assert "the first URL is not the primary" in finish_migration(target, source, status=1).stderr
    assert (cluster.primary(), target.key_names()) == (source, ["{rq}:moved"])


@pytest.mark.parametrize("moved", [0.5, 1])
def test_a_failover_in_mid_migration_does_not_set_the_fleet_to_work_on_half_of_its_keys(cluster, make_fleet, moved):
    """Redis 7.0 does not tell a replica that its primary's slot is migrating, nor the importer who has the slot now."""
    fleet = make_fleet(cluster.url)
    worker = fleet.worker("--no-decider")
    held = fleet.client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    source, target = cluster.begin_migrating(moved)
    worker.says("hash slot is migrating")
    replica = cluster.replica()
    replica.cluster("FAILOVER")
    wait_until(lambda: source.raw.role()[0] == b"slave" and replica.raw.role()[0] == b"master")
    for node, role in ((replica, "master"), (source, "slave")):
        wait_until(lambda known=rf"{node.id} \S+ {role}": re.search(known, target.cluster("NODES").decode()))
    fleet.open("a")
    worker.says("hash slot is migrating", 2)
    finish_migration(replica, target)
    assert (held.result(30), len(fleet.events("begin"))) == ("w1", 1)


def test_a_user_who_may_not_ask_where_the_keys_are_goes_on_after_a_migration(cluster, make_fleet):
    for node in cluster.nodes:
        node.raw.execute_command("ACL", "SETUSER", "narrow", "on", ">hunter2", "~*", "&*", "+@all", "-cluster|shards")
    fleet = make_fleet(cluster.url.replace("://", "://narrow:hunter2@"))
    worker = fleet.worker()
    with cluster.migrating():
        worker.says("hash slot is migrating")
    assert fleet.client.enqueue(app.add, 1, 2).result(20) == 3
