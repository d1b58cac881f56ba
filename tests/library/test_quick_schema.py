"""The quick check of arguments says what `jsonschema` says."""

import random
import subprocess
import sys
from datetime import date
from decimal import Decimal
from typing import Any, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field

from clockout import App, InvalidInput
from clockout._app.definitions import definition_of
from clockout._app.published import Published

app = App()


class Node(BaseModel):
    a: int
    b: list["Node"] = []
    c: str | None = Field(None, alias="d")


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")

    a: float = Field(0, ge=0)


@app.activity
def take(
    a: Node | None = None,
    b: list[Closed | bool] = (),
    c: dict[str, Decimal | date] | None = None,
    d: tuple[int, str] | Literal["x", "1"] | set[int] = "x",
    e: Any = None,
) -> None: ...


def any_value(chance, depth):
    kind = chance.randrange(4) if depth else 0
    if kind == 1:
        return [any_value(chance, depth - 1) for _ in range(chance.randrange(3))]
    if kind > 1:
        return {chance.choice("aabcd"): any_value(chance, depth - 1) for _ in range(chance.randrange(3))}
    return chance.choice([None, True, 1, 1, -1, 1.0, 1.5, "x", "1", "1.50", "2030-01-31"])


def refusal_of(published, arguments):
    try:
        published.check((), arguments)
    except InvalidInput as error:
        return str(error)
    return None


@pytest.mark.parametrize("key", "abcdef")
def test_it_accepts_and_refuses_the_same_values(key):
    schema, chance = definition_of(take).about()["schema"], random.Random(key)
    slow, quick = Published("take", {}, schema), Published("take", {}, schema)
    slow.fits = slow._fits_by_library
    for value in (any_value(chance, 3) for _ in range(300)):
        assert quick.accepts(key, value) == slow.accepts(key, value), value
        assert refusal_of(quick, {key: value}) == refusal_of(slow, {key: value})


def test_a_plain_call_does_not_import_the_library(fleet):
    fleet.worker()
    command = [sys.executable, "-X", "importtime", "-m", "clockout_starter", "enqueue", "fails_until", "gate=fixed"]
    imports = subprocess.run(command, env=fleet.env, capture_output=True, text=True, check=True).stderr
    assert ("quick_schema" in imports, "jsonschema" in imports) == (True, False)
