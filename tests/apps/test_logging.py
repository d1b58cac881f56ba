"""The worker's lines and the app's own, under the ways in which apps set up logging."""

import json

import pytest

from tests.support.servers import wait_until

APP = """
import logging, logging.config, logging.handlers, queue, sys
from clockout import App
app = App()
{set_up}

@app.activity(task_list="sales")
def charge():
    log = logging.getLogger("shop")
    log.info("charging", extra={{"tenant": "acme", "level": 3, "odd": {{1: object}}, "nan": float("nan")}})
    log.warning("mine", extra={{"task_id": "my own"}})
    raise ValueError("kaboom")

@app.activity(task_list="sales")
def say():
    print("said")
    logging.info("on the root")
"""
CONSOLE = "'version': 1, 'handlers': {'c': {'class': 'logging.StreamHandler'}}"
DICT_CONFIG = f"logging.config.dictConfig({{{CONSOLE}, 'root': {{'handlers': ['c'], 'level': 'INFO'}}}})"
TO_FILE = "logging.FileHandler('app.log')"


def run(fleet, set_up, *flags):
    worker = fleet.launch(*flags, app=fleet.write("shop", APP.format(set_up=set_up)))
    wait_until(fleet.client.workers)
    handle = fleet.client.enqueue("charge")
    wait_until(lambda: handle.status() == "failed")
    return handle.id, worker.term().exits().log


@pytest.mark.parametrize(
    "set_up",
    [
        "",
        DICT_CONFIG,
        f"app.on_process_start(lambda: {DICT_CONFIG})",
        f"logging.config.dictConfig({{{CONSOLE}, 'loggers': {{'shop': {{'handlers': ['c']}}}}}})",
        "logging.config.dictConfig({'version': 1, 'root': {'level': 'INFO'}})",
        "logging.getLogger().addHandler(logging.StreamHandler(sys.stdout))",
        "logging.root.addHandler(logging.handlers.MemoryHandler(1, target=logging.StreamHandler()))",
        "logging.root.addHandler(logging.handlers.QueueHandler(q := queue.Queue()))\n"
        "logging.handlers.QueueListener(q, logging.StreamHandler()).start()",
        "logging.basicConfig(level='DEBUG')",
        "logging.basicConfig(format='%(message)s')",
    ],
)
def test_a_failure_is_logged_once_with_its_id_and_traceback(fleet, set_up):
    id, log = run(fleet, set_up)
    assert (log.count(f"charge failed: ValueError: kaboom task={id}\n"), log.count("Traceback")) == (1, 1)
    assert (log.count("charging"), "clockout_worker" in log) == (1, False)


@pytest.mark.parametrize(
    "handler",
    [
        TO_FILE,
        f"logging.handlers.MemoryHandler(100, 99, {TO_FILE})",
        f"logging.handlers.QueueHandler(q := queue.Queue())\nlogging.handlers.QueueListener(q, {TO_FILE}).start()",
    ],
)
def test_every_record_carries_the_ids_and_reaches_the_apps_handler_once(fleet, handler):
    set_up = f"""h = {handler}
logging.basicConfig(handlers=[h], format='%(worker)s|%(activity)s|%(task_list)s|%(attempt)s|%(task_id)s|%(message)s')
getattr(h, 'target', h).setFormatter(h.formatter)
logging.warning("imported")"""
    id, log = run(fleet, set_up)
    text = (fleet.folder / "app.log").read_text()
    assert [text.count(f"w1|charge|sales|1|{id}|{it}") for it in ("charging", "charge failed")] == [1, 1]
    assert (text.count("|my own|mine"), text.count("imported"), text.count("Traceback"), log) == (1, 1, 1, "")


@pytest.mark.parametrize(
    "set_up", ["", DICT_CONFIG, "logging.basicConfig(format='%(message)s')", "logging.basicConfig(filename='a.log')"]
)
def test_json_has_the_ids_and_whatever_is_extra(fleet, set_up):
    id, log = run(fleet, set_up, "--log-format", "json")
    lines = {line["message"]: line for line in map(json.loads, log.splitlines())}
    ids = {"task_id": id, "run_id": None, "activity": "charge", "task_list": "sales", "attempt": 1, "worker": "w1"}
    extra = {"tenant": "acme", "level": "INFO", "extra_level": 3, "odd": {"1": "object"}, "nan": "nan"}
    assert lines["charging"].items() >= (ids | extra).items()
    assert lines["charge failed: ValueError: kaboom"].items() >= ids.items()
    assert "shop.py" in lines["charge failed: ValueError: kaboom"]["traceback"]


def test_the_roots_level_is_ours_too(fleet):
    _, log = run(fleet, "logging.basicConfig(level='ERROR')")
    assert ("ready on" in log, log.count("charge failed")) == (False, 1)


def test_what_the_apps_filter_drops_stays_hidden(fleet):
    set_up = "logging.root.addHandler(h := logging.StreamHandler())\nh.addFilter(lambda it: it.msg != 'charging')"
    _, log = run(fleet, set_up)
    assert ("charging" in log, log.count("charge failed")) == (False, 1)


STRUCTLOG = """
import structlog
from structlog import contextvars, processors, stdlib
structlog.configure([contextvars.merge_contextvars, processors.JSONRenderer()])
h = logging.StreamHandler()
chain = [contextvars.merge_contextvars, stdlib.ExtraAdder(["task_id"]), processors.format_exc_info]
h.setFormatter(stdlib.ProcessorFormatter(processor=processors.JSONRenderer(), foreign_pre_chain=chain))
logging.getLogger().handlers = [h]

@app.around_task
def bind():
    with contextvars.bound_contextvars(tenant="acme"):
        structlog.get_logger().info("native")
        yield
"""


def test_structlog_has_the_ids_and_the_workers_lines_have_its_context(fleet):
    id, log = run(fleet, STRUCTLOG)
    lines = {line["event"].partition(":")[0]: line for line in map(json.loads, log.splitlines())}
    for line in (lines["native"], lines["charge failed"]):
        assert (line["task_id"], line["activity"], line["tenant"]) == (id, "charge", "acme")
    assert "kaboom" in lines["charge failed"]["exception"]


def test_print_shows_at_once_and_a_bare_logging_call_keeps_our_format(fleet, client):
    fleet.fresh = True
    worker = fleet.worker(app=fleet.write("shop", APP.format(set_up="")), env={"PYTHONUNBUFFERED": ""})
    handle = client.enqueue("say")
    handle.result(20)
    assert f"w1: on the root task={handle.id}" in worker.says("said\n").log
