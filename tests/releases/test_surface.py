"""A program that was written against a release keeps working."""

import pytest

from tests.releases import install, surface

pytestmark = pytest.mark.slow

GONE_AS_THE_CHANGELOG_SAYS = ["0c9abd6 history of an update: [].needs"]
BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(params=install.PINNED)
def pinned(request):
    return install.pinned(request.param, "surface")


def still_takes(old, new):
    """Whether every call that suited the old parameters means the same under the new ones."""
    if old and new and old[0]["name"] == new[0]["name"] == "self":  # No call gives it by name.
        old, new = old[1:], new[1:]
    in_order = [it for it in old if it["kind"] in BY_POSITION]
    added = [it for it in new if it not in old]
    return (
        new[: len(in_order)] == in_order
        and all(it in new for it in old)
        and all(it["default"] is not None or it["kind"].startswith("VAR_") for it in added)
    )


def still_holds(old, new):
    return (
        new is not None
        and set(old.get("bases", ())) <= set(new.get("bases", ()))
        and old.get("awaited") == new.get("awaited")
        and still_takes(old.get("parameters", []), new.get("parameters", []))
    )


def is_still_taken(old, new):
    """A command may gain arguments at its end, if it requires none of them and none of its own would swallow them.

    One that was required may become optional, and the last may come to be repeatable.
    """
    if "arguments" not in old or new is None:
        return old == new
    kept, added = new["arguments"][: len(old["arguments"])], new["arguments"][len(old["arguments"]) :]
    is_unambiguous = not added or all(nargs > 0 for _, nargs in kept)
    are_kept = len(kept) == len(old["arguments"]) and all(
        now in (then, [False, then[1]]) or (now is new["arguments"][-1] and now == [False, -1])
        for then, now in zip(old["arguments"], kept, strict=False)
    )
    return are_kept and is_unambiguous and not any(required for required, _ in added)


def test_every_public_name_is_there_and_takes_the_same_arguments(pinned):
    today = surface.names()
    assert [name for name, old in pinned["names"].items() if not still_holds(old, today.get(name))] == []


def test_every_command_and_flag_is_there(pinned):
    today = surface.flags()
    assert [name for name, old in pinned["flags"].items() if not is_still_taken(old, today.get(name))] == []


def test_every_json_key_is_printed(fleet):
    """One test for all releases, since taking every command through its paces is slow."""
    today = surface.json_keys(fleet)
    assert [
        f"{release} {command}: {key}"
        for release in install.PINNED
        for command, keys in install.pinned(release, "surface")["json"].items()
        for key in keys
        if key not in today[command]
    ] == GONE_AS_THE_CHANGELOG_SAYS


@pytest.mark.parametrize("pinned", [install.SECOND, install.THIRD], indirect=True)
def test_the_json_keys_of_every_command_are_pinned(pinned):
    commands = {name.split()[1] for name in pinned["flags"] if name.startswith("starter ")}
    assert {label.split()[0] for label, keys in pinned["json"].items() if keys} == commands


@pytest.mark.parametrize(
    ("changed", "holds"),
    [
        (lambda a, b=1, *, c=2, d=3: None, True),
        (lambda a, b=1, d=3, *, c=2: None, True),
        (lambda a, d=3, b=1, *, c=2: None, False),
        (lambda a, b=5, *, c=2: None, False),
        (lambda a, b=1: None, False),
        (lambda a, b=1, *, c=2, d: None, False),
    ],
)
def test_the_comparison_tells_an_addition_from_a_break(changed, holds):
    assert still_takes(surface.parameters(lambda a, b=1, *, c=2: None), surface.parameters(changed)) is holds
