"""What the console's pages cost in a large fleet: `python -m benchmarks.console`."""

import contextlib
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import httpx

from benchmarks import app, rig
from benchmarks.entities import milliseconds, start_many
from benchmarks.growth.sizes import clear_slow_log, logged_calls, redis_seconds, working
from benchmarks.rig import Row
from clockout import App, Client
from clockout._app.app import registry_of
from clockout._core.text import counted
from clockout._fleet import catalog, membership
from clockout._fleet.membership import Identity
from clockout._tasks.polling import PollerRole, TaskPoller
from clockout._values import failures
from clockout._values.sealing import new_key
from tests.support.fleet import Fleet
from tests.support.servers import Redis, free_port

PAGES = ["/", "/?last=7d", "/fleet", "/lists", "/tasks", "/tasks?status=failed", "/tasks/queued-1", "/runs"]
PAGES += ["/runs?tag=region%3D1", "/runs/long", "/schedules", "/log"]
PAGES += ["/tasks?status=any"]
LONG_RUN_VIEWS = ["/runs/longest", "/runs/longest?sort=run", "/runs/longest?text=nothing"]
MILLION = 1_000_000
SEARCHES = {
    "a rare value": "order=999999",
    "a value that none has": "order=none",
    "a digit that every record has": "order=1",
    "that digit, with no key": "1",
    "a default that one task left out": "currency=EUR",
}
TAB_SECONDS = 8

billing = App()


@billing.activity
def bill(order: int, currency: str = "EUR") -> None:
    raise KeyError(f"no price for {order}")


def enqueue_bills(client: Client, id: str, count: int) -> None:
    """The last leaves its currency out."""
    inputs = ({"order": it, "currency": "USD"} if it < count - 1 else {"order": it} for it in range(count))
    client.enqueue_many(bill.options(task_list="orders", id=id), inputs)


def poller_of_new_worker(fleet: Fleet, number: int) -> TaskPoller:
    who = Identity(f"w{number}", 3600, f"host-{number // 4}", task_lists=["orders"], processes=1, concurrency=4)
    membership.join(fleet.store, who)
    return TaskPoller(fleet.store, who.incarnation, "0", PollerRole.MANY_SLOTS)


def fill(fleet: Fleet) -> None:
    with working(fleet, app.__name__, "--concurrency", 32):
        fleet.client.start(app.fanned_out.options(id="long"), 3400).result()
        fleet.client.start(app.fanned_out.options(id="longest"), 16_000).result()
    start_many(fleet, 100_000, lambda it: [f"region={it % 5}"])
    for id, count in (("failed", 100_000), ("running", 4000), ("queued", MILLION)):
        enqueue_bills(fleet.client, id, count)
    pollers = [poller_of_new_worker(fleet, it) for it in range(1000)]
    error = failures.record("KeyError", "no price", 'File "billing.py", line 7, in bill\n' * 20)
    for _ in range(500):
        pollers[0].settle([it.failed(error) for it in pollers[0].settle_and_claim([], 200, ["orders"])])
    for poller in pollers:
        poller.settle_and_claim([], 4, ["orders"])


def forget(web: httpx.Client) -> None:
    """Any change makes the console drop what it has read."""
    web.post("/api/lists/resume", json={"name": "orders"}).raise_for_status()


def tabs_cost(server: Redis, web: httpx.Client, paths: Sequence[str]) -> float:
    """A tab asks every two seconds, and these are spread evenly over that time."""

    def tab(number: int) -> None:
        time.sleep(2 * number / len(paths))
        while time.monotonic() < until:
            web.get(paths[number]).raise_for_status()
            time.sleep(2)

    before, until = redis_seconds(server), time.monotonic() + TAB_SECONDS
    with ThreadPoolExecutor(len(paths)) as tabs:
        list(tabs.map(tab, range(len(paths))))
    return (redis_seconds(server) - before) / TAB_SECONDS


@contextlib.contextmanager
def console_of(server: Redis, fleet: Fleet, env: Mapping[str, str]) -> Iterator[httpx.Client]:
    catalog.Publisher(registry_of(billing), Identity("w", 3600, "host"), "billing").publish(fleet.store)
    port = free_port()
    fleet.background("console", "--no-token", "--http", str(port), env=env).says("The console is at")
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as web:
        web.get("/tasks").raise_for_status()
        clear_slow_log(server, keep_from_micros=500)
        yield web


def scan(server: Redis, web: httpx.Client, **query: str) -> str:
    """From the first request until the page has its rows."""
    began, used, took = time.monotonic(), redis_seconds(server), []
    while True:
        reply = web.get("/tasks", params=query).raise_for_status()
        took.append(1000 * reply.elapsed.total_seconds())
        if "data-working" not in reply.text:
            break
        time.sleep(0.1)
    spent = f"{time.monotonic() - began:.1f} s, with {redis_seconds(server) - used:.1f} s of Redis's CPU"
    rows = reply.text.count("<tr data-key")
    return f"{spent}; {counted(rows, 'row')}; the page answers meanwhile in {rig.spread(took)} ms"


def searches(server: Redis, web: httpx.Client, among: str, which: Iterable[str] = SEARCHES) -> Iterator[Row]:
    clear_slow_log(server, keep_from_micros=500)
    for what in which:
        yield f"Among {among}, {what}", scan(server, web, match=SEARCHES[what])
    yield "Those searches' calls to Redis of over 0.5 ms", f"{rig.spread(logged_calls(server) or [0.5])} ms"


def large_fleet(server: Redis, fleet: Fleet) -> Iterator[Row]:
    fill(fleet)
    with console_of(server, fleet, {}) as web:
        for path in PAGES:
            took = []
            for _ in range(7):
                forget(web)
                took.append(milliseconds(lambda: web.get(path).raise_for_status()))  # noqa: B023
                while "data-working" in web.get(path).text:
                    time.sleep(0.1)
            yield f"`{path}`", f"{rig.spread(took)} ms"
        forget(web)
        first = milliseconds(lambda: web.get(LONG_RUN_VIEWS[0]).raise_for_status())
        yield "A run of 48,000 events, at its first view", f"{first:.0f} ms"
        for path in LONG_RUN_VIEWS:
            took = []
            for _ in range(7):
                time.sleep(2)  # As a tab does.
                took.append(milliseconds(lambda: web.get(path).raise_for_status()))  # noqa: B023
            yield f"Then `{path}`", f"{rig.spread(took)} ms"
        for path in ("/", "/fleet"):
            one, ten = (tabs_cost(server, web, [path] * count) for count in (1, 10))
            yield f"Redis's CPU for ten tabs of `{path}`", f"{ten:.1%} of a core, against {one:.1%}"
        yield "Grouping the failures", scan(server, web, group_by="error")
        yield "The longest call to Redis in all of that", f"{max(logged_calls(server)):.1f} ms"
        yield from searches(server, web, "all of those tasks")


def ended(server: Redis, fleet: Fleet) -> Iterator[Row]:
    enqueue_bills(fleet.client, "ended", MILLION)
    poller, done = poller_of_new_worker(fleet, 0), []
    while claims := poller.settle_and_claim(done, 200, ["orders"]):
        done = [it.completed(b"1", 1000) for it in claims]
    with console_of(server, fleet, {}) as web:
        yield from searches(server, web, "a million completed tasks")


def sealed(server: Redis, fleet: Fleet) -> Iterator[Row]:
    key = new_key()
    with Client(fleet.url, keys=key) as client:
        enqueue_bills(client, "sealed", MILLION)
    with console_of(server, fleet, {"CLOCKOUT_KEYS": key}) as web:
        yield from searches(server, web, "a million sealed tasks", ["a rare value"])


if __name__ == "__main__":
    measures = {"large_fleet": large_fleet, "ended": ended, "sealed": sealed}
    rig.take_measures(__doc__, measures, "console", "; medians, with their ranges.")
