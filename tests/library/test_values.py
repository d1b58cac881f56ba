"""A value arrives equal, or is refused by name before it is stored."""

import collections
import dataclasses
import enum
import json
import os
import subprocess
import sys
import typing
import uuid
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

import pydantic
import pytest
from dateutil import tz
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, RootModel
from typing_extensions import TypedDict

from clockout import InvalidInput
from clockout._app.definitions import Definition
from clockout._app.published import Published
from clockout._app.signature import Signature
from clockout._values import message_payloads
from clockout._values.codec import ANY, Codec, writes_as_first_release
from clockout._values.encoding import dumps
from tests.support.fleet import ROOT

BERLIN = ZoneInfo("Europe/Berlin")
EVE = datetime(2027, 3, 27, 9, tzinfo=BERLIN)
SECOND_PASS = datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=BERLIN)


@dataclasses.dataclass(frozen=True)
class Charge:
    amount: int


@dataclasses.dataclass(frozen=True)
class Refund:
    amount: int


@dataclasses.dataclass(frozen=True)
class Tip(Charge):
    note: str


class Event(BaseModel, frozen=True):
    id: int


class Signup(Event, frozen=True):
    email: str


class Meeting(BaseModel):
    at: datetime = Field(alias="startsAt")
    about: Any = None


class Note(BaseModel):
    at: Any
    text: str


class Alarm(BaseModel):
    at: datetime


@dataclasses.dataclass
class Booking:
    start: Annotated[datetime, Field(alias="from")]
    end: datetime = dataclasses.field(init=False)

    def __post_init__(self):
        self.end = self.start + timedelta(days=1)


class Cached(BaseModel):
    _seen: int = 0


class Stamp(NamedTuple):
    at: datetime
    more: Any


class Address(TypedDict):
    street: str
    since: datetime


class Colour(enum.StrEnum):
    RED = "red"


class Size(enum.IntEnum):
    SMALL = 1


class Corner(enum.Enum):
    TOP = (0, 1)
    NONE = "none"


class Nameless(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=1)

    def dst(self, moment):
        return None


def through_json(annotation, value):
    codec = Codec(annotation)
    return codec.load("it", json.loads(dumps(codec.dump("it", value))))


def exactly(value):
    """All that a program could tell about a value, worked out without the code under test."""
    if isinstance(value, datetime | time):
        return type(value), value.isoformat(), value.fold, getattr(value.tzinfo, "key", None)
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return type(value), exactly(vars(value)), frozenset(getattr(value, "model_fields_set", ()))
    if isinstance(value, dict):
        return type(value), frozenset((exactly(key), exactly(part)) for key, part in value.items())
    if isinstance(value, set | frozenset):
        return type(value), frozenset(map(exactly, value))
    if isinstance(value, list | tuple | collections.deque):
        return type(value), tuple(map(exactly, value))
    return type(value), repr(value)


class Kind(NamedTuple):
    annotation: Any
    values: st.SearchStrategy
    is_hashable: bool = True
    # Whether JSON can tell all its values apart, so that none may be refused.
    is_sure: bool = True


ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=-3)), BERLIN, ZoneInfo("Europe/Paris"), ZoneInfo("UTC")])
MOMENTS = st.datetimes(datetime(1850, 1, 1), datetime(2200, 1, 1), timezones=ZONES) | st.just(SECOND_PASS)
SMALL = st.integers(0, 2)
LEAVES = [
    Kind(int, st.integers()),
    Kind(bool, st.booleans()),
    Kind(float, st.floats(allow_nan=False, allow_infinity=False)),
    Kind(str, st.text(max_size=3) | st.sampled_from(["red", "1", "2027-03-27", "P1D", str(uuid.UUID(int=1))])),
    Kind(type(None), st.none()),
    Kind(bytes, st.binary(max_size=3), is_sure=False),  # A model writes them as UTF-8.
    Kind(Decimal, st.decimals(-9, 9, places=2)),
    Kind(uuid.UUID, st.uuids()),
    Kind(PurePosixPath, st.just(PurePosixPath("/a b"))),
    Kind(date, st.dates()),
    Kind(datetime, MOMENTS),
    Kind(datetime, MOMENTS),
    Kind(time, st.times(timezones=ZONES)),
    Kind(timedelta, st.timedeltas(timedelta(days=-9999), timedelta(days=9999))),
    Kind(Colour, st.just(Colour.RED)),
    Kind(Size, st.just(Size.SMALL)),
    Kind(Corner, st.sampled_from(Corner), is_sure=False),
    Kind(Literal["red", 1], st.sampled_from(["red", 1])),
    Kind(Refund, st.builds(Refund, SMALL)),
    Kind(Charge, st.builds(Charge, SMALL) | st.builds(Tip, SMALL, st.just("x")), is_sure=False),
    Kind(Event, st.builds(Event, id=SMALL) | st.builds(Signup, id=SMALL, email=st.just("x")), is_sure=False),
]


@st.composite
def compounds(draw, kinds):
    one, other = draw(kinds), draw(kinds)
    a, b, some = one.annotation, other.annotation, st.lists(one.values, max_size=3)
    is_hashable, is_sure = one.is_hashable and other.is_hashable, one.is_sure and other.is_sure
    model = pydantic.create_model("Model", a=(a, Field(alias="A")), b=(b, ...))
    record = dataclasses.make_dataclass("Record", [("a", a), ("b", b)], frozen=True)
    pair, typed = NamedTuple("Pair", [("a", a), ("b", b)]), TypedDict("Typed", {"a": a, "b": b})
    choices = [
        Kind(typing.Union[a, b], one.values | other.values, is_hashable, False),  # noqa: UP007
        Kind(typing.Union[b, a], one.values | other.values, is_hashable, False),  # noqa: UP007
        Kind(list[a], some, False, one.is_sure),
        Kind(collections.deque[a], some.map(collections.deque), False, one.is_sure),
        Kind(tuple[a, ...], some.map(tuple), one.is_hashable, one.is_sure),
        Kind(tuple[a, b], st.tuples(one.values, other.values), is_hashable, is_sure),
        Kind(dict[str, a], st.dictionaries(st.text(max_size=2), one.values, max_size=2), False, one.is_sure),
        Kind(model, st.builds(model.model_construct, a=one.values, b=other.values), False, is_sure),
        Kind(record, st.builds(record, one.values, other.values), is_hashable, is_sure),
        Kind(pair, st.builds(pair, one.values, other.values), is_hashable, is_sure),
        Kind(typed, st.fixed_dictionaries({"b": other.values, "a": one.values}), False, is_sure),
    ]
    if one.is_hashable:
        choices += [
            Kind(set[a], some.map(set), False, one.is_sure),
            Kind(frozenset[a], some.map(frozenset), True, one.is_sure),
            Kind(dict[a, b], st.dictionaries(one.values, other.values, max_size=2), False, False),
        ]
    return draw(st.sampled_from(choices))


@settings(max_examples=400)
@given(st.recursive(st.sampled_from(LEAVES), compounds, max_leaves=5), st.data())
def test_generated_values_arrive_equal_or_are_refused(kind, data):
    value, codec = data.draw(kind.values), Codec(kind.annotation)
    try:
        stored = dumps(codec.dump("it", value))
    except InvalidInput as error:
        refusal = str(error)
    else:
        assert exactly(codec.load("it", json.loads(stored))) == exactly(value)
        return
    assert refusal.startswith("it")
    assert not kind.is_sure, refusal


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (datetime, EVE),
        (datetime, SECOND_PASS),
        (datetime, datetime(2027, 3, 28, 2, 30, tzinfo=BERLIN)),  # The clocks skip it.
        (datetime, datetime(2027, 1, 1, fold=1)),
        (datetime | None, EVE),
        (pydantic.AwareDatetime, EVE),
        (time, time(9, tzinfo=BERLIN)),
        (list[datetime], [EVE, EVE.astimezone(ZoneInfo("Europe/Paris")), EVE.astimezone(timezone(timedelta(hours=1)))]),
        (dict[datetime, set[datetime]], {EVE: {SECOND_PASS, EVE}}),
        (Meeting, Meeting(startsAt=SECOND_PASS)),
        (RootModel[list[datetime]], RootModel[list[datetime]]([EVE])),
        (Stamp, Stamp(EVE, 1)),
        (Stamp, Stamp(EVE, EVE)),
        (Meeting, Meeting(startsAt=EVE, about={1})),
        (Event | Note | Alarm, Alarm(at=EVE)),
        (Booking, Booking(EVE)),
        (Address, {"since": EVE, "street": "x"}),
        (Sequence[datetime], [EVE]),
        (Iterable[Charge], [Charge(1)]),
        (Charge | Refund, Charge(5)),
        (Event | Signup, Signup(id=1, email="x")),
    ],
)
def test_it_arrives_exactly(annotation, value):
    assert exactly(through_json(annotation, value)) == exactly(value)


def test_another_librarys_zone_arrives_as_a_zoneinfo():
    assert exactly(through_json(datetime, SECOND_PASS.replace(tzinfo=tz.gettz("Europe/Berlin")))) == exactly(
        SECOND_PASS
    )


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (Charge | Refund, Refund(5), "it is of type Refund, and would arrive as Charge"),
        (list[Event], [Signup(id=1, email="x")], r"it\[0\] is of type Signup, and would arrive as its base, Event"),
        (Charge, Tip(1, "x"), "Name Tip in the annotation"),
        (str | Decimal, Decimal("1.10"), "it is of type Decimal, and would arrive as str"),
        (str | Colour, Colour.RED, "it is of type Colour"),
        (list[int] | tuple[int, ...], (1,), "it is of type tuple"),
        (tuple[datetime, Any] | Stamp, Stamp(EVE, 1), "it is of type Stamp, and would arrive as tuple"),
        (list[Stamp | tuple[datetime, Any]], [(EVE, 1)], r"it\[0\] is of type tuple, and would arrive as Stamp"),
        (dict[int | str, int], {1: 1}, "it's key is of type int"),
        (dict[Literal[1] | bool, int], {1: 0}, "is of type int, and would arrive as bool"),
        (dict, {1: 1, "1": 2}, "it has keys that JSON would write alike"),
        (dict[int, int], {1: 1, "1": 2}, "it.1 would be left out"),
        (Address, {"since": EVE, "street": "x", "flat": 2}, "it.flat would be left out"),
        (Annotated[int, pydantic.AfterValidator(lambda it: it + 1)], 1, "2 would become 3"),
        (Charge, Charge("many"), "it.amount: Input should be a valid integer"),
        (datetime, EVE.replace(tzinfo=Nameless()), "a time zone that has no name"),
        (Meeting, Meeting(startsAt=EVE, about=Event(id=1)), "it.about is of type Event, which only an annotation can"),
    ],
)
def test_what_would_arrive_changed_is_refused_by_name(annotation, value, message):
    with pytest.raises(InvalidInput, match=message):
        Codec(annotation).dump("it", value)


def test_a_private_attribute_that_would_be_lost_is_refused():
    cached = Cached()
    assert through_json(Cached, cached) == cached
    cached._seen = 1
    with pytest.raises(InvalidInput, match=r"it\._seen would not arrive as it is"):
        Codec(Cached).dump("it", cached)


@pytest.mark.parametrize(
    ("annotation", "value", "arrives"),
    [
        (Any, [Colour.RED, Size.SMALL], ["red", 1]),
        (list, [Colour.RED, Size.SMALL], ["red", 1]),
        (int, "5", 5),
        (Charge, {"amount": "5"}, Charge(5)),
        (Charge, Charge(Size.SMALL), Charge(1)),
        (Charge, Charge(1.0), Charge(1)),
        (tuple[int, int], [1, 2], (1, 2)),
        (list[str], set("cab"), ["a", "b", "c"]),
    ],
)
def test_validation_still_converts(annotation, value, arrives):
    assert exactly(through_json(annotation, value)) == exactly(arrives)


def test_a_time_with_its_zone_is_still_rfc_3339():
    stored = Codec(datetime).dump("it", EVE)
    assert datetime.fromisoformat(stored) == pydantic.TypeAdapter(datetime).validate_python(stored) == EVE


def test_a_zone_that_the_receiver_lacks_is_an_error():
    stored = Codec(datetime).dump("it", EVE).replace("78+", "79+")
    with pytest.raises(InvalidInput, match="'Europe/Berlio', which is unknown here"):
        Codec(datetime).load("it", stored)


def test_an_old_history_is_given_what_the_first_release_wrote():
    before = writes_as_first_release.set(True)
    try:
        assert Codec(tuple[datetime, Charge]).dump("it", (EVE, Tip(1, "x"))) == [
            "2027-03-27T09:00:00+01:00",
            {"amount": 1},
        ]
    finally:
        writes_as_first_release.reset(before)


def test_a_value_has_the_same_json_in_every_process():
    source = """
import pydantic
from clockout._values.codec import Codec
class Tagged(pydantic.BaseModel):
    tags: set[str]
    groups: list[frozenset[frozenset[str] | None]]
words = [str(number) + "x" for number in range(20)]
print(Codec(Tagged).dump("it", Tagged(tags=words, groups=[[None, *map(frozenset, words)]])))
print(Codec().dump("it", [set(words), frozenset(map(tuple, words))]))
print(Codec(set[str]).dump("it", words), Codec(list[str]).dump("it", set(words)))
"""
    printed = {
        subprocess.check_output([sys.executable, "-c", source], cwd=ROOT, env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(printed) == 1


def signalled(annotation, payload):
    event = json.loads(dumps(message_payloads.signal("go", payload)))
    return message_payloads.load(ANY if annotation is Any else Codec(annotation), event)


@pytest.mark.parametrize(
    ("annotation", "payload"),
    [
        (datetime, SECOND_PASS),
        (Meeting, Meeting(startsAt=EVE, about=[1])),
        (Charge | Refund, Refund(5)),
        (dict[str, list[Charge | Refund]], {"a": [Refund(5), Charge(5)]}),
        (str | Decimal, Decimal("1.10")),
        (str | Colour, Colour.RED),
    ],
)
def test_a_signal_arrives_exactly_under_its_type(annotation, payload):
    assert exactly(signalled(annotation, payload)) == exactly(payload)


def test_a_signal_does_not_fit_where_no_annotation_names_its_class():
    with pytest.raises(InvalidInput, match="signal go is of type Meeting, which only an annotation can rebuild"):
        signalled(Any, Meeting(startsAt=EVE))


def test_a_model_that_is_signalled_to_a_dict_keeps_its_values():
    assert exactly(signalled(dict, Meeting(startsAt=EVE))) == exactly({"startsAt": EVE, "about": None})


def test_a_signal_that_would_lose_its_fields_does_not_fit():
    with pytest.raises(InvalidInput, match="signal go is of type Signup, and would arrive as its base, Event"):
        signalled(Event, Signup(id=1, email="x"))


def by_name(annotation, value):
    """What a function gets from a caller that has only its published schema."""

    def function(it): ...

    function.__annotations__ = {"it": annotation}
    signature = Signature("f", function)
    target = Definition("activity", None, "f", {}).as_published(Published("f", {}, signature.schema()))
    first, second = (target.prepare(*call).input for call in (([value], {}), ([], {"it": value})))
    assert first["args"] == [second["kwargs"]["it"]]
    return signature.load_input(**first)[1]["it"]


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (datetime | None, SECOND_PASS),
        (dict[str, list[Meeting]], {"a": [Meeting(startsAt=EVE)]}),
        (Charge | Refund, Charge(5)),
        (Event | Signup, Signup(id=1, email="x")),
    ],
)
def test_a_call_by_name_arrives_exactly(annotation, value):
    assert exactly(by_name(annotation, value)) == exactly(value)


@pytest.mark.parametrize(("annotation", "value"), [(Charge | Refund, Refund(5)), (list[Charge], [Tip(1, "x")])])
def test_a_call_by_name_that_would_arrive_changed_is_refused(annotation, value):
    with pytest.raises(InvalidInput, match=r"f: argument it.* would arrive as Charge"):
        by_name(annotation, value)
