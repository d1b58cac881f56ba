from tests.releases.conftest import earlier  # noqa: F401
