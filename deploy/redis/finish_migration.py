#!/usr/bin/env python3
"""Finish a Redis Cluster slot migration that was interrupted. Unlike `redis-cli --cluster fix`, it overwrites no key.

    python finish_migration.py SLOT redis://OWNER:PORT redis://IMPORTING:PORT

`redis-cli --cluster check HOST:PORT` names the slot, its owner and the importing node. If either node has failed over,
give the replica that replaced it. Log in as an administrator: the URLs may have a password, or be rediss://.

Nothing is moved while a key is on both nodes, which happens if the key's move timed out, or if something wrote to half
of the fleet. Compare the two copies, merge them if they differ, delete one, and run this again. The importing node
answers only a command that follows ASKING.

`--cluster fix`, `CLUSTER SETSLOT ... STABLE` or a failover can open the slot while some keys are on the other node.
Clockout's processes look for such keys at their start and after meeting a migration, and wait while there are any.
That check does not protect a running client that made no call during the migration, a process that starts while the
other node is silent, a user without CLUSTER SHARDS and CLUSTER COUNTKEYSINSLOT, or a fleet on Redis 8.8 once the other
node has stopped importing, since that node then hides the keys.
"""

import contextlib
import sys
import time

import redis

slot, source, target = int(sys.argv[1]), redis.from_url(sys.argv[2]), redis.from_url(sys.argv[3])
source_id, target_id = (node.execute_command("CLUSTER", "MYID") for node in (source, target))
to = target.get_connection_kwargs()
login = ["AUTH2", to.get("username", "default"), to["password"]] if "password" in to else []


def keys_on(node, most=10**9):
    return node.execute_command("CLUSTER", "GETKEYSINSLOT", slot, most)


def owner_known_to(node):
    ranges = node.execute_command("CLUSTER", "SLOTS")
    return next((primary[2] for low, high, primary, *_ in ranges if low <= slot <= high), None)


if owner_known_to(source) != source_id:
    sys.exit(f"Nothing was moved, since the first URL is not the primary that has slot {slot}.")
if owner_known_to(target) != source_id:  # An importing node does not learn of the owner's failover, and is down.
    target.execute_command("CLUSTER", "SETSLOT", slot, "NODE", source_id)
while b"cluster_state:ok" not in target.execute_command("CLUSTER", "INFO"):
    print("Waiting for the importing node's cluster_state to be ok.")
    time.sleep(1)
target.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
source.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
if twice := set(keys_on(source)) & set(keys_on(target)):
    sys.exit(f"Nothing was moved, since these keys are on both nodes: {sorted(twice)}")
while keys := keys_on(source, 100):
    source.execute_command("MIGRATE", to["host"], to["port"], "", 0, 60_000, *login, "KEYS", *keys)
target.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target_id)
with contextlib.suppress(redis.ResponseError):  # A node that gives up its last slot may be a replica by now.
    source.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target_id)
print(f"Slot {slot} has moved.")
