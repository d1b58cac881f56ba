"""The shortcut stores and rebuilds just what the long way does, and the usual values take it."""

import dataclasses
import enum
import math
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired
from unittest import mock
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, field_validator, model_validator
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from clockout import InvalidInput
from clockout._values.codec import Codec
from clockout._values.comparison import differences, newly_set
from clockout._values.encoding import dumps, loads
from clockout._values.kinds import Unusual
from clockout._values.shortcut import Shortcut

BERLIN = ZoneInfo("Europe/Berlin")


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Line(BaseModel):
    count: int = Field(1, gt=0)
    price: Decimal = Decimal(0)
    weight: float = 0
    when: datetime | None = None
    colour: Colour = Colour.RED
    more: dict[str, Any] = {}


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)

    first_line: Line | None = None
    other_name: int | str = 0


class Checked(BaseModel):
    name: str = ""
    when: AwareDatetime | None = None
    anything: Any = None

    @field_validator("name")
    @classmethod
    def _lower(cls, name):
        return name.lower()

    @model_validator(mode="after")
    def _not_root(self):
        assert self.name != "root"
        return self


class Tree(BaseModel):
    id: UUID | None = None
    left: "Tree | None" = None
    rest: list["Tree"] = []


@dataclasses.dataclass
class Cat:
    born: date
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    born: date
    kind: Literal["dog"] = "dog"


class Row(TypedDict):
    price: float
    pet: NotRequired[Annotated[Cat | Dog, Field(discriminator="kind")]]


ZONES = st.sampled_from([None, UTC, BERLIN, timezone(timedelta(hours=-3)), timezone(timedelta(seconds=61))])
MOMENTS = st.datetimes(datetime(1880, 1, 1), datetime(2040, 1, 1), timezones=ZONES)
MOMENTS |= st.sampled_from([datetime(2030, 10, 27, 2, 30, tzinfo=BERLIN, fold=fold) for fold in (0, 1)])
TEXTS = st.sampled_from(["", "a", "Root", "root", "ü", "\ud800", "$clockout", "1", "12:00:00.00000000095570"])
NUMBERS = st.sampled_from([0, 1, -1, 2**53 + 1, 2**70, True, 1.0, 0.1, 1e22, math.nan, math.inf])
DECIMALS = st.sampled_from([*map(Decimal, ("0", "1.10", "1E+3", "-0", "NaN"))])
SCALARS = st.none() | TEXTS | NUMBERS | DECIMALS | MOMENTS | st.dates() | st.uuids() | st.sampled_from([*Colour, (1,)])
ANYTHING = st.recursive(SCALARS, lambda it: st.lists(it, max_size=4) | st.dictionaries(TEXTS, it, max_size=3))


def models(kind, **fields):
    """With any of these fields set, and with nothing validated."""
    return st.fixed_dictionaries({}, optional=fields).map(lambda given: kind.model_construct(**given))


LINES = models(
    Line,
    count=NUMBERS,
    price=DECIMALS,
    weight=NUMBERS,
    when=MOMENTS,
    colour=st.sampled_from([*Colour, "red"]),
    more=st.dictionaries(TEXTS, ANYTHING, max_size=2),
)
TREES = st.recursive(models(Tree, id=st.uuids()), lambda it: models(Tree, left=it, rest=st.lists(it, max_size=3)))
PETS = st.builds(Cat, st.dates()) | models(Dog, born=st.dates())
ROWS = st.fixed_dictionaries({"price": NUMBERS}, optional={"pet": PETS, "other": TEXTS})


def many(values):
    """Enough to be walked a column at a time, with a few that differ."""
    return st.lists(values, min_size=1, max_size=3).map(lambda it: it * 16)


CASES = {
    "untyped": (Any, ANYTHING),
    "a model": (Line, LINES),
    "many models": (list[Line], many(LINES)),
    "many untyped parts": (Any, many(ANYTHING)),
    "many dicts": (Any, many(st.dictionaries(TEXTS | st.just(1), ANYTHING, max_size=2))),
    "many rows": (Any, many(st.fixed_dictionaries({"a": SCALARS, "b": st.lists(SCALARS, max_size=2)}))),
    "many trees": (list[Tree], many(TREES)),
    "many TypedDicts": (list[Row], many(ROWS)),
    "many with aliases": (list[Camel], many(models(Camel, first_line=LINES, other_name=TEXTS | NUMBERS))),
    "aliases": (Camel, models(Camel, first_line=LINES, other_name=TEXTS | NUMBERS)),
    "validators": (Checked, models(Checked, name=TEXTS, when=MOMENTS, anything=ANYTHING)),
    "a model that holds itself": (Tree | None, TREES),
    "a TypedDict": (Row, ROWS),
    "long lists": (dict[str, list[Decimal]], st.dictionaries(TEXTS, DECIMALS.map(lambda it: [it] * 20), max_size=2)),
    "datetimes": (list[datetime], st.lists(MOMENTS, max_size=5)),
}


def the_long_way():
    return mock.patch.multiple(Shortcut, stored=mock.Mock(side_effect=Unusual), restored=mock.Mock(side_effect=Unusual))


def outcome(action, *arguments):
    try:
        return action("it", *arguments)
    except InvalidInput as error:
        return InvalidInput, str(error)


@pytest.mark.parametrize("is_result", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_both_ways_store_and_rebuild_the_same(case, is_result):
    annotation, values = CASES[case]
    codec = Codec(annotation, is_result=is_result)

    @settings(max_examples=120)
    @given(values)
    def check(value):
        stored = outcome(codec.dump, value)
        with the_long_way():
            assert outcome(codec.dump, value) == stored
        if type(stored) is not tuple:
            arrived = codec.load("it", loads(dumps(stored)))
            with the_long_way():
                expected = codec.load("it", loads(dumps(stored)))
            unequal = [(it.sent, it.arrived) for it in differences(codec.shape, expected, arrived)]
            assert [it for it in unequal if repr(it) != repr((Decimal("NaN"),) * 2)] == []  # NaN never equals itself.
            assert [*newly_set(expected, arrived)] == []
            assert [*newly_set(arrived, expected)] == []

    check()


NOON = datetime(2030, 1, 1, 12, tzinfo=BERLIN)


@pytest.mark.parametrize("is_result", [False, True])
@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Any, {"rows": [{"price": Decimal("1.10"), "when": NOON}]}),
        (list[Line], [Line(when=NOON), Line(count=2, more={"id": UUID(int=1)})] * 10),
        (Any, [{"id": 1, "price": Decimal(2), "tags": [NOON]}, {"id": 2, "price": None, "tags": []}] * 20),
        (Camel, Camel(first_line=Line(), other_name="x")),
        (Checked, Checked(name="ann", when=NOON)),
        (Tree | None, Tree(left=Tree(rest=[Tree()]))),
        (Row, {"price": 1, "pet": Cat(date(2030, 1, 1))}),
    ],
)
def test_a_usual_value_takes_the_shortcut_both_ways(annotation, value, is_result):
    codec = Codec(annotation, is_result=is_result)
    long_ways = {name: mock.Mock(side_effect=AssertionError) for name in ("Survey", "Restoring")}
    with mock.patch.multiple("clockout._values.codec", **long_ways):
        assert codec.load("it", codec.dump("it", value)) == value


def test_the_note_of_many_models_lists_each_kind_of_note_once():
    stored = dumps(Codec(list[Line]).dump("it", [Line(count=2), Line(weight=2)] * 500))
    assert stored.count(b'"set"') == 2
