"""The Redis under a chaos run, in each of its forms, with the faults that this form can have."""

import contextlib
import time

import redis

from tests.chaos.gateway import Gateway
from tests.chaos.writes import Tail, keep_files
from tests.support import servers
from tests.support.cluster import Cluster
from tests.support.proxy import Proxy
from tests.support.servers import wait_until
from tests.support.shifted_clock import RedisWithOwnClock

STEP_BACK = 3600
_OPTIONS = ("--appendonly", "yes", "--auto-aof-rewrite-percentage", 0)
_REPLICATED = (*_OPTIONS, "--appendfsync", "no", "--repl-diskless-sync-delay", 0, "--enable-debug-command", "local")
_REWRITE_AT = 16 * 2**20
_FAILOVER_TIME = 90  # Sentinel does nothing for 30 s after the machine has stalled.


class Store:
    """Each of its `faults` is a method, with `_` for the spaces. One returns when Redis serves again."""

    prefix = "rq"
    faults = ()
    # Whether a write that a caller was told of may be forgotten.
    may_forget_acknowledged = False

    def __init__(self, chance):
        self.chance = chance
        # Where the writes that Redis forgot are.
        self.tails = []
        self.began = time.time()
        # Redis's clock just before each step back.
        self.clock_before_steps = []
        # When Redis's clock was set forward, by this machine's clock, and by how many seconds.
        self.steps_forward = []

    def strike(self, kind):
        getattr(self, kind.replace(" ", "_"))()

    def settle(self):
        """Wait for what the last fault left going. It must be called before the next."""

    def keep_restarts_short(self):
        """A restart reads all that was written since the last rewrite. Only a primary is ever killed."""
        for node in self.nodes:  # A replica rewrites its own file when it takes a whole copy.
            keep_files(node)
        facts = (node := self.primary()).raw.info("persistence")
        if facts["aof_current_size"] - facts["aof_base_size"] > _REWRITE_AT:
            self.settle()
            _rewrite(node)

    def _hold(self):
        time.sleep(self.chance.uniform(2, 3))

    def fill_maxclients(self):
        """As when every client connects again at once, and Redis turns them away."""
        raw = self.primary().raw
        usual = raw.config_get("maxclients")["maxclients"]
        raw.config_set("maxclients", 1)
        raw.client_kill_filter(_type="normal", skipme=True)
        self._hold()
        raw.config_set("maxclients", usual)


class _Single(Store):
    """A third of the workers reach it through a gateway."""

    def __init__(self, server, chance):
        super().__init__(chance)
        self._server, self._gateway = server, Gateway(server.port)
        self.url, self.side_url, self.cut, self.nodes = server.url, self._gateway.url, self._gateway.cut, [server]

    def primary(self):
        return self._server

    def close(self):
        self._gateway.close()
        self._server.kill()


class OneServer(_Single):
    """It stores every write before it answers, so it forgets nothing."""

    faults = ("kill redis", "forbid scripts", "fill maxclients", "refuse at proxy", "clock back", "clock forward")

    def __init__(self, folder, chance):
        super().__init__(RedisWithOwnClock(folder, *_OPTIONS, "--appendfsync", "always"), chance)

    def kill_redis(self):
        self._server.kill()
        self._server.start()

    def forbid_scripts(self):
        self._server.raw.execute_command("ACL", "SETUSER", "default", "-@scripting")
        self._hold()
        self._server.raw.execute_command("ACL", "SETUSER", "default", "+@all")

    def refuse_at_proxy(self):
        self._gateway.is_refusing = True
        self._hold()
        self._gateway.is_refusing = False

    def clock_back(self):
        self.clock_before_steps.append(self._server.raw.time()[0])
        self._server.step_clock(-STEP_BACK)

    def clock_forward(self):
        self.steps_forward.append((time.monotonic(), seconds := self.chance.uniform(0.2, 1)))
        self._server.step_clock(seconds)


class FromSnapshots(_Single):
    """It comes back from a snapshot, without what was written since.

    The snapshot is the RDB file with which an append-only file begins. What follows that is kept for the checker, and
    hidden from Redis.
    """

    faults = ("lose seconds", "lose milliseconds", "lose a newcomer")
    may_forget_acknowledged = True

    def __init__(self, folder, chance):
        super().__init__(servers.Redis(folder, *_OPTIONS, "--appendfsync", "no", "--hz", 100), chance)
        self._gateway.hides_restarts = True

    def lose_seconds(self):
        with self.forgetting():
            time.sleep(self.chance.uniform(1, 3))

    def lose_milliseconds(self):
        with self.forgetting():
            time.sleep(self.chance.uniform(0.005, 0.05))

    @contextlib.contextmanager
    def forgetting(self):
        """Redis forgets all that is written during the block."""
        server = self._server
        server.raw.client_pause(10_000, all=False)  # As SAVE would, or the snapshot would be old before it was whole.
        _rewrite(server)
        server.raw.client_unpause()
        yield
        server.kill()
        since = keep_files(server)[-1]
        since = since.rename(server.folder / f"forgotten-{since.name}")
        self.tails.append(Tail(since, 0, since.stat().st_size))
        (in_use,) = server.folder.glob("appendonlydir/*.incr.aof")
        in_use.unlink()
        in_use.touch()
        server.start()


class _Replicated(Store):
    def settle(self):
        self.replica()
        for node in self.nodes:
            _wait_for_rewrite(node)

    def _ready_pair(self):
        """The primary, its replica, and the place in the primary's file up to which the replica has everything."""
        primary, replica = self.primary(), self.replica()
        for node in self.nodes:
            keep_files(node)
        file = keep_files(primary)[-1]
        start = file.stat().st_size
        self.replica()
        return primary, replica, Tail(file, start, start, replica)

    def _note_tail(self, tail):
        self.tails.append(tail._replace(end=tail.file.stat().st_size))

    def _kill_ahead_of_replica(self):
        """The replica stalls, the primary dies, and the replica drops its link without reading what had come."""
        primary, replica, tail = self._ready_pair()
        lag = self.chance.choice([0.05, 0.2, 0.8])
        line = redis.Connection(host="127.0.0.1", port=replica.port, protocol=2)
        stall = [("DEBUG", "SLEEP", lag + 0.3), ("CLIENT", "KILL", "TYPE", "master")]
        line.send_packed_command(line.pack_commands(stall))
        time.sleep(lag)
        primary.kill()
        line.read_response()
        line.disconnect()
        self._note_tail(tail)
        wait_until(lambda: replica.raw.role()[0] == b"master", _FAILOVER_TIME, "the replica to take over")
        return primary, replica


class UnderSentinel(_Replicated):
    """A primary, a replica and a sentinel."""

    faults = ("kill primary", "planned failover")

    def __init__(self, folder, chance):
        super().__init__(chance)
        self._primary = servers.Redis(folder / "first", *_REPLICATED)
        self.nodes = [self._primary, servers.Redis(folder / "second", *_REPLICATED)]
        self.nodes[1].raw.replicaof("127.0.0.1", self._primary.port)
        self.replica()
        lines = [f"monitor main 127.0.0.1 {self._primary.port} 1", "down-after-milliseconds main 2000"]
        (config := folder / "sentinel.conf").write_text("".join(f"sentinel {line}\n" for line in lines))
        self._sentinel = servers.Redis(folder / "sentinel", "--sentinel", config=str(config))
        self.url = self.side_url = f"redis+sentinel://127.0.0.1:{self._sentinel.port}/main/0"
        self._open_tail = None

    def primary(self):
        return self._primary

    def replica(self):
        """Once it has all that the primary had."""
        (replica,) = (node for node in self.nodes if node is not self._primary)
        written = self._primary.raw.info("replication")["master_repl_offset"]

        def has_caught_up():
            facts = replica.raw.info("replication")
            return facts.get("master_link_status") == "up" and facts["slave_repl_offset"] >= written

        wait_until(has_caught_up, _FAILOVER_TIME)
        return replica

    def cut(self):
        self._primary.raw.client_kill_filter(_type="normal", skipme=True)

    def kill_primary(self):
        old, new = self._kill_ahead_of_replica()
        self._follow_switch(new)
        old.start()
        old.raw.replicaof("127.0.0.1", new.port)

    def planned_failover(self):
        """The old primary takes writes for some seconds more, until Sentinel makes it a replica."""
        _, new, self._open_tail = self._ready_pair()
        self._sentinel.raw.execute_command("SENTINEL", "FAILOVER", "main")
        self._follow_switch(new)

    def settle(self):
        super().settle()
        if self._open_tail:
            self._note_tail(self._open_tail)
            self._open_tail = None
        wait_until(self._sentinel_knows_replica, _FAILOVER_TIME)

    def _follow_switch(self, new):
        wait_until(lambda: self._sentinel.raw.sentinel_master("main")["port"] == new.port, _FAILOVER_TIME)
        self._primary = new

    def _sentinel_knows_replica(self):
        replicas = self._sentinel.raw.sentinel_slaves("main")
        return any(it["flags"] == it["role-reported"] == "slave" and it["master-port"] for it in replicas)

    def close(self):
        for server in (self._sentinel, *self.nodes):
            server.kill()


class OnCluster(_Replicated):
    """Three primaries, each with a replica. A third of the workers know only one node, and that through a proxy."""

    prefix = "{rq}"
    faults = ("kill primary", "orderly failover", "reshard", "fill maxclients")

    def __init__(self, folder, chance):
        super().__init__(chance)
        self._cluster = cluster = Cluster(folder, *_REPLICATED)
        self._proxy = Proxy(cluster.nodes[0].port)
        self.url, self.side_url, self.cut, self.nodes = cluster.url, self._proxy.url, self._proxy.cut, cluster.nodes
        self._primary, self.replica = cluster.primary(), cluster.replica

    def primary(self):
        return self._primary

    def kill_primary(self):
        old, self._primary = self._kill_ahead_of_replica()
        old.start()
        self._cluster.wait_for_all_to_know(self._primary)

    def orderly_failover(self):
        self._cluster.fail_over()
        self._primary = self._cluster.primary()

    def reshard(self):
        with self._cluster.migrating() as (_, target):
            time.sleep(0.5)
        self._primary = target

    def close(self):
        self._proxy.close()
        self._cluster.kill()


FORMS = {"server": OneServer, "sentinel": UnderSentinel, "cluster": OnCluster, "snapshots": FromSnapshots}


def _wait_for_rewrite(node):
    def is_over():
        facts = node.raw.info("persistence")
        return not (facts["aof_rewrite_in_progress"] or facts["aof_rewrite_scheduled"])

    wait_until(is_over, 120)


def _rewrite(node):
    _wait_for_rewrite(node)
    keep_files(node)
    node.raw.bgrewriteaof()
    _wait_for_rewrite(node)
