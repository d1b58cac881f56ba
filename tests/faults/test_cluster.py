"""Redis Cluster: three primaries and their replicas. tests/chaos has a failover and a resharding under load."""

import asyncio
import signal

import httpx
import pytest
from redis.crc import key_slot

from clockout import AsyncClient, Client, InvalidInput, RedisUnavailable, Refused
from clockout._redis.cluster import with_hash_tag
from tests.faults.test_connections import documented_acl
from tests.support import app
from tests.support.cluster import Node
from tests.support.servers import free_port, make_certificate, wait_until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("prefix", ["rq", "{a}", "app:{a}:b", "{}a", "}a", "a{", "a}{"])
def test_every_key_of_a_prefix_has_one_slot(prefix):
    tagged = with_hash_tag(prefix)
    assert {key_slot(f"{tagged}:{key}".encode()) for key in ("a", "job:{b}", "}")} == {key_slot(tagged.encode())}
    assert with_hash_tag(tagged) == tagged


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("redis+cluster://", "is not a Redis URL"),
        ("redis+cluster://:hunter2@127.0.0.1:1,127.0.0.1:x", "is not a Redis URL"),
        ("redis+cluster://:hunter2@127.0.0.1:1/3", "a cluster has only one"),
    ],
)
def test_a_wrong_url_is_explained(url, said):
    with pytest.raises(InvalidInput, match=said) as error:
        Client(url)
    assert "hunter2" not in str(error.value)


def test_the_main_job_over_tls_and_with_the_documented_acl(start_cluster, make_fleet, tmp_path):
    key, certificate = make_certificate(tmp_path)
    tls = ("--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", certificate)
    tls += ("--tls-auth-clients", "no", "--tls-cluster", "yes", "--tls-replication", "yes")

    def with_tls(folder):
        node = Node(folder, *tls, "--tls-port", port := free_port())
        node.tls_port = port
        return node

    cluster = start_cluster(make=with_tls)
    for node in cluster.nodes:
        node.raw.execute_command(*documented_acl().replace("~rq:*", "~{rq}:*").replace("&rq:*", "&{rq}:*").split())
    seeds = f"127.0.0.1:{free_port()},127.0.0.1:{cluster.nodes[4].tls_port}"
    fleet = make_fleet(f"rediss+cluster://clockout:hunter2@{seeds}?ssl_ca_certs={certificate}")
    workers = fleet.workers(3)
    assert fleet.client.start(app.total, [1, 2]).result(20) == 5
    held = [fleet.client.enqueue(app.hold, key) for key in "abc"]
    for key in "abc":
        fleet.sees(f"begin {key}")
    request = fleet.background("shutdown", "--count", "2").says("finishing 1 task", 2)
    fleet.open(*"abc")
    request.exits()
    wait_until(lambda: sum(worker.running for worker in workers) == 1)
    assert sorted(handle.result(20) for handle in held) == ["w1", "w2", "w3"]
    fleet.starter("restart", "--all")
    for command in ("workers", "lists", "runs", "tasks", "schedules", "stats", "log", "doctor"):
        assert "hunter2" not in fleet.starter(command).stdout
    fleet.background("console", "--no-token", "--http", str(port := free_port())).says("The console is at")
    assert "graceful_shutdown" in httpx.get(f"http://127.0.0.1:{port}/runs", trust_env=False).text
    assert not any(word in it.log for it in workers for word in ("hunter2", "ERROR", "not allowed", "still trying"))
    with cluster.migrating() as moving:
        next(worker for worker in workers if worker.running).says("hash slot is migrating")
    assert fleet.client.enqueue(app.add, 1, 2).result(20) == 3
    (bystander,) = set(cluster.primaries()) - set(moving)
    assert bystander.raw.info("commandstats")["cmdstat_cluster|countkeysinslot"]["calls"] > 0
    with pytest.raises(RedisUnavailable, match="password"):
        Client(fleet.url.replace("hunter2", "wrong")).workers()


def test_three_fleets_load_only_their_own_nodes_even_by_a_plain_url(cluster, make_fleet):
    tags = {cluster.primary(tag.encode()): tag for tag in "abc"}
    assert len(tags) == 3
    plain = cluster.nodes[5].url
    for node, tag in tags.items():
        fleet, env = make_fleet(plain), {"RQ_KEY_PREFIX": tag}
        for each in tags:
            each.raw.config_resetstat()
        worker = fleet.worker(env=env)

        async def ask(tag=tag):
            return await (await AsyncClient(plain, prefix=tag).enqueue(app.add, 1, 2)).result(20)

        assert asyncio.run(ask()) == 3
        found = f"the prefix {{{tag}}} is in slot {key_slot(tag.encode())}, on 127.0.0.1:{node.port}"
        assert found in " ".join(fleet.starter("doctor", env=env).stdout.split())
        worker.term().exits()
        assert [it for it in tags if "cmdstat_evalsha" in it.raw.info("commandstats")] == [node]
        assert {key.partition(":")[0] for key in node.key_names()} == {f"{{{tag}}}"}

    assert "--rq-jobs cannot work on a Redis Cluster" in fleet.launch("--rq-jobs").exits(1).log
    with pytest.raises(Refused, match=r"only database 0|DB index is out of range"):  # Valkey 9 can have more.
        Client(plain.replace("/0", "/1")).workers()


def test_a_cluster_url_to_a_single_server_says_so(fleet, server):
    assert "is no cluster" in fleet.starter("doctor", "-u", f"redis+cluster://127.0.0.1:{server.port}", status=1).stderr


def test_a_write_to_a_cluster_waits_for_the_replica_of_its_slot(cluster, monkeypatch):
    monkeypatch.setattr("clockout._redis.roster.PATIENCE", 600)
    replica, client = cluster.replica(), Client(cluster.url, timeout=1)
    stored = client.enqueue(app.add, 1)
    replica.process.send_signal(signal.SIGSTOP)
    with pytest.raises(RedisUnavailable, match="may have been stored"):
        client.enqueue(app.add, 2)
    replica.process.send_signal(signal.SIGCONT)
    assert f"{{rq}}:clockout:task:{stored.id}" in replica.key_names()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_fleet_outlives_the_only_node_that_its_url_names(cluster, make_fleet, how):
    primary = cluster.primary()
    fleet = make_fleet(primary.url)
    worker = fleet.worker("--lease", 4, "--max-tasks-per-child", 1)
    held = fleet.client.enqueue(app.hold, "a")
    fleet.sees("begin a")
    replica = cluster.replica()
    primary.process.send_signal(how)
    fleet.open("a")
    wait_until(lambda: replica.raw.role()[0] == b"master")
    assert (held.result(40), fleet.client.start(app.total, [1]).result(40)) == ("w1", 2)
    assert fleet.client.shutdown(count=1).ok
    assert "taken for dead" not in worker.exits().log
    assert fleet.events("begin") == ["begin a"]
