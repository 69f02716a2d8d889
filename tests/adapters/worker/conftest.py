from itertools import count

import pytest

from roster.adapters.worker import sidecar
from roster.daemon import drain
from roster.loopback.memory_api import MemoryApi
from tests.adapters.worker.pods import WorkerPod
from tests.fakes.daemon import choose_loopback_subnet


@pytest.fixture
def memory_api():
    return MemoryApi()


@pytest.fixture
async def create_pod(nursery, memory_api, monkeypatch):
    monkeypatch.setattr(sidecar, "HEALTHY_PROBE_INTERVAL", 0.25)
    monkeypatch.setattr(drain, "WATCH_DELAY", 0.1)
    subnet, indexes = choose_loopback_subnet(), count(1)

    def create_pod():
        index = next(indexes)
        return WorkerPod(nursery, memory_api, f"worker-{index}", f"{subnet}.{index}")

    return create_pod


@pytest.fixture
async def start_pod(create_pod):
    """Starts a pod and waits until it is ready."""

    async def start_pod(*arguments, **settings):
        return await (await create_pod().start(*arguments, **settings)).wait_until_ready()

    return start_pod
