"""A value that another library made arrives equal, or is refused by name at once."""

from datetime import date, datetime, timedelta
from typing import Any

import attrs
import numpy
import pytest
from django.utils.datastructures import MultiValueDict
from django.utils.functional import lazystr
from django.utils.safestring import SafeString

from clockout import InvalidInput
from tests.library.test_annotations import echo_of
from tests.library.test_callables import result_of


@attrs.define
class Point:
    x: int


def subclass(base):
    return type(f"Their{base.__name__}", (base,), {})


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        *((type(it), subclass(type(it))(it)) for it in ("a", 3, 1.5, {"a": 1}, [1])),
        (datetime, subclass(datetime)(2027, 3, 1, 9)),
        (date, subclass(date)(2027, 3, 1)),
        (str, SafeString("<b>")),
        (Any, SafeString("<b>")),
        (int, numpy.int64(3)),
        (float, numpy.float32(0.1)),
        (bool, numpy.True_),
        (str, numpy.str_("a")),
    ],
)
def test_it_arrives_equal(annotation, value):
    assert result_of(echo_of(annotation), value) == value


@pytest.mark.parametrize(
    ("annotation", "value", "named"),
    [
        (int, numpy.int64(2**62 + 1), "int64"),
        (list[int], numpy.array([1, 2**62 + 1]), r"\[1\] is of type int64"),
        (dict[str, float], {"a": numpy.complex128(1 + 2j)}, "complex128"),
        (timedelta, numpy.timedelta64(5, "ns"), "timedelta64"),
        (Any, numpy.int64(3), "int64"),
        (dict[str, str], MultiValueDict({"a": ["1", "2"]}), "MultiValueDict"),
        (str, lazystr("a"), "__proxy__"),
        (Point, Point(1), "Point"),
        (Any, Point(1), "Point"),
    ],
)
def test_it_is_refused_by_name(annotation, value, named):
    with pytest.raises(InvalidInput, match=f"echo: argument value.*{named}"):
        result_of(echo_of(annotation), value)


def test_text_that_was_marked_safe_is_plain_again():
    assert type(result_of(echo_of(str), SafeString("<b>"))) is str
