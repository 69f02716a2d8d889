import pytest

from roster.adapters.dynamo import adapter
from roster.adapters.worker import sidecar
from tests.adapters.dynamo.pods import FakeDynamo


@pytest.fixture
async def dynamo(nursery, monkeypatch):
    monkeypatch.setattr(sidecar, "HEALTHY_PROBE_INTERVAL", 0.1)
    monkeypatch.setattr(adapter, "ADMISSION_CHECK_INTERVAL", 0.05)
    monkeypatch.setattr(adapter, "DISPATCH_DELAY", 0.05)
    return FakeDynamo(nursery)


@pytest.fixture
async def pod(dynamo):
    """Its worker runs. Its daemon does not, so that a test can first configure the worker."""
    return await dynamo.create_pod()


@pytest.fixture
async def frontend(dynamo, pod):
    """It routes to the worker of `pod`."""
    return await dynamo.start_frontend(pod.worker)


@pytest.fixture
async def admitted_pod(pod, frontend):
    await pod.start_daemon()
    await pod.wait_until_ready()
    return pod
