"""The orders, and a way to act once a transaction has committed."""

import os
from collections.abc import Callable

from sqlalchemy import Select, create_engine, event, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, sessionmaker

from shop.tenants import tenant

engine = create_engine(os.environ.get("SHOP_DATABASE", "sqlite:///shop.db"), pool_pre_ping=True)
sessions = sessionmaker(engine)


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    tenant: Mapped[str] = mapped_column(default=lambda: tenant.get())
    item: Mapped[str]
    state: Mapped[str] = mapped_column(default="placed")


def own_orders() -> Select[tuple[Order]]:
    return select(Order).where(Order.tenant == tenant.get()).order_by(Order.id)


def after_commit(session: Session, action: Callable[[], object]) -> None:
    """A worker could otherwise look for a row that is not there yet, or never will be."""
    session.info.setdefault("after_commit", []).append(action)


@event.listens_for(sessions, "after_commit")
def _act(session: Session) -> None:
    if not session.in_nested_transaction():
        for action in session.info.pop("after_commit", []):
            action()


@event.listens_for(sessions, "after_rollback")
def _forget(session: Session) -> None:
    if not session.in_nested_transaction():
        session.info.pop("after_commit", None)
