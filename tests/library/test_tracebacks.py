"""A traceback's lines are remembered for each stack, and read just as Python's own do."""

import traceback

import pytest

from clockout._values.stored_errors import traceback_of


def refuse(number):
    return 1 / number + {}[number]  # Two failures on one line, which only the underlining tells apart.


def with_a_cause(number):
    try:
        refuse(number)
    except Exception as error:
        raise ValueError(number) from error


def in_a_handler(number):
    try:
        with_a_cause(number)
    except ValueError:
        refuse(1 - number)


def in_a_group(number):
    raise ExceptionGroup("two", [caught(in_a_handler, number), KeyError("never raised")])


def without_end(number):
    without_end(number + 1)


def caught(action, number):
    try:
        action(number)
    except Exception as error:
        return error


@pytest.mark.parametrize("action", [refuse, with_a_cause, in_a_handler, in_a_group, without_end])
def test_it_is_what_python_prints_whatever_failed_before(action):
    for number in (0, 1, 0, 1):
        error = caught(action, number)
        assert traceback_of(error) == "".join(traceback.format_exception(error))


def test_equal_code_in_another_file_is_not_taken_for_it():
    for file in ("one.py", "other.py"):
        assert f'File "{file}"' in traceback_of(caught(exec, compile("1 / 0", file, "exec")))
