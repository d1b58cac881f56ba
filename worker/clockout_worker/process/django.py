"""Keeping Django's database connections out of a fork, if the app uses Django at all."""

import sys
from typing import Any


def _db() -> Any:
    db = sys.modules.get("django.db")
    return db if db is not None and sys.modules["django.conf"].settings.configured else None


def close_connections() -> None:
    """Before a fork, so that no child shares one."""
    if db := _db():
        for connection in db.connections.all(initialized_only=True):
            connection.close()
            if hasattr(connection, "close_pool"):
                connection.close_pool()
