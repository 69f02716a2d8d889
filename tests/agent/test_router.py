"""The router against a scripted dn on loopback, for answers that real HSDS cannot be made to give."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from roster.agent.calls import FAILURE_HEADER, POD_HEADER
from roster.agent.protocol import Assignment, FailureCause, Member
from roster.agent.router import RequestScope, Router, current_scope, get_key_url

APPEND, RESIZE = {"extend": 1}, {"shape": [2]}
FROM_AGENT = {POD_HEADER: "uid"}


def send_calls(handle_call, body, *, call_count=1, hold_timeout=60, is_client_connected=lambda: True):
    """Send shape updates to a dn that has answered before as an agent. Return the scope's failure cause."""

    async def handle_request(request):
        await request.read()
        return await handle_call(request) if request.method == "PUT" else web.Response(headers=FROM_AGENT)

    async def send_call(router):
        with suppress(web.HTTPServiceUnavailable):
            await router.send_call("PUT", f"{get_key_url('d-1')}/datasets/d-1/shape", json=body)

    async def run_request():
        hooks = {"getDataNodeUrl": object(), "get_http_client": object(), "getObjPartition": lambda *_: 0}
        router = Router(SimpleNamespace(config={"max_tcp_connections": 4}, **hooks))
        async with RawTestServer(handle_request) as server, router._session:
            members = (Member("uid", f"http://127.0.0.1:{server.port}"),)
            router.apply_assignment(Assignment(phase="open", members=members, hold_timeout=hold_timeout))
            await router.send_call("GET", f"{get_key_url('d-1')}/datasets/d-1")
            current_scope.set(scope := RequestScope(router.max_concurrent_calls, is_client_connected))
            await asyncio.gather(*(send_call(router) for _ in range(call_count)))
            return scope.failure_cause

    return asyncio.run(run_request())


@pytest.mark.parametrize(
    ("status", "headers", "body", "expected"),
    [
        pytest.param(503, FROM_AGENT, APPEND, (None, 2), id="rejected"),
        pytest.param(500, FROM_AGENT, APPEND, (None, 1), id="error of HSDS"),
        pytest.param(None, {}, RESIZE, (None, 2), id="closed, repeatable"),
        pytest.param(None, {}, APPEND, (FailureCause.NO_ANSWER, 1), id="closed"),
        pytest.param(502, {}, RESIZE, (None, 2), id="proxy error, repeatable"),
        pytest.param(503, {}, APPEND, (FailureCause.NO_ANSWER, 1), id="proxy error"),
        pytest.param(500, {FAILURE_HEADER: "cut"}, RESIZE, (None, 2), id="cut, repeatable"),
        pytest.param(500, {FAILURE_HEADER: "cut"}, APPEND, (FailureCause.CUT, 1), id="cut"),
        pytest.param(500, {FAILURE_HEADER: "storage"}, RESIZE, (FailureCause.STORAGE, 1), id="storage"),
        pytest.param(500, {FAILURE_HEADER: "new"}, APPEND, (FailureCause.NO_ANSWER, 1), id="unknown cause"),
    ],
)
def test_call_is_repeated_only_if_that_is_harmless(status, headers, body, expected):
    requests = []

    async def fail_first_call(request):
        requests.append(request)
        if len(requests) > 1:
            return web.Response(headers=FROM_AGENT)
        if status is None:
            request.transport.close()
        return web.Response(status=status or 200, headers=headers)

    assert (send_calls(fail_first_call, body), len(requests)) == expected


def test_hold_timeout_starts_when_the_dn_rejects_a_slow_call():
    requests = []

    async def reject_first_call_late(request):
        requests.append(request)
        await asyncio.sleep(0.6 if len(requests) == 1 else 0)
        return web.Response(status=503 if len(requests) == 1 else 200, headers=FROM_AGENT)

    assert (send_calls(reject_first_call_late, APPEND, hold_timeout=0.5), len(requests)) == (None, 2)


def test_call_that_is_always_rejected_expires():
    async def reject_call(_):
        return web.Response(status=503, headers=FROM_AGENT)

    assert send_calls(reject_call, APPEND, hold_timeout=0.1) is FailureCause.HOLD_EXPIRED


def test_call_is_not_repeated_once_the_client_has_gone():
    requests = []

    async def reject_call(request):
        requests.append(request)
        return web.Response(status=503, headers=FROM_AGENT)

    cause = send_calls(reject_call, RESIZE, hold_timeout=5, is_client_connected=lambda: not requests)
    assert (cause, len(requests)) == (None, 1)


def test_one_request_opens_at_most_max_tcp_connections_to_a_dn():
    client_addresses = []

    async def record_call(request):
        client_addresses.append(request.transport.get_extra_info("peername"))
        return web.Response(headers=FROM_AGENT)

    assert send_calls(record_call, RESIZE, call_count=50) is None
    assert (len(client_addresses), len(set(client_addresses))) == (50, 4)
