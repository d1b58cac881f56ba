import pytest

from clockout import Refused
from clockout._store import states
from clockout._store.fleet import membership
from clockout._store.fleet.membership import Identity
from clockout._store.redis.connection import Link
from clockout._store.shutdown import orders
from clockout._store.shutdown.orders import Selection
from clockout._store.tasks import claims
from clockout._store.tasks import queue as tasks


@pytest.fixture
def link(fake_url):
    link = Link(fake_url)
    yield link
    link.close()


def join(link, name, *, lists=("default",), host=None, running=0, **more):
    who = Identity(name, 600, host or name, task_lists=lists, processes=1, **more)
    membership.join(link, who)
    if running:
        spec = tasks.TaskSpec("x", {"task_list": lists[0]})
        tasks.enqueue(link, spec, [(f"{name}-{n}", b"[]") for n in range(running)])
        claims.Seat(link, who.incarnation, "0", "shared").exchange((), running, lists)
    return who


def plan(link, **selection):
    return [worker.name for worker in orders.choose(link, "plan", Selection(**selection))]


def test_the_order_of_choice(link):
    join(link, "only-one-of-its-list", lists=("rare",))
    join(link, "two-tasks", running=2)
    join(link, "three-tasks", running=3)
    join(link, "one-task", running=1, host="shared")
    join(link, "idle-beside-a-busy-one", host="shared")
    join(link, "idle-alone")
    expected = ["idle-alone", "idle-beside-a-busy-one", "one-task", "two-tasks", "only-one-of-its-list", "three-tasks"]
    assert plan(link, all=True) == expected
    assert plan(link, count=2) == expected[:2]


def test_a_host_is_emptied_before_the_next_is_touched(link):
    for number in range(9):
        join(link, f"{'abc'[number % 3]}{number}", host="abc"[number % 3])
    assert len({name[0] for name in plan(link, count=3)}) == 1


def test_filters_and_who_is_never_counted(link):
    join(link, "a", labels={"zone": "1", "spot": "yes"}, lists=("images", "default"))
    join(link, "b", labels={"zone": "1"}, host="big")
    join(link, "decider", lists=())
    membership.beat(link, join(link, "draining"), 60, True, {})
    assert (
        plan(link, all=True, labels={"zone": "1", "spot": "yes"}) == plan(link, all=True, task_list="images") == ["a"]
    )
    assert (plan(link, all=True, host="big"), len(plan(link, to=1)), plan(link, to=5)) == (["b"], 1, [])
    assert plan(link, workers=["decider"]) == ["decider"]
    with pytest.raises(Refused, match="no eligible worker matches --task-list image;"):
        plan(link, to=0, task_list="image")
    with pytest.raises(Refused, match="already draining"):
        plan(link, workers=["draining"])


def test_a_request_that_nobody_decided_in_a_minute_expires(link):
    join(link, "a")
    id, key = orders.request(link, None, {"args": [], "kwargs": {}})
    link.call("HINCRBY", f"rq:clockout:run:{id}", "started", -60_001)
    with pytest.raises(Refused, match="expired"):
        orders.choose(link, "retire", Selection(count=1), key, id)
    assert plan(link, all=True) == ["a"]


def test_a_reservation_lapses_with_its_request(link):
    who = join(link, "a")
    id, key = orders.request(link, None, {"args": [], "kwargs": {}})
    orders.choose(link, "retire", Selection(count=1), key, id)
    assert plan(link, all=True) == []
    tasks.terminate(link, id, "")
    membership.beat(link, who, 60, False, {})
    assert plan(link, all=True) == ["a"]


def test_after_an_outage_an_order_gets_a_whole_lease_to_be_accepted(link):
    who = join(link, "a")
    spec = tasks.TaskSpec("graceful_shutdown", {"task_list": who.own_list, "schedule_to_start": 600})
    tasks.enqueue(link, spec, [("order", b"[]")])
    for pulse, status in ((0, "queued"), (2**50, "timed_out")):
        link.call("HSET", "rq:clockout:fleet", "pulse", pulse, "outage", 0)
        link.call("ZADD", "rq:clockout:timers", "XX", 1, "start order")
        membership.upkeep(link, 60)
        assert states.read(link, "order").status == status
