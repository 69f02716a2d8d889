"""No request to the HTTP port stops a daemon, or causes an internal error."""

import pytest
import trio
from hypothesis import example, given, settings

from tests.daemon.fuzzing import REQUEST_SEQUENCES, UNSUPPORTED_PROTOCOL_REQUESTS, send_raw_data
from tests.fakes.hsds import PORTS


@pytest.mark.parametrize(("protocol", "expected_status"), [("h2c", 200), ("websocket", 200), ("http2", 505)])
async def test_unsupported_protocol_is_answered_in_http_1(fake_hsds, logs, protocol, expected_status):
    (pod,) = await fake_hsds.start(1)
    async with await trio.open_tcp_stream(pod.host, PORTS["http"]) as stream:
        await stream.send_all(UNSUPPORTED_PROTOCOL_REQUESTS[protocol])
        response = await stream.receive_some()
    assert (await pod.send_get("/readyz")).status_code == 200
    assert response.startswith(b"HTTP/1.1 %d " % expected_status)


async def test_fuzzed_requests(fake_hsds, logs):
    (pod,) = await fake_hsds.start(1)
    statuses = set()

    @settings(max_examples=400)
    @given(REQUEST_SEQUENCES)
    @example(UNSUPPORTED_PROTOCOL_REQUESTS["h2c"])
    @example(UNSUPPORTED_PROTOCOL_REQUESTS["websocket"])
    @example(UNSUPPORTED_PROTOCOL_REQUESTS["http2"])
    @example(b"GET /status/ HTTP/1.1\r\nHost: [\r\n\r\n")
    def send_requests(data):
        response = send_raw_data(pod.host, PORTS["http"], data)
        assert b"HTTP/1.1 500 " not in response
        statuses.add(response[9:12])

    await trio.to_thread.run_sync(send_requests)
    assert statuses >= {b"200", b"400", b"404", b"405", b"505"}
    assert (await pod.send_get("/readyz")).text == "READY\n"
    assert [line for line in logs if line["log_level"] == "error"] == []
