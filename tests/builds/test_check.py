"""`worker --check`."""

import pytest

from clockout import Activity
from tests.builds.test_runs import start
from tests.support import app

pytestmark = pytest.mark.slow


def check(shop, status, *flags):
    return shop.launch("--check", *flags).exits(status).log


def test_it_names_what_would_be_stranded_and_changes_nothing(client, server, shop, by_hand):
    old = by_hand(3)
    waiting, shipped = start(client, old), start(client, old, "paid")
    refund = client.start(old.shop.code.refund)
    fine = client.enqueue(old.shop.code.mail, "a")
    delayed = client.enqueue(old.shop.code.mail.options(delay=600), "a", cc="b")
    unknown = client.enqueue_many(old.shop.code.text, [{"to": "a"}] * 7)
    new = shop(1, coupon="coupon: str = ''", is_fast="False")
    changes = server.raw.info("persistence")["rdb_changes_since_last_save"]
    said = check(new, 1)
    assert server.raw.info("persistence")["rdb_changes_since_last_save"] == changes
    assert f"1 run of order: {shipped.id}\n  event 6 is ActivityTaskScheduled ship_fast, but the code issued" in said
    assert f"1 run of refund: {refund.id}\n  this code has no workflow of that name" in said
    assert f"1 task of mail: {delayed.id}\n  this code does not take its input: mail has no argument 'cc'" in said
    assert f"7 tasks of text: {', '.join(it.id for it in unknown[:5])} and 2 more" in said
    assert "would strand 2 of 3 open runs and 8 of 9 tasks" in said
    assert (waiting.id in said, fine.id in said, "can go" in said) == (False, False, False)


def test_it_says_which_patches_can_go(client, shop, by_hand):
    old, new = by_hand(1), shop(2)
    run = start(client, old, "paid")
    assert "patch fast must stay, for 1 open run on its old branch\nok: " in check(new, 0)
    run.terminate()
    assert "patch fast can go once these builds have it or have gone (v1)" in check(new, 0)
    old.leave()
    assert "patch fast can go: no open run" in check(new, 0)


def test_a_rollback_would_strand_the_runs_that_took_a_patch(client, by_hand):
    old, new = by_hand(1, coupon=""), by_hand(2, coupon="")
    start(client, new)
    assert "the run took the patch fast" in check(old.shop, 1, "--build", "v1")


def test_work_on_a_list_that_was_given_up_is_stranded_and_another_apps_is_not(fleet, client):
    source = "from clockout import App\napp = App()\napp.activity(lambda: 1, name='send', task_list=%r)"
    fleet.worker(app=fleet.write("mailer", source % "mail")).term().exits()
    fleet.worker("--no-decider")
    client.quiet(all=True)
    client.enqueue(app.echo)
    client.enqueue(Activity.named("send"))
    client.enqueue(Activity.named("elsewhere").options(task_list="video"))
    said = fleet.launch("--check", app=fleet.write("mailer", source % "default")).exits(1).log
    assert "it waits on the list mail, which this code no longer serves" in said
    assert "1 of 1 task" in said


def test_it_reads_every_page_and_long_histories(client, shop, by_hand):
    hand = by_hand(1)
    runs = [client.start(hand.shop.code.order, {"item": "lamp"}) for _ in range(450)]
    for _ in range(1100):
        runs[0].signal("noise")
    runs[0].signal("paid")
    hand.work()
    client.enqueue_many(hand.shop.code.mail, [{"to": "a" * 3000}] * 1200)
    said = check(shop(2, is_fast="True"), 1)
    assert f"1 run of order: {runs[0].id}" in said
    assert "1 of 450 open runs and 0 of 1,200 tasks" in said


@pytest.mark.parametrize(
    ("code", "said"), [("{}['key']", "raised KeyError"), ("__import__('time').sleep(60)", "blocked")]
)
def test_code_that_fails_or_blocks_in_a_replay_is_reported(client, shop, by_hand, code, said):
    start(client, by_hand(1))
    assert said in check(shop(2, is_fast=code), 1)


def test_it_warns_of_what_may_go_wrong(client, shop, by_hand):
    old = by_hand(3)
    code = old.shop.code
    running = client.enqueue(code.mail, "a", cc="b")
    old.claim_tasks()
    losing = client.enqueue(code.price, old.shop.basket())
    unserved = client.enqueue(code.ship.options(task_list="abroad"), "post")
    said = check(shop(4, coupon="", lang=""), 0)
    assert f"warning: 1 task of mail: {running.id}\n  it is running, but could not run again" in said
    assert (
        f"warning: 1 task of price: {losing.id}\n  this code would drop a field: price: argument basket.coupon" in said
    )
    assert f"warning: 1 task of ship: {unserved.id}\n  it waits on the list abroad" in said


def test_it_rehearses_the_next_decision(client, shop, by_hand):
    run = start(client, hand := by_hand(1), "paid")
    run.signal("delivered")
    hand.decide(hand.shop.code.app)
    hand.claim_tasks()
    hand.complete(next(iter(hand.claims)), {"item": "lamp"})
    new = shop(2)
    file = new.folder / "shop.py"
    file.write_text(file.read_text().replace("def price(basket: Basket):", "def price(basket: Basket) -> int:"))
    assert "this code raised InvalidInput: the result of price" in check(new, 1)


def test_a_run_on_another_list_keeps_its_patch(client, shop, by_hand):
    hand = by_hand(1)
    client.start(hand.shop.code.order.options(decider_list="other"), {"item": "lamp"})
    hand.decide(hand.shop.code.app, "other")
    assert "patch fast must stay" in check(shop(2), 0)
