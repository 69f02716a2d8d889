"""Rotation of the service account's CA bundle and token while a client is open."""

import pytest
import trio
import trustme

from roster.kubernetes.api import ApiClient, ApiError
from roster.kubernetes.config import load_client_config
from roster.loopback.waiting import wait_until
from tests.fakes.api import get_test_ca


@pytest.fixture
async def api_client(roster, server, monkeypatch):
    roster.mount_service_account(server)
    for name, value in (roster.environment | {"KUBECONFIG": ""}).items():
        monkeypatch.setenv(name, value)
    async with ApiClient(load_client_config()) as api:
        yield api


async def list_pods(api):
    await api.send_request("list pods", api.build_path("pods"))


async def test_rotated_ca_replaces_previous_ca(roster, server, api_client):
    await list_pods(api_client)
    new_ca = trustme.CA()
    roster.write_file("serviceaccount/ca.crt", new_ca.cert_pem.bytes())
    with pytest.raises(ApiError, match="certificate verify failed"):
        await list_pods(api_client)
    new_ca.issue_cert("127.0.0.1").configure_cert(server.context)
    await list_pods(api_client)
    assert len(server.requests) == 2


async def test_request_in_flight_survives_ca_rotation(roster, server, api_client):
    server.response_gate = gate = trio.Event()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(list_pods, api_client)
        await wait_until(lambda: server.requests)
        ca_bundle = get_test_ca().cert_pem.bytes() + trustme.CA().cert_pem.bytes()
        roster.write_file("serviceaccount/ca.crt", ca_bundle)
        await list_pods(api_client)
        gate.set()
    assert len(server.requests) == 2


async def test_rotated_token_is_sent_with_next_request(roster, server, api_client):
    await list_pods(api_client)
    roster.write_file("serviceaccount/token", "rotated\n")
    await list_pods(api_client)
    assert [request.authorization for request in server.requests] == ["Bearer token-pod", "Bearer rotated"]


@pytest.mark.parametrize("name", ["ca.crt", "token"])
@pytest.mark.parametrize("content", [None, b"", b"\x00\xff"])
async def test_invalid_file_keeps_previous_value(roster, server, api_client, name, content):
    await list_pods(api_client)
    (roster.home / "serviceaccount" / name).unlink()
    if content is not None:
        roster.write_file(f"serviceaccount/{name}", content)
    await list_pods(api_client)
    assert [request.authorization for request in server.requests] == ["Bearer token-pod"] * 2
