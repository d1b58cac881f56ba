"""Nothing is sent before its transaction commits, and every client of a project finds the project's Redis."""

import pytest

pytestmark = pytest.mark.slow


def test_what_is_sent_in_a_transaction(project):
    project.append(
        "depot_settings.py",
        """
        DATABASES["second"] = {**DATABASES["default"], "NAME": "second.db"}
        TASKS["at_once"] = {"BACKEND": OURS, "OPTIONS": {**PLACE, "on_commit": False}}
        """,
    )
    assert "Ran 16 tests" in project.python("-m", "django", "test", "in_transactions")


def test_a_client_with_no_url_follows_the_backend_even_if_the_settings_import_it(project):
    (project.fleet.folder / "early.py").write_text("import clockout\nclient = clockout.Client()\n")
    project.append("depot_settings.py", "\nimport early\n")
    source = (
        "import clockout, early; print(early.client.enqueue(clockout.Activity.named('x').options(task_list='x')).id)"
    )
    for id in (project.run(source), project.python("-c", source).strip()):
        assert project.client.task(id).status() == "queued"


def test_an_old_backport_is_named_as_the_cause(project):
    source = """
import importlib.metadata, sys, types
importlib.metadata.version = lambda name: "0.9.0"
sys.modules["django_tasks"] = module = types.ModuleType("django_tasks")
module.__spec__ = importlib.machinery.ModuleSpec("django_tasks", None)
import clockout.django
"""
    assert "needs django-tasks 0.12 or later, and this is 0.9.0" in project.python("-c", source, status=1)
