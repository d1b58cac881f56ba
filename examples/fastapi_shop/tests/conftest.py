import pytest
from fastapi.testclient import TestClient
from sqlalchemy import create_engine

from clockout import testing
from shop import database, tasks, web


@pytest.fixture
def queue():
    with testing.capture(tasks.app) as queue:
        yield queue


@pytest.fixture
def browser(tmp_path, queue):
    engine = create_engine(f"sqlite:///{tmp_path}/shop.db")
    database.Base.metadata.create_all(engine)
    database.sessions.configure(bind=engine)
    yield TestClient(web.api, headers={"X-Tenant": "acme"})
    engine.dispose()
