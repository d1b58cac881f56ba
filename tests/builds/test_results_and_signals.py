"""Values that reach a run from another build."""

from typing import Literal

import pydantic
import pytest

from clockout import App, workflow
from tests.builds.conftest import ShopByHand


class Old(pydantic.BaseModel):
    kind: Literal["a"] = "a"


class New(pydantic.BaseModel):
    kind: Literal["a", "b"] = "a"
    tax: int = 0


def version(shop, server, number, model):
    made = shop(number)
    app = made.code.app = App()

    @app.activity
    def quote() -> model: ...

    @app.workflow
    async def order(source: str):
        return dict(await (workflow.execute(quote) if source == "result" else workflow.wait_signal("s", type=model)))

    return ShopByHand(made, server.raw)


def deliver(client, hand, source, value):
    run = client.start("order", source)
    hand.decide(hand.shop.code.app)
    if source == "result":
        hand.claim_tasks()
        hand.complete(next(iter(hand.claims)), value)
    else:
        run.signal("s", value)
    hand.decide(hand.shop.code.app)
    return run


@pytest.mark.parametrize("source", ["result", "signal"])
@pytest.mark.parametrize("value", [{"kind": "b"}, {"kind": "a", "tax": 2}])
def test_an_old_decider_leaves_it_to_a_later_build(fleet, client, shop, server, source, value):
    old, new = version(shop, server, 1, Old), version(shop, server, 2, New)
    run = deliver(client, old, source, value)
    assert fleet.note(run.id).startswith("waiting for a later build: ")
    new.work(run)
    assert run.result(0) == {"tax": 0} | value


@pytest.mark.parametrize("source", ["result", "signal"])
def test_with_no_later_build_a_field_is_dropped_with_a_warning(client, shop, server, caplog, source):
    version(shop, server, 1, New)
    run = deliver(client, version(shop, server, 2, Old), source, {"kind": "a", "tax": 2})
    assert run.result(0) == {"kind": "a"}
    assert "which is dropped" in caplog.text
    assert ".tax" in caplog.text


def test_a_model_that_keeps_extra_fields_drops_none(client, shop, server, caplog):
    class Open(Old, extra="allow"): ...

    old = version(shop, server, 1, Open)
    version(shop, server, 2, New)
    assert deliver(client, old, "signal", {"tax": 2}).result(0) == {"kind": "a", "tax": 2}
    assert "dropped" not in caplog.text
