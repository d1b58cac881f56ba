import pytest

pytestmark = pytest.mark.slow


def test_the_backend_keeps_djangos_contract_with_a_bare_worker(project):
    project.worker("--concurrency", 2)
    project.python("-m", "pytest", "--quiet", "-p", "no:cacheprovider", "contract.py")
    assert project.client.workers()[0].task_lists == ["mail", "default", "spare"]
