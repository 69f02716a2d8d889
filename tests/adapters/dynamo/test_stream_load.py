"""The load generator tells complete streams from failed and truncated ones."""

import json

import pytest

from benchmarks.lab.stream_load import StreamLoadResult, generate_load
from roster.loopback.waiting import wait_until
from tests.fakes.server import serve

FINISH = {"choices": [{"finish_reason": "length"}]}
USAGE = {"choices": [], "usage": {"completion_tokens": 8}}


def build_stream(*events):
    payloads = [event if isinstance(event, str) else json.dumps(event) for event in events]
    return "".join(f"data: {payload}\n\n" for payload in payloads).encode()


@pytest.mark.parametrize(
    ("status", "body", "is_ended", "expected_outcome"),
    [
        (200, build_stream(FINISH, USAGE, "[DONE]"), True, "ok"),
        (200, build_stream(FINISH, USAGE, "[DONE]"), False, "truncated"),
        (200, build_stream(FINISH, USAGE), True, "truncated"),
        (200, build_stream(USAGE, "[DONE]"), True, "truncated"),
        (200, build_stream(FINISH, {"usage": {"completion_tokens": 7}}, "[DONE]"), True, "truncated"),
        (200, build_stream(FINISH, USAGE, {"error": {}}, "[DONE]"), True, "truncated"),
        (200, build_stream("{", FINISH, USAGE, "[DONE]"), True, "truncated"),
        (404, b"{}", True, "404"),
    ],
)
async def test_outcome(nursery, status, body, is_ended, expected_outcome):
    async def send_response(request, reply):
        await reply.start(status)
        await reply.write(body)
        if is_ended:
            await reply.end()

    port, _ = await nursery.start(serve, send_response, "127.0.0.1", 0)
    async with generate_load(f"127.0.0.1:{port}", "model", token_count=8, rate=50) as result:
        await wait_until(lambda: len(result.requests) >= 2)
    assert {request.outcome for request in result.requests} == {expected_outcome}
    assert StreamLoadResult.from_json(result.to_json()) == result
