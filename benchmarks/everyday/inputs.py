"""The inputs and the task bodies that every system shares."""

import enum
import os
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, NoReturn
from uuid import UUID

from pydantic import BaseModel, Field

from benchmarks.systems import stamp


class Status(enum.StrEnum):
    OPEN = "open"
    PAID = "paid"


class Address(BaseModel):
    street: str
    city: str
    postcode: str | None = None


class Customer(BaseModel):
    id: UUID
    name: str
    address: Address


class Line(BaseModel):
    sku: str
    title: str
    quantity: int = Field(gt=0)
    price: Decimal
    weight: float
    tags: list[str] = []
    note: str | None = None


class Order(BaseModel):
    id: int
    placed: datetime
    status: Status
    customer: Customer
    lines: list[Line]
    extra: dict[str, Any] = {}


def order_of(kilobytes: int) -> Order:
    """Its JSON is about that large. Some lines leave their last fields to the defaults."""
    chance = random.Random(kilobytes)
    address = Address(street="12 Königstraße", city="Stuttgart")
    lines = [
        Line(
            sku=f"sku-{chance.randrange(10**8)}",
            title=f"Article {chance.getrandbits(80):x}",
            quantity=chance.randint(1, 9),
            price=Decimal(chance.randrange(10**5)) / 100,
            weight=round(chance.uniform(0, 9), 3),
            **chance.choice([{}, {"tags": ["sale", "new"]}, {"note": "gift wrap"}]),
        )
        for _ in range(round(7.4 * kilobytes) - 2)
    ]
    return Order(
        id=chance.randrange(10**9),
        placed=datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=chance.randrange(10**7)),
        status=Status.PAID,
        customer=Customer(id=UUID(int=chance.getrandbits(128)), name="A customer", address=address),
        lines=lines,
        extra={"channel": "web", "coupons": [1, 2]},
    )


ORDERS = {size: order_of(size) for size in (1, 100)}
DOCUMENTS = {size: order.model_dump(mode="json") for size, order in ORDERS.items()}


def fail(number: int = 0, depth: int = 10) -> NoReturn:
    """With a traceback of ten frames, and a message that differs from task to task."""
    if not depth:
        raise ConnectionError(f"the payment service refused order {number}")
    _pass_on(number, depth - 2)


def _pass_on(number: int, depth: int) -> NoReturn:
    fail(number, depth)


_tried: set[int] = set()


def fail_once(number: int) -> int:
    if number in _tried:
        return stamp()
    _tried.add(number)
    fail(number)


def fail_for_good(number: int) -> NoReturn:
    stamp()
    fail(number)


def echo(value: Any) -> Any:
    stamp()
    return value


def tracer_provider() -> Any:
    """It records every span, and exports none."""
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider

    trace.set_tracer_provider(provider := TracerProvider())
    return provider


IS_TRACED = bool(os.environ.get("BENCH_TRACING"))
DELAY = 0.05
