import pytest
from scenes import newScene

from CascadeWarpLib.jobs.client import Worker


@pytest.fixture
def scene():
    return newScene()


@pytest.fixture(scope="session")
def worker():
    worker = Worker()
    yield worker
    worker.stop()
