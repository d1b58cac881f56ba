"""An input waits for a build that takes it, and one that is simply invalid fails."""

import pytest

from clockout import Activity, ActivityFailed, InvalidInput, Workflow, WorkflowFailed
from clockout._tasks import versions
from tests.support.servers import wait_until
from tests.support.stored import state_of

pytestmark = pytest.mark.slow


def parked(client):
    return sum(it.parked for it in client.lists())


def test_a_producer_that_goes_first_loses_nothing(fleet, client, shop):
    old, new = shop(1), shop(2)
    old.worker()
    mail, price = client.enqueue(new.code.mail, "a", lang="de"), client.enqueue(new.code.price, new.basket())
    run = client.start(new.code.order, new.basket())
    wait_until(lambda: parked(client) == 2 and "takes its arguments" in fleet.note(run.id))
    assert "mail has no argument 'lang'" in fleet.note(mail.id)
    assert "parked on default: 1 task waiting for a worker whose mail takes" in fleet.starter("lists").stdout
    old.worker()
    new.worker()
    for name in ("paid", "delivered"):
        run.signal(name)
    assert (mail.result(30), price.result(30)) == ({"to": "a", "lang": "de"}, dict(new.basket()))
    assert run.result(30) == ("fast", dict(new.basket()))


def test_two_builds_that_both_refuse_a_task_park_it(fleet, client, server, shop):
    for version in (1, 2):
        shop(version).worker()
    task = client.enqueue((newest := shop(3)).code.mail, "a", cc="b")
    wait_until(lambda: parked(client) == 1)
    newest.worker()
    assert task.result(30)["cc"] == "b"


def test_an_argument_that_the_new_build_dropped_waits_for_a_rollback(client, shop):
    old, new = shop(2), shop(4, lang="")
    new.worker()
    task = client.enqueue(old.code.mail, "a", lang="de")
    wait_until(lambda: parked(client) == 1)
    old.worker()
    assert task.result(30)["lang"] == "de"


def test_input_that_no_build_takes_fails_in_mid_deploy(client, shop):
    for version in (1, 2):
        shop(version).worker()
    bad = {"to": "a", "nonsense": 1}
    with pytest.raises(InvalidInput, match="no argument 'nonsense'"):
        client.enqueue("mail", **bad)
    unchecked = client._service.submit
    task = client.task(unchecked.enqueue(Activity.named("mail")._definition.prepare((), bad))[0])
    run = client.run(unchecked.start(Workflow.named("order")._definition.prepare((), {"nonsense": 1})).id)
    with pytest.raises(ActivityFailed, match="no argument 'nonsense'"):
        task.result(30)
    with pytest.raises(WorkflowFailed, match="no argument 'nonsense'"):
        run.result(30)


def test_an_old_worker_that_restarts_does_not_turn_the_schema_back(fleet, server, by_hand):
    def arguments():
        return list(versions.describe(fleet.store, "activity", "mail")["schema"]["properties"])

    old, new = by_hand(1), by_hand(2)
    old.leave().join()
    assert (arguments(), b"lang" in server.raw.hget("rq:clockout:types:activity", "mail")) == (["to", "lang"], True)
    new.leave()
    assert arguments() == ["to"]


def test_a_call_by_name_may_suit_any_live_build(fleet, by_hand):
    old = by_hand(1, lang=", copies: int = 1")
    by_hand(2)
    fleet.starter("enqueue", "mail", "to=a", "copies=2")
    old.claim_tasks()
    (claim,) = old.claims.values()
    assert claim.arguments[1] == {"to": "a", "copies": 2}
    assert claim.schema == old.shop.code.mail._definition.signature.digest


def test_a_build_that_never_had_a_field_has_not_removed_it(fleet, client, server, shop):
    shop(1).worker()
    task = client.enqueue((new := shop(2)).code.price, new.basket())
    wait_until(lambda: parked(client) == 1)
    shop(4, coupon="").worker()
    wait_until(lambda: state_of(server.raw, task.id, "requirement").count(b":") == 2 and parked(client) == 1)


REGIONS = """region: str = "eu"

    @pydantic.field_validator("region")
    def check(cls, region):
        assert region in %s
        return region"""


def test_a_validator_that_accepts_more_is_another_schema(client, shop):
    old, new = shop(2, coupon=REGIONS % "['eu']"), shop(4, coupon=REGIONS % "['eu', 'us']")
    old.worker()
    task = client.enqueue(new.code.price, new.code.Basket(item="lamp", region="us"))
    wait_until(lambda: parked(client) == 1)
    new.worker()
    assert task.result(30)["region"] == "us"


def test_two_tasks_do_not_keep_meeting_the_wrong_workers_in_turn(client, shop):
    """Idle workers are woken in turn, so tasks that came back at the same pace would stay in step with them."""
    for version in (2, 4):
        shop(version, coupon=REGIONS % "['eu', ('asia', 'us')[VERSION // 4]]").worker()
    for regions in [("asia", "us"), ("us", "asia")] * 4:
        tasks = client.enqueue_many("price", [{"basket": {"item": "a", "region": it}} for it in regions])
        assert tuple(task.result(30)["region"] for task in tasks) == regions


def test_every_build_at_hand_tries_an_input_before_it_fails(client, shop):
    old, new = (shop(version, coupon=REGIONS % "['eu', 'us'][: VERSION // 2]") for version in (2, 4))
    old.worker(), new.worker()
    tasks = client.enqueue_many("price", [{"basket": {"item": "a", "region": it}} for it in ["us"] * 10 + ["mars"]])
    assert [task.result(30)["region"] for task in tasks[:-1]] == ["us"] * 10
    with pytest.raises(ActivityFailed, match=r"basket\.region"):
        tasks[-1].result(30)
