"""A small shop, for the tests of the console's actions."""

from decimal import Decimal

from pydantic import BaseModel

from clockout import App, Unique, workflow
from tests.support.ledger import note

app = App()


class Approval(BaseModel):
    by: str


@app.activity
def pay(amount: Decimal, account: str, parts: int = 1, password: str = "") -> str:
    note(f"paid {amount} to {account}")
    return str(amount)


class Payee(BaseModel):
    name: str
    email: str
    country: str = "SE"


@app.activity
def register(payee: Payee) -> None:
    note(f"registered {payee.name} in {payee.country}")


@app.activity
def refund(amount: Decimal, account: str) -> None:
    note(f"refunded {amount} to {account}")


@app.activity(unique=Unique())
def reindex(page: str) -> None:
    note(f"reindexed {page}")


@app.activity(keep_result=0)
def ping(key: str) -> None:
    note(f"pinged {key}")


@app.workflow
async def order(amount: Decimal = Decimal(5)) -> str:
    approval = await workflow.wait_signal("approve", type=Approval)
    return await workflow.execute(pay, amount, approval.by)


@app.workflow
async def tab() -> int:
    items, is_closed = 0, False

    @workflow.on_signal
    def add(count: int) -> None:
        nonlocal items
        items += count

    @workflow.on_query
    def total() -> int:
        return items

    @workflow.on_update
    def close(tip: int) -> int:
        nonlocal is_closed
        is_closed = True
        return items + tip

    await workflow.wait_until(lambda: is_closed)
    return items


app.schedule(refund, cron="0 0 1 1 *", args=[1, "nightly"], name="nightly")
