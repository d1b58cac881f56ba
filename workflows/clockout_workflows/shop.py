"""An imaginary shop, which `starter demo --console` keeps busy. Its tasks only sleep, and some fail on purpose.

shop_day.py sends its work.
"""

import asyncio
import random
from datetime import timedelta
from typing import Literal

from pydantic import BaseModel, SecretStr

from clockout import ActivityFailed, App, Batch, ExitReport, Limit, Rate, Retry, WorkflowFailed, activity, workflow

app = App()

VAT = {"DE": 0.19, "FR": 0.2, "NL": 0.21}
_SALES_TALK = "is made by hand from things that last, and looks at home in any room, by day or by night."


class Address(BaseModel):
    street: str
    city: str
    country: Literal["DE", "FR", "NL"] = "DE"


def _work(seconds: float) -> None:
    activity.sleep(random.uniform(0.5, 1.5) * seconds)


@app.activity(task_list="mail", retry=Retry(attempts=3, delay=3), rate=Rate(8))
def send_email(to: str, template: Literal["welcome", "receipt", "newsletter"] = "welcome") -> str:
    _work(0.3)
    if to.endswith(".invalid"):
        raise ValueError(f"no mail server for {to}")
    if random.random() < 0.04:
        raise TimeoutError("the mail server did not answer")
    return f"sent {template}"


@app.activity(fair_by="tenant", limit=Limit(2, by="tenant"))
def sync_contact(tenant: str, contact: int, api_key: str = "") -> int:
    _work(0.8)
    return contact


@app.activity
def make_invoice(order: int, country: str, net: float) -> float:
    _work(0.2)
    return round(net * (1 + VAT[country]), 2)


@app.activity(task_list="media")
def transcode(video: str, seconds: int = 20) -> str:
    for second in range(seconds):
        activity.heartbeat({"done": second, "total": seconds})
        activity.sleep(1)
    return video.replace(".mov", ".mp4")


@app.activity(task_list="media")
def thumbnail(photo: str, width: int = 320) -> str:
    _work(0.5)
    return f"{width}-{photo}"


@app.activity(retry=Retry(attempts=3, delay=2))
def charge(customer: str, cents: int) -> str:
    _work(1)
    if cents > 18_000:
        raise ConnectionError("the bank closed the connection")
    return f"charge-{random.randrange(10**6)}"


@app.activity
def pack(item: str) -> str:
    _work(2)
    return f"box of {item}"


@app.activity
def tidy_carts() -> int:
    _work(3)
    return random.randrange(40)


@app.activity(task_list="mail")
def send_digest(tenant: str, api_key: str) -> str:
    _work(1)
    return f"sent to {tenant}"


@app.activity(ordered_by="endpoint", retry=Retry(attempts=6, delay=8, backoff=1))
def deliver_webhook(endpoint: str, event: int) -> int:
    """One endpoint is down now and then, and its later events wait."""
    _work(0.2)
    if endpoint.startswith("initech") and event % 12 == 0 and activity.info().attempt < 5:
        raise ConnectionError(f"{endpoint} answered 503")
    return 200


@app.activity(batch=Batch(size=50, wait=10))
def count_views(products: list[str]) -> list[int]:
    _work(1)
    return [products.count(it) for it in products]


@app.activity(keep_result=timedelta(days=1))
def import_catalogue(rows: list[str]) -> int:
    _work(2)
    return len(rows)


@app.activity(keep_result=timedelta(days=1))
def save_card(customer: str, number: SecretStr) -> str:
    return f"the card of {customer}"


@app.activity
def index_product(number: int) -> int:
    _work(0.5)
    return number


@app.activity(task_list="exports")
def export_orders(pages: int) -> int:
    """It runs on a spot machine, and hands the rest back when that is about to go."""
    for page in range((activity.info().details or {}).get("done", 0), pages):
        progress, left = {"done": page, "total": pages}, activity.time_left()
        if left is not None and left < 2:
            activity.hand_back(progress)
        activity.heartbeat(progress)
        activity.sleep(1)
    return pages


@app.activity(task_list="gpu")
def write_description(product: str) -> str:
    words = f"This {product} {_SALES_TALK}".split()
    for word in words:
        activity.emit(f"{word} ")
        _work(1.6)
    return " ".join(words)


@app.activity(task_list="gpu", slots=3)
def upscale(photo: str) -> str:
    _work(10)
    return f"large-{photo}"


@app.activity(task_list="gpu")
def edit_video(product: str, step: str) -> str:
    for percent in range(0, 100, 20):
        activity.emit(f"{step}: {percent}%")
        _work(2)
    return f"{product}-{step}.mp4"


@app.workflow
async def product_video(product: str) -> str:
    """Its steps share a file, so they run in a session."""
    async with workflow.session(task_list="gpu"):
        for step in ("cut", "colour", "encode"):
            workflow.emit(f"beginning to {step}")
            video = await workflow.execute(edit_video, product, step)
    return video


@app.workflow
async def reindex(products: int) -> int:
    return len(await workflow.map(index_product, range(products), concurrency=2))


@app.workflow
async def sign_up(customer: str) -> str:
    return await workflow.execute(send_email, f"{customer}@example.com")


@app.workflow
async def shipment(items: list[str]) -> str:
    await asyncio.gather(*(workflow.execute(pack, item) for item in items))
    await workflow.sleep(8)
    return "delivered"


@app.workflow
async def order(customer: str, items: list[str], cents: int) -> str:
    """A large one waits for the signal `approve`."""
    stage, notes, addresses = "new", list[str](), list[Address]()

    @workflow.on_signal
    def change_address(address: Address) -> None:
        addresses.append(address)

    @workflow.on_query
    def status() -> dict[str, object]:
        return {"stage": stage, "notes": notes, "city": addresses[-1].city if addresses else None}

    @workflow.on_query
    def price_in(country: Literal["DE", "FR", "NL"]) -> int:
        return round(cents * (1 + VAT[country]))

    @workflow.on_update
    def add_note(text: str) -> int:
        notes.append(text)
        return len(notes)

    try:
        await workflow.execute(charge, customer, cents)
    except ActivityFailed as error:
        raise WorkflowFailed(f"could not charge {customer}: {error.message}") from None
    if cents > 15_000:
        stage = "awaiting approval"
        await workflow.wait_signal("approve")
    stage = "shipping"
    await workflow.child(shipment, items)
    await workflow.execute(send_email, f"{customer}@example.com", "receipt")
    stage = "delivered"
    return stage


@app.workflow
async def newsletter(readers: int) -> int:
    for first in range(0, readers, 10):
        batch = range(first, min(first + 10, readers))
        await asyncio.gather(*(workflow.execute(send_email, f"reader{it}@example.com", "newsletter") for it in batch))
        await workflow.sleep(4)
    return readers


app.schedule(tidy_carts, every=timedelta(seconds=30))
app.schedule(newsletter, cron="0 9 * * 1", kwargs={"readers": 200}, name="weekly newsletter")


@app.on_exit
def close_connections(report: ExitReport) -> None:
    pass
