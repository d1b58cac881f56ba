"""Keeping Django's database connections out of a fork, if the app uses Django at all."""

import sys


def close_connections() -> None:
    """Before a fork, so that no child shares one."""
    db = sys.modules.get("django.db")
    if db is not None and sys.modules["django.conf"].settings.configured:
        for connection in db.connections.all(initialized_only=True):
            connection.close()
            if hasattr(connection, "close_pool"):
                connection.close_pool()
