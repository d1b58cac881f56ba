"""The seam between Python and Lua: what is declared once is read by name on both sides."""

import enum
import shutil
from datetime import UTC, datetime
from typing import NamedTuple

import pytest

from clockout import Refused
from clockout._redis import vocabulary
from clockout._redis.scripts import library
from clockout._redis.scripts.script import Script, WhenFull
from tests.support import stored


class Colour(enum.StrEnum):
    RED = "red"


class Part(NamedTuple):
    name: str
    sizes: list[int]
    colour: Colour | None


class Whole(NamedTuple):
    is_new: bool
    spare: Part | None
    parts: list[Part]
    count: int | None


def declared(file, when_full):
    return lambda declaration: Script(file, when_full, declaration, checks_format=True)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a Lua file beside a copy of the real library."""
    shutil.copytree(library.ROOT, tmp_path / "lua", ignore=shutil.ignore_patterns("*.py*", "_console"))
    monkeypatch.setattr(library, "ROOT", tmp_path / "lua")
    forget_library()
    yield lambda name, text: (tmp_path / "lua" / name).write_text(text)
    forget_library()


def forget_library():
    for cached in (library._definitions, library._cut_at_names, library._shadowed_in):
        cached.cache_clear()


def test_every_lua_file_is_library_or_a_declared_script():
    files = {path.relative_to(library.ROOT).as_posix() for path in library.ROOT.glob("**/*.lua")}
    assert {name for name in files if "lib/" not in name} == {*stored.scripts(), library.PROLOGUE}


@pytest.mark.parametrize("file", sorted(stored.scripts()))
def test_a_script_uses_only_what_is_declared_and_uses_every_argument(file):
    declared = stored.scripts()[file]
    text = declared.assemble(vocabulary.names("rq"), with_flags=True).text
    assert [name for name in declared._arguments if f"args.{name}" not in text] == []


@pytest.mark.parametrize(
    "whole",
    [
        Whole(False, None, [], None),
        Whole(True, Part("é", [], Colour.RED), [Part("a", [1, 2], None), Part("b", [0], Colour.RED)], 0),
    ],
)
def test_a_record_comes_back_as_it_went(write, fleet, whole):
    write(
        "echo.lua",
        """local function part(it) return Part({colour = it.colour, name = it.name, sizes = it.sizes}) end
        local given, parts = args.whole, {}
        for i, it in ipairs(given.parts) do parts[i] = part(it) end
        return Whole({count = given.count, parts = parts, spare = given.spare and part(given.spare),
          is_new = given.is_new})""",
    )

    @declared("echo.lua", WhenFull.RUN)
    def echo(*, whole: Whole) -> Whole: ...

    assert echo(fleet.store, whole=whole) == whole


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("return args.di", "args.di"),
        ("return Key.jobs", "Key.jobs"),
        ("return Tusk.get(args.id, 'status')", "Tusk"),
        ("local run = Run.read(args.id, 'status', 'clam')", "Run.clam"),
        ("Run.set(args.id, {note = StopReason.BORED})", "StopReason.BORED"),
        ("return Part({nmae = 'x'})", "Part.nmae"),
    ],
)
def test_a_misspelt_name_is_refused_with_its_line(write, line, name):
    write("typo.lua", f"-- A comment.\n\n{line}\n")

    @declared("typo.lua", WhenFull.RUN)
    def typo(*, id: str) -> Part: ...

    with pytest.raises(NameError, match=f"typo.lua:3: {name} is not declared"):
        typo.assemble(vocabulary.names("rq"), with_flags=True)


@pytest.mark.parametrize(
    "line", ["local a, ring = 1, 2", "for _, ring in ipairs({}) do end", "local function ring() end"]
)
def test_a_local_with_the_name_of_a_library_function_is_refused(write, line):
    write("shadow.lua", line)

    @declared("shadow.lua", WhenFull.RUN)
    def shadow() -> None: ...

    with pytest.raises(SyntaxError, match=r"shadow\.lua:1: ring is already defined at _redis/lua/lib/bells\.lua"):
        shadow.assemble(vocabulary.names("rq"), with_flags=True)


def test_a_library_function_may_not_use_a_higher_layer(write):
    write("_redis/lua/lib/upward.lua", "function reach_up(id)\n  return load_task(id)\nend\n")
    write("calls.lua", "return reach_up('1')")

    @declared("calls.lua", WhenFull.RUN)
    def calls() -> None: ...

    with pytest.raises(SyntaxError, match=r"upward\.lua:1: load_task is in a higher layer"):
        calls.assemble(vocabulary.names("rq"), with_flags=True)


@pytest.mark.parametrize("line", ["return task.lsit", "update_task(task, {note = 'a',\n lsit = 'b'})"])
def test_a_field_that_no_task_has_is_refused(write, line):
    write("typo.lua", f"local task = load_task('1')\n{line}\n")

    @declared("typo.lua", WhenFull.RUN)
    def typo() -> None: ...

    with pytest.raises(NameError, match=r"typo\.lua:2: a task has no field lsit"):
        typo.assemble(vocabulary.names("rq"), with_flags=True)


def test_an_error_in_lua_cites_its_file_and_line(write, fleet):
    write(
        "_redis/lua/lib/broken.lua",
        "-- A comment.\nfunction add_nothing(id)\n  Run.set(id,\n    {note = 1})\n  return id + nil\nend\n",
    )
    write("calls.lua", "return add_nothing('1')")

    @declared("calls.lua", WhenFull.RUN)
    def calls() -> None: ...

    with pytest.raises(Refused, match=r"lib/broken\.lua:5: attempt to perform arithmetic") as caught:
        calls(fleet.store)
    assert "user_script" not in str(caught.value)


def test_a_command_that_redis_refuses_cites_its_file_and_line(fleet, server):
    server.raw.set("rq:clockout:list:default", "no list")
    with pytest.raises(Refused, match=r"WRONGTYPE.*tasks/lua/lib/waiting\.lua:\d+") as caught:
        stored.enqueue(fleet.store, ["a"])
    number = int(str(caught.value).rpartition(":")[2])
    assert (
        "call(verb, Key.task_list" in (library.ROOT / "_tasks/lua/lib/waiting.lua").read_text().splitlines()[number - 1]
    )


def test_timestamps_follow_the_calendar(write, fleet):
    write(
        "dates.lua",
        """local found = {}
        for i, time in ipairs(args.times) do
          wall_seconds, wall_micros, rq_timestamp = time, 7, false
          found[i] = rq_now()
        end
        return found""",
    )

    @declared("dates.lua", WhenFull.RUN)
    def dates(*, times: list[int]) -> list[str]: ...

    times = range(0, 140 * 365 * 86400, 86400 - 61)  # Past 2100, which is no leap year.
    expected = [f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%S}.000007Z" for time in times]
    assert dates(fleet.store, times=list(times)) == expected


def run(write, fleet, text):
    write("case.lua", text)

    @declared("case.lua", WhenFull.RUN)
    def case(*, id: str) -> str: ...

    return case(fleet.store, id="a")


@pytest.mark.parametrize(
    "text",
    [
        "--[[\nreturn 'ran'\n--]]",
        "--[==[ a ]==] return 'b'",
        "return [[whole]]",
        "return [=[a]=]",
        "return 'a\\\nwhole'",
    ],
)
def test_a_long_comment_or_string_is_refused(write, fleet, text):
    with pytest.raises(SyntaxError, match=r"case\.lua:1: .* opens a long comment or string"):
        run(write, fleet, text)


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        ("return 'a'..whole(3)", "a3"),
        ("return 'a'..Run.key(args.id)..args.id", "arq:clockout:run:aa"),
        ("return type(''..wall_text())", "string"),
        ("local it = {wall_text = function() return 'own' end}\nreturn it:wall_text()", "own"),
        ("return '[[' -- It's [[ no string.", "[["),
        ("local run = Run.read(args.id, 'status')\nrun.own = 'set'\nreturn run.own", "set"),
        ("local run = Run.read(args.id, 'status')\nfor _, run in ipairs({{a = 'b'}}) do\n  return run.a\nend", "b"),
    ],
)
def test_a_script_means_what_it_means_to_lua(write, fleet, text, reply):
    assert run(write, fleet, text) == reply


def test_a_misspelt_name_is_refused_after_two_dots(write, fleet):
    with pytest.raises(NameError, match=r"args\.di is not declared"):
        run(write, fleet, "return 'a'..args.di")


@pytest.mark.parametrize("use", ["return run.name", "if run.status then\n  return 'a'..run.name\nend"])
def test_a_field_that_was_not_read_is_refused(write, fleet, use):
    with pytest.raises(NameError, match=r"run\.name was not read; add it to Run\.read at case\.lua:1"):
        run(write, fleet, f"local run = Run.read(args.id,\n  'status')\n{use}")
