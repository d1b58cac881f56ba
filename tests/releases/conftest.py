import pytest

from tests.releases import install


@pytest.fixture(params=install.RELEASES)
def earlier(request):
    """The environment of a process that runs an earlier release."""
    if not install.is_in_history(request.param):
        pytest.skip(f"needs commit {request.param} in the git history")
    return install.environment(request.param)
