"""What programs can depend on: public names and their arguments, flags, and the keys of `starter --json`.

Run as a module, it prints the names and flags of whichever release it imports.
"""

import dataclasses
import importlib
import inspect
import json
import re
import signal

import click
from pydantic import BaseModel

from tests.support.servers import free_port, wait_until

MODULES = ("clockout", "clockout.activity", "clockout.workflow", "clockout.testing")
SINCE_0_2 = ("clockout.console", "clockout.django", "clockout.otel")
SINCE_0_3 = ("clockout.outbox",)


def is_since_0_2():
    return hasattr(importlib.import_module("clockout"), "Limit")


def is_since_0_3():
    return hasattr(importlib.import_module("clockout"), "Batch")


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [
        {"name": it.name, "kind": it.kind.name, "default": None if it.default is it.empty else repr(it.default)}
        for it in found
    ]


def describe_class(name, kind):
    yield (
        name,
        {"bases": [base.__name__ for base in kind.__mro__[1:] if base.__module__ == "builtins" or is_public(base)]},
    )
    if issubclass(kind, BaseModel):
        fields = list(kind.model_fields)
    else:
        fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    yield from ((f"{name}.{field}", {}) for field in fields)
    ours = [base for base in kind.__mro__ if base.__module__.startswith("clockout")]
    for member in {member for base in ours for member in vars(base)} - {"model_config"}:
        made_by_users = member == "__init__" and not name.endswith(("Handle", ".Run", ".Activity", ".Workflow"))
        if made_by_users or member in ("__call__", "__await__", "__enter__", "__aenter__") or member[0] != "_":
            value = getattr(kind, member)
            yield f"{name}.{member}", describe_function(value) if inspect.isfunction(value) else {}


def describe_function(function):
    return {"parameters": parameters(function), "awaited": inspect.iscoroutinefunction(function)}


def is_public(kind):
    return kind.__name__ in importlib.import_module("clockout").__all__


def names():
    found = {}
    for module in map(importlib.import_module, MODULES + SINCE_0_2 * is_since_0_2() + SINCE_0_3 * is_since_0_3()):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value):
                found.update(describe_class(path, value))
            else:
                found[path] = describe_function(value) if inspect.isfunction(value) else {}
    return dict(sorted(found.items()))


def flags():
    starter, worker = (importlib.import_module(f"clockout_{it}.cli").command for it in ("starter", "worker"))
    context = click.Context(starter)
    commands = {f"starter {name}": starter.get_command(context, name) for name in starter.list_commands(context)}
    found = {}
    for name, command in {"worker": worker, **commands}.items():
        arguments = [it for it in command.params if isinstance(it, click.Argument)]
        found[name] = {"arguments": [[it.required, it.nargs] for it in arguments]}
        for option in (it for it in command.params if it not in arguments):
            about = {"is_flag": option.is_flag, "repeats": option.multiple}
            found |= {f"{name} {spelling}": about for spelling in option.opts}
    return found


def key_paths(document, path=""):
    """The path of every key in a JSON document, such as `workers[].hooks[].name`."""
    if isinstance(document, list):
        return {found for item in document for found in key_paths(item, f"{path}[]")}
    if not isinstance(document, dict):
        return set()
    paths = {key: f"{path}.{key}".lstrip(".") for key in document}
    return {found for key, inner in paths.items() for found in (inner, *key_paths(document[key], inner))}


def json_keys(fleet):
    """Take every command that needs a fleet through its paces, and note the keys that it prints."""
    found = {}

    def note(label, *arguments, **options):
        found[label] = sorted(key_paths(fleet.json(*arguments, **options)))

    worker = fleet.worker("--concurrency", 2, "--label", "a=b", "--exit-hook", "true", app="tests.releases.app")
    note("enqueue", "enqueue", "hold", "key=a", "--id", "held")
    wait_until(lambda: fleet.json("result", "held")["details"])
    note("enqueue --wait", "enqueue", "fails_until", "gate=x", "--id", "bad", "--wait", status=1)
    note("enqueue --file", "enqueue", "add", "--file", "-", input=b'{"a": 1}')
    note("start", "start", "inbox", "--id", "open")
    note("start --wait", "start", "total", "numbers=[1]", "--id", "closed", "--wait")
    note("tasks --failed", "tasks", "--failed")
    fleet.open("x")  # Or `retry` might print the next attempt's error, and might not.
    for command in (["result", "held"], ["history", "closed"], ["retry", "bad"], ["signal", "open", "go"]):
        note(command[0], *command)
    for command in ("tasks", "workers", "lists", "schedules", "doctor"):
        note(command, command)
    for action in ("pause", "resume", "trigger"):
        note(f"schedules {action}", "schedules", action, "new-year")
    note("terminate", "terminate", "open")
    worker.signal(signal.SIGSTOP)  # So that it is the running task that is printed, every time.
    note("cancel", "cancel", "held")
    worker.signal(signal.SIGCONT)
    for command in ("quiet", "resume"):
        note(command, command, "--all")
    note("shutdown --dry-run", "shutdown", "--all", "--dry-run")
    note("shutdown", "shutdown", "--all")
    note("runs", "runs")
    if is_since_0_2():
        note_commands_of_0_2(fleet, note)
        found |= keys_of_servers(fleet)
    if is_since_0_3():
        note("schedules put", "schedules", "put", "made", "add", "a=1", "--cron", "@yearly")
        note("schedules delete", "schedules", "delete", "made")
        note("migrate", "migrate")
        note("keys new", "keys", "new")
        note("keys unseal", "keys", "unseal", "--yes")
    return found


def note_commands_of_0_2(fleet, note):
    fleet.worker("shop", "--concurrency", 2, app="tests.releases.shop")
    note("enqueue --file --wait", "enqueue", "pack", "--file", "-", "--wait", input=b'{"item": "a"}')
    fleet.starter("enqueue", "carry", "item=a", "--id", "carried")
    fleet.sees("carry a")
    note("stack", "stack", "carried")
    fleet.open("carry")
    fleet.starter("enqueue", "approve", "--id", "asked")
    note("complete", "complete", wait_until(lambda: fleet.client.task("asked").describe().progress)["token"], "true")
    fleet.starter("enqueue", "pay", "--id", "declined", "--wait", status=1)
    note("show", "show", "declined")
    note("tasks --group-by", "tasks", "--failed", "--group-by", "error")
    fleet.starter("start", "cart", "--id", "cart", "--tag", "eu")
    note("update", "update", "cart", "add", '"lamp"')
    note("query", "query", "cart", "contents")
    note("result of a run", "result", "cart")
    note("show of a run", "show", "cart")
    note("history of an update", "history", "cart")
    note("runs --count", "runs", "--count")
    note("reset --all --dry-run", "reset", "--all", "--tag", "eu", "--to", "start", "--dry-run")
    note("reset --all", "reset", "--all", "--tag", "eu", "--to", "start", "--yes")
    note("reset", "reset", "cart", "--to", "start", "--yes")
    note("update that fails", "update", "cart", "pay_now", status=1)
    note("cancel --all --runs", "cancel", "--all", "--runs", "--tag", "eu", "--yes")
    for command in ("retry", "cancel", "delete"):
        note(f"{command} --all", command, "--all", "--name", "fails_until", "--yes")
    note("delete", "delete", "declined")
    for action in (["pause"], ["purge", "--yes"], ["resume"]):
        note(f"lists {action[0]}", "lists", *action, "shop")
    note("restart", "restart", "--all")
    fleet.starter("shutdown", "--all")
    for command in ("stats", "log"):
        note(command, command)


def keys_of_servers(fleet):
    """The commands that print a document, and go on until they are stopped."""

    def first_document(*arguments):
        process = fleet.background(*arguments, "--json")
        printed = wait_until(lambda: re.search(r"^\{.*?\}$", process.log, re.MULTILINE | re.DOTALL), what=arguments[0])
        process.term().popen.wait(60)
        return json.loads(printed[0])

    documents = {
        "autoscale": first_document("autoscale", "--min", 1, "--max", 1, "--wait", 1, "--scale", "true"),
        "autoscale --history": fleet.json("autoscale", "--history"),
        "console": first_document("console", "--http", free_port()),
        "server": first_document("server", "--port", free_port(), "--dir", "server"),
        "demo": fleet.json("demo"),
    }
    return {label: sorted(key_paths(it)) for label, it in documents.items()}


if __name__ == "__main__":
    print(json.dumps({"names": names(), "flags": flags()}))
