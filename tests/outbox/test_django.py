"""Django's outbox on PostgreSQL."""

import pytest

from tests.django_tasks.conftest import Project

pytestmark = pytest.mark.slow


@pytest.fixture
def project(on_postgres, fleet):
    made, url = Project(fleet), on_postgres.engine.url
    on_postgres.sql("DROP TABLE clockout_outbox")
    place = {"HOST": url.host, "PORT": url.port, "USER": url.username, "NAME": url.database}
    made.append("depot/tasks.py", "\nfrom depot.flowing import *\n")
    made.append("depot/models.py", "import depot.tasks")
    made.append(
        "depot_settings.py",
        f"""
        TASKS["default"]["OPTIONS"]["outbox"] = True
        DATABASES["default"] = {place | {"ENGINE": "django.db.backends.postgresql"}}
        """,
    )
    yield made
    made.client.close()


def test_a_relay_that_loses_the_lead_closes_its_connection(project, on_postgres):
    project.worker()
    on_postgres.loses_its_connection_with_the_lead(project.client._service._store)


@pytest.mark.parametrize(
    ("path", "schema"),
    [(None, "public"), (None, "test"), ('missing, "Our, ""own""", public', 'Our, "own"')],
)
def test_a_row_written_under_a_tenants_search_path_is_relayed(project, on_postgres, fleet, path, schema):
    for name in ("tenant", schema.replace('"', '""')):
        on_postgres.sql(f'CREATE SCHEMA IF NOT EXISTS "{name}"')
    if path:
        on_postgres.sql(f"ALTER DATABASE {on_postgres.engine.url.database} SET search_path = {path}")
    project.run("""
        connection.cursor().execute("SET search_path = tenant")
        with transaction.atomic():
            result = urgent.enqueue("for a tenant")
        assert urgent.get_result(result.id).status == "READY"
    """)
    assert on_postgres.sql("SELECT schemaname FROM pg_tables WHERE tablename = 'clockout_outbox'") == [(schema,)]
    project.worker()
    fleet.sees("ran for a tenant")


def test_a_transaction_that_loses_the_race_to_make_the_table_uses_the_winners(project, on_postgres):
    project.run("""
        from concurrent.futures import ThreadPoolExecutor
        from tests.support.servers import wait_until

        waits = lambda: connection.cursor().execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall()
        with ThreadPoolExecutor(1) as pool:
            with transaction.atomic():
                urgent.enqueue("winner")
                loser = pool.submit(transaction.atomic(lambda: urgent.enqueue("loser")))
                wait_until(waits)
            loser.result()
    """)
    assert len(on_postgres.rows()) == 2
