"""Activities with defaults and with flow control, and tasks that are made to end with no worker."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from clockout import App, Batch, workflow
from clockout._app.app import registry_of
from clockout._fleet.catalog import Publisher
from clockout._values import failures
from tests.support.by_hand import ByHand
from tests.support.ledger import note, wait_at

app = App()


@app.activity
def charge(order: int, currency: str = "EUR", password: str = "hunter2", extra: Any = None) -> None: ...


@app.activity
def connect(dsn: str = "2retnuh"[::-1].upper(), pin: int = 97 * 89, by: Any = {"yek"[::-1] * 2: 1}) -> None:  # noqa: B006
    """Its defaults are worked out, as those from the environment are."""


@app.activity
def ship(parcel: int, /, how: dict[str, Any] = {"speed": "slow", "token": "abc"}, price: Decimal = Decimal(5)) -> None:  # noqa: B006
    ...


@app.activity
def remind(at: datetime) -> None: ...


@app.activity(ordered_by="account")
def post(account: str) -> None: ...


@app.activity(batch=Batch(2, wait=3600))
def embed(texts: list[str]) -> list[int]:
    return [len(it) for it in texts]


@app.activity(slots=2)
def train() -> None:
    note("training")
    wait_at("trained")


@app.workflow
async def on_one_worker() -> None:
    async with workflow.session():
        await workflow.execute(train)


def hand_for(fleet):
    """The fleet knows the app, as if one of its workers had been there."""
    hand = ByHand(fleet.store, None)
    Publisher(registry_of(app), hand.who, __name__).publish(fleet.store)
    return hand


def fail(hand, id, type, message, file=None, *, timed_out=False):
    hand.claim_tasks()
    error = failures.record(type, message, f'File "/srv/{file}", line 7, in charge' if file else "")
    hand.settle(hand.claims.pop(id).failed(error, timed_out=timed_out))
