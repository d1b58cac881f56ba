"""The layers of the Lua library. A file may use the functions of its own layer and of those before it."""

import functools

LAYERS: dict[str, tuple[str, ...]] = {
    "basics": ("_redis/lua/lib/", "_vault/lua/lib/", "_streams/lua/lib/"),
    "records": (
        *("_tasks/lua/lib/record", "_tasks/lua/lib/attempts", "_rq/lua/lib/rq_times"),
        *("_runs/lua/lib/history", "_runs/lua/lib/past", "_runs/lua/lib/events", "_runs/lua/lib/tags"),
        *("_fleet/lua/lib/types", "_fleet/lua/lib/builds", "_fleet/lua/lib/worker_facts"),
    ),
    "lanes and gates": ("_tasks/flow/lua/lib/",),
    "tasks": ("_tasks/lua/lib/", "_rq/lua/lib/", "_migrations/lua/lib/tasks_of_format_1"),
    "runs": ("_runs/lua/lib/",),
    "the fleet": ("_fleet/", "_migrations/"),
}


@functools.cache
def layer_of(place: str) -> int:
    """The number of the first layer that names this file. A script, which is in none, comes after them all."""
    found = (number for number, starts in enumerate(LAYERS.values()) if place.startswith(starts))
    return next(found, len(LAYERS)) if "/lib/" in place else len(LAYERS)
