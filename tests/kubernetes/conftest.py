import pytest

from tests.kubernetes.clients import Kubectl, Roster
from tests.kubernetes.servers import RecordingApi


@pytest.fixture(params=[Kubectl, Roster])
def client(request, tmp_path, monkeypatch):
    return request.param(tmp_path, monkeypatch)


@pytest.fixture
def roster(tmp_path, monkeypatch):
    return Roster(tmp_path, monkeypatch)


@pytest.fixture
async def server(nursery):
    return await RecordingApi().start(nursery)
