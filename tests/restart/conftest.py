import pytest

from tests.restart.site import Site


@pytest.fixture
def site(fleet):
    made = Site(fleet)
    made.deploy("v1")
    return made
