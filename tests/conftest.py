import gc

import pytest
import structlog.testing
import trio.testing
from hypothesis import settings

from tests.fakes.api import FakeApi
from tests.fakes.hsds import FakeHsdsCluster

pytest_plugins = ["tests.hsds_fixtures", "tests.storage_fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_teardown():
    """A command that ran in this process has frozen its objects, which hides them from Hypothesis."""
    gc.unfreeze()


@pytest.fixture
def fast_clock():
    """Advances whenever all tasks are blocked. Only for tests whose sockets all end in this process."""
    return trio.testing.MockClock(autojump_threshold=0.002)


@pytest.fixture
async def api(nursery):
    return await FakeApi().start(nursery)


@pytest.fixture
async def fake_hsds(nursery, api):
    return FakeHsdsCluster(nursery, api)


@pytest.fixture
def logs():
    with structlog.testing.capture_logs() as lines:
        yield lines
