"""Whether a Redis is set up to keep what it is given."""

from clockout._core.errors import Refused
from clockout._core.models import Finding
from clockout._store.redis.connections import as_dict
from clockout._store.store import Store


def inspect(store: Store) -> list[Finding]:
    """Needs only `INFO`. `CONFIG`, which hosted services forbid, adds detail when it is allowed."""
    try:
        lines = store.call("INFO").decode(errors="replace").splitlines()
    except Refused:
        advice = "Make sure that maxmemory-policy is noeviction and appendonly is yes."
        return [Finding("warning", "server", "INFO is not allowed, so its settings cannot be checked", advice)]
    info = dict(line.split(":", 1) for line in lines if ":" in line)
    try:
        config = as_dict(store.call("CONFIG", "GET", "save", "appendfsync"))
    except Refused:
        config = {}
    version = f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {info.get('redis_version')}"
    return [Finding("ok", "server", version), _eviction(info), _persistence(info, config), _memory(info)]


def _eviction(info: dict[str, str]) -> Finding:
    policy = info.get("maxmemory_policy", "noeviction")
    if policy == "noeviction":
        return Finding("ok", "eviction", "keys are never evicted")
    found = f"maxmemory-policy is {policy}, so a full Redis may evict tasks and results"
    return Finding("problem", "eviction", found, "Set maxmemory-policy noeviction.")


def _persistence(info: dict[str, str], config: dict[str, str]) -> Finding:
    if info.get("aof_enabled") == "1":
        return Finding("ok", "persistence", f"append-only file, appendfsync {config.get('appendfsync', 'unknown')}")
    loses = "every task" if config.get("save") == "" else "every task since its last snapshot"
    found = f"the append-only file is off, so a restart of Redis loses {loses}"
    return Finding("warning", "persistence", found, "Set appendonly yes.")


def _memory(info: dict[str, str]) -> Finding:
    used, limit = int(info.get("used_memory", 0)), int(info.get("maxmemory", 0))
    found = f"{used / 2**20:,.0f} MB used" + (f" of {limit / 2**20:,.0f} MB" if limit else ", with no limit")
    if limit and used > 0.8 * limit:
        advice = "Raise maxmemory, or shorten keep_result, keep_failure and keep_history."
        return Finding("problem" if used >= limit else "warning", "memory", found, advice)
    return Finding("ok", "memory", found)
