"""The checks of `make recipes`. Their files are not named as tests are, so `make test` passes over them."""

import pytest


@pytest.fixture
def fleet(fleet):
    """With nothing in its environment that could lead a tool to a real cluster, account or proxy."""
    kept = ("PATH", "PYTHONPATH", "CLOCKOUT_URL", "TEST_FOLDER")
    fleet.env = {**{name: fleet.env[name] for name in kept}, "HOME": str(fleet.folder)}
    return fleet
