from contextlib import ExitStack
from itertools import count

import pytest

from roster.loopback.memory_api import MemoryApi
from roster.loopback.ports import reserve_port
from tests.fakes.agent import FakeLeadPod


@pytest.fixture
def create_pod(nursery, tmp_path, logs):
    """Creates pods of one install in lead mode, with fake agents. Nothing is started."""
    api, names = MemoryApi(), (f"p{index}" for index in count())

    def create_next_pod():
        name = next(names)
        (tmp_path / name).mkdir()
        return FakeLeadPod(nursery, api, name, tmp_path / name, stack.enter_context(reserve_port()))

    with ExitStack() as stack:
        yield create_next_pod


@pytest.fixture
def pod(create_pod):
    return create_pod()
