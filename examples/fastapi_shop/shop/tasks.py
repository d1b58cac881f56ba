"""What the workers run."""

import logging
from collections.abc import Iterator

from clockout import App, Retry, activity, workflow
from shop.database import Order, engine, own_orders, sessions
from shop.tenants import tenant_is
from shop.tracing import tracer

log = logging.getLogger(__name__)
app = App(name="shop")


@app.on_process_start
def leave_the_parents_connections() -> None:
    engine.dispose(close=False)


@app.around_task
def as_its_tenant() -> Iterator[None]:
    with tenant_is(activity.info().headers["tenant"]):
        yield


@app.activity(retry=Retry(attempts=3))
def mark(order_id: int, state: str) -> None:
    with sessions.begin() as session:
        session.scalars(own_orders().where(Order.id == order_id)).one().state = state
    log.info("order %s is %s", order_id, state, extra={"order_id": order_id})


@app.workflow
async def fulfil(order_id: int) -> None:
    for state in ("paid", "shipped"):
        await workflow.execute(mark, order_id, state)


@app.activity(heartbeat_timeout=60)
def export_orders() -> list[str]:
    with tracer.start_as_current_span("read orders"), sessions() as session:
        orders = session.scalars(own_orders()).all()
    lines = []
    for order in orders:
        lines.append(f"{order.id}: {order.item}, {order.state}")
        activity.heartbeat({"done": len(lines), "of": len(orders)})
    return lines
