"""Searching by argument, in every status."""

import asyncio
import json
import random
from datetime import date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from rq import Queue

from clockout import Activity, AsyncClient, Client, InvalidInput
from clockout._incidents.finding import Page, page_of
from clockout._incidents.matching import parse_match
from clockout._incidents.search import Search
from clockout._incidents.sieve import Sieve
from clockout._tasks.job_arguments import described_in
from clockout._values.sealing import new_key
from clockout._vault import large
from tests.incidents import shop


@pytest.fixture
def hand(fleet):
    return shop.hand_for(fleet)


def found(client, match, **filters):
    return sorted(it.id for it in client.tasks(status="any", match=match, **filters))


@pytest.fixture
def one_of_each(client, hand):
    for id in ("completed", "failed", "running"):
        client.enqueue(shop.charge.options(id=id), 7)
    shop.fail(hand, "failed", "KeyError", "no price")
    hand.complete("completed")
    client.enqueue(shop.charge.options(id="cancelled"), 7).cancel()
    client.enqueue(shop.charge.options(id="queued"), 7)
    client.enqueue(shop.charge.options(id="other"), 77)


@pytest.mark.usefixtures("one_of_each")
def test_any_status_lists_the_open_tasks_and_then_those_that_have_ended(fleet, client):
    expected = ["running", "queued", "cancelled", "completed", "failed"]
    assert [it.id for it in client.tasks(status="any", match={"order": 7})] == expected
    assert [it["id"] for it in fleet.json("tasks", "--status", "any", "--match", " 7 ")] == expected
    assert [it.id for it in asyncio.run(AsyncClient(fleet.url).tasks(status="any", match={"*": 7}))] == expected
    assert [it.id for it in client.tasks(status="open", match={"order": 7})] == expected[:2]
    assert "order=77" in fleet.starter("tasks").stdout


@pytest.mark.usefixtures("one_of_each")
def test_an_action_on_any_status_takes_only_the_statuses_that_are_usual_for_it(client):
    actions = (client.retry_tasks, client.cancel_tasks, client.delete_tasks)
    assert [act(status="any", match={"order": 7}, dry_run=True) for act in actions] == [1, 2, 4]


def test_a_task_that_ends_during_a_search_of_any_status_is_found(client, hand, monkeypatch):
    client.enqueue(shop.charge.options(id="a"), 7)
    hand.claim_tasks()
    places = Search._open_places
    monkeypatch.setattr(Search, "_open_places", lambda it: (yield from (hand.complete("a"), places(it))[1]))
    assert found(client, {"order": 7}) == ["a"]


def test_arguments_given_by_position_match_and_are_listed_by_their_names(client, hand):
    client.enqueue(Activity.named("charge").options(id="by-name"), 7, "NOK")
    client.enqueue(shop.ship.options(id="only-by-position"), 7)
    assert found(client, {"order": 7, "currency": "NOK"}) == ["by-name"]
    assert found(client, {"parcel": 7}) == ["only-by-position"]
    assert found(client, {"currency": "EUR"}) == []
    assert [it.input for it in client.tasks()] == [{"order": 7, "currency": "NOK"}, {"parcel": 7}]


def test_a_default_matches_the_tasks_that_left_the_argument_out(client, hand):
    client.enqueue(shop.charge.options(id="left"), 1, extra={"currency": "USD"})
    client.enqueue(shop.charge.options(id="given"), 2, "USD")
    client.enqueue(shop.ship.options(id="parcel"), 3)
    assert found(client, {"currency": "EUR"}) == found(client, {"*": "EUR"}) == ["left"]
    assert found(client, {"currency": "USD"}) == ["given"]
    assert found(client, {"how.speed": "slow", "price": 5}) == ["parcel"]


def test_no_default_is_published_and_a_secret_one_cannot_be_guessed(server, fleet, client, hand):
    client.enqueue(shop.charge, 1)
    client.enqueue(shop.ship, 1)
    client.enqueue(shop.connect)
    published = b"".join(server.raw.hvals(fleet.store.keys.types + "activity"))
    assert [it for it in (b"EUR", b"hunter2", b"slow", b"keykey") if it in published] == []
    guesses = [{"password": "hunter2"}, {"how.token": "abc"}, {"how": {"speed": "slow", "token": "abc"}}]
    assert [found(client, it) for it in (*guesses, {"dsn": "HUNTER2"}, {"pin": 8633})] == [[]] * 5


def test_an_id_that_reads_as_a_number_with_an_exponent_is_only_text(client, hand):
    client.enqueue(shop.charge.options(id="number"), 12000)
    client.enqueue(shop.charge.options(id="text"), 1, "12e3")
    assert found(client, {"*": "12e3"}) == ["text"]


def test_a_value_alone_is_found_in_any_argument_part_or_header(client, hand):
    client.enqueue(shop.charge.options(id="argument"), 1, " acme ")
    client.enqueue(shop.charge.options(id="part"), 2, extra={"tags": ["acme"]})
    client.enqueue(shop.charge.options(id="header", headers={"tenant": "acme"}), 3)
    client.enqueue(shop.charge.options(id="acme"), 4, "acme inc", extra={"acme": 1})
    assert found(client, {"*": "acme"}) == ["argument", "header", "part"]
    assert found(client, parse_match(["acme", " 2"])) == ["part"]


def test_what_was_typed_loses_its_spaces():
    assert parse_match([" order = 7 ", "acme ", "*=a=b"]) == {"order": "7", "*": "acme", "*3": "a=b"}


@pytest.mark.parametrize("typed", [[" "], ["=7"], ["a=1", "a =2"]])
def test_a_match_that_means_nothing_is_refused(typed):
    with pytest.raises(InvalidInput, match="match"):
        parse_match(typed)


VALUES = [
    0,
    -0.0,
    1,
    1.0,
    -1,
    11,
    1.5,
    1e20,
    10**20,
    1e-7,
    True,
    False,
    None,
    "",
    " ",
    "1",
    " 1",
    "1.50",
    "true",
    "EUR",
]
VALUES += [
    "a b",
    "a-b",
    "a%b",
    "[a]",
    'a"b',
    "a\\b",
    "a/b",
    "a\nb",
    "é",
    "日本",
    "a\0b",
    Decimal("1.50"),
    date(2030, 1, 2),
]
VALUES += [[1, "EUR"], {"extra": 1}, {"currency": 1}, (1, 2), {"a": Decimal(1)}, {"$clockout": 1}, "x" * 5000]


@pytest.mark.parametrize("is_sealed", [False, True])
def test_the_sieve_holds_back_no_task_that_matches(fleet, hand, monkeypatch, is_sealed):
    client, chance = Client(fleet.url, keys=new_key() if is_sealed else None), random.Random(1)
    for value in VALUES:
        headers = {"tenant": value} if value in ("1", " 1", "é", 'a"b') else {}
        client.enqueue(shop.charge.options(headers=headers), chance.choice([1, 11]), extra=value)
        client.enqueue(Activity.named("charge"), 1, chance.choice(["EUR", "1"]), "", value)
    matches = [{key: value} for value in VALUES for key in ("extra", "*")]
    matches += [{key: value} for value in (1, "é", 'a"b', "EUR") for key in ("tenant", "currency", "extra.a", "order")]
    sifted = [found(client, it) for it in matches]
    monkeypatch.setattr(Sieve, "read", lambda _, ranges: fleet.store.batch(ranges))
    assert sifted == [found(client, it) for it in matches]
    assert all(sifted[: 2 * len(VALUES)])


@pytest.mark.parametrize("match", [{"order": 1}, {"*": 1}, {"currency": "EUR"}])
def test_few_tasks_that_do_not_match_leave_redis(client, hand, monkeypatch, match):
    client.enqueue_many(shop.charge, [{"order": it, "currency": "USD"} for it in range(2, 3000)])
    client.enqueue(shop.charge.options(id="wanted"), 1)
    examined, has_values = [], Search._has_values
    monkeypatch.setattr(Search, "_has_values", lambda it, row: examined.append(row) or has_values(it, row))
    assert found(client, match) == ["wanted"]
    assert len(examined) <= 101


@pytest.mark.usefixtures("hand")
@pytest.mark.parametrize("is_sealed", [False, True])
def test_a_decimal_is_found_by_its_value_and_text_only_by_its_spelling(fleet, is_sealed):
    client = Client(fleet.url, keys=new_key() if is_sealed else None)
    client.enqueue(shop.ship.options(id="annotated"), 1, price=Decimal("20.90"))
    client.enqueue(shop.ship.options(id="whole"), 1, price=Decimal("20.00"))
    client.enqueue(shop.ship.options(id="other"), 1, price=Decimal("20.901"))
    client.enqueue(shop.charge.options(id="bare"), 1, extra=Decimal("20.90"))
    client.enqueue(shop.charge.options(id="inner"), 1, extra={"a": Decimal("20.90")})
    client.enqueue(shop.charge.options(id="text"), 1, "20.90", extra="20.90")
    assert found(client, {"price": 20.9}) == found(client, {"price": "20.900"}) == ["annotated"]
    assert found(client, {"price": 20}) == ["whole"]
    assert (found(client, {"extra": 20.9}), found(client, {"extra.a": 20.9})) == (["bare"], ["inner"])
    assert found(client, {"*": 20.9}) == ["annotated", "bare", "inner"]


def test_a_listing_says_that_an_input_is_large_and_does_not_fetch_it(client, monkeypatch):
    client.enqueue(shop.charge, 1, extra="x" * 200_000)
    monkeypatch.delattr(large, "read")
    (task,) = client.tasks()
    assert (task.input, task.sealed, task.large["input"] // 1000) == (None, [], 200)


def test_a_listing_opens_a_sealed_input_only_with_its_key(fleet, client):
    with_key = Client(fleet.url, keys=new_key())
    with_key.enqueue(shop.charge, 1)
    listed = [*with_key.tasks(), *client.tasks()]
    assert [(it.input, it.sealed) for it in listed] == [({"order": 1}, []), (None, ["input"])]


def test_rq_jobs_are_found_by_the_arguments_in_their_descriptions(server, client):
    queue = Queue(connection=server.raw)
    queue.enqueue("shop.bill", 7, "x" * 100, country="NO", rush=True, job_id="a")
    queue.enqueue("shop.bill", 77, country="DE", job_id="b")
    queue.enqueue("shop.bill", 7, description="Somebody's own words", job_id="c")
    for match in ({"*": 7}, {"country": "NO"}, {"rush": True}):
        assert found(client, match, name="shop.bill") == ["a"]
    assert [it.input for it in client.tasks()][1:] == [{"*args": [77], "country": "DE"}, None]


@pytest.mark.parametrize(
    ("description", "input"),
    [
        ("f()", {}),
        ("f('a, b=1', c=[1, 2])", {"*args": ["a, b=1"], "c": [1, 2]}),
        ("f(datetime.date(2030, 1, 2), n=1)", {"*args": ["datetime.date(2030, 1, 2)"], "n": 1}),
        (f"f('{'a, ' * 24}bc..., n=1)", {"*args": [f"'{'a, ' * 24}bc..."], "n": 1}),
        ("f(b'a', n=nan)", {"*args": ["b'a'"], "n": "nan"}),
        ("Send the mail (again)", None),
    ],
)
def test_a_description_is_read_as_far_as_it_can_be(description, input):
    assert json.dumps(described_in(description)) == json.dumps(input)


def test_a_groups_label_takes_exactly_that_group(client, hand):
    errors = [("Timeout", "slow", None), ("Timeout", "slow", "a.py"), ("TimeoutError", "Timeout at no line", "my b.py")]
    for number, error in enumerate(errors):
        client.enqueue(shop.charge.options(id=f"t{number}"), number)
        shop.fail(hand, f"t{number}", *error)
    groups = {it.label: [task.id for task in client.tasks(error=it.label)] for it in client.group_tasks()}
    assert groups == {"Timeout at no line": ["t0"], "Timeout at a.py:7": ["t1"], "TimeoutError at my b.py:7": ["t2"]}


@pytest.mark.parametrize(
    ("count", "offset", "page"),
    [(5, 2, (2, [2, 3], True)), (5, 6, (4, [4], False)), (4, 4, (2, [2, 3], False)), (0, 4, (0, [], False))],
)
def test_a_page_beyond_the_end_is_the_last_one(count, offset, page):
    assert page_of(range(count), offset, 2) == Page(*page)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "UTC"])
@pytest.mark.parametrize("microsecond", [0, 120_000])
def test_a_time_with_a_zone_is_shown_and_found_as_people_write_it(fleet, client, zone, microsecond):
    at = datetime(2027, 10, 31, 2, 30, 0, microsecond, ZoneInfo(zone), fold=1)
    client.enqueue(shop.remind.options(id="sought"), at)
    client.enqueue(shop.remind.options(id="other"), at.replace(minute=31))
    written = at.isoformat().replace("+00:00", "Z")
    assert f'{{"at": "{written}"}}' in fleet.starter("show", "sought").stdout
    for text in (written, client.task("sought").describe().input["at"]):
        assert found(client, {"at": text}) == found(client, {"*": text}) == ["sought"]


def test_show_cuts_a_long_value_and_its_json_has_all(fleet, client):
    client.enqueue(shop.charge.options(id="long"), 7, extra="x" * 50_000)
    shown = fleet.starter("show", "long").stdout
    assert len(shown) < 5000
    assert "--json has all of it" in shown
    assert fleet.json("show", "long")["input"]["extra"] == "x" * 50_000


def test_retrying_a_run_says_what_to_do_instead(fleet, client):
    run = client.start(shop.on_one_worker)
    done = fleet.starter("retry", run.id, status=1)
    assert "is a run, not a task. To try its failed step again, reset it to last-failure" in done.stderr


def test_a_datetime_for_a_delay_is_pointed_to_run_at():
    with pytest.raises(InvalidInput, match="For a datetime, use run_at"):
        shop.charge.options(delay=datetime(2040, 1, 1, tzinfo=ZoneInfo("UTC")))
