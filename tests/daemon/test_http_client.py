"""The HTTP client of probes. The monitor's tests cover faulty responses."""

import pytest
import trio

from roster.daemon.http_client import MAX_IDLE_TIME, HttpClient

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@pytest.mark.parametrize(
    ("response", "should_close", "delay", "expected_connection_count"),
    [
        (OK, False, 1, 1),
        (b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK, False, 1, 1),
        (OK, False, MAX_IDLE_TIME, 2),
        (OK, True, 1, 2),
        (b"HTTP/1.0 200 OK\r\n\r\nok", True, 1, 2),
        (OK + OK.replace(b"200", b"500"), False, 1, 2),
    ],
    ids=["kept", "informational", "expired", "closed", "delimited by close", "unsolicited response"],
)
async def test_connection_is_reused_only_while_it_is_clean(
    fast_clock, nursery, response, should_close, delay, expected_connection_count
):
    async def handle_connection(stream):
        streams.append(stream)
        async for _ in stream:
            await stream.send_all(response)
            if should_close:
                return

    streams, listeners = [], await trio.open_tcp_listeners(0, host="127.0.0.1")
    nursery.start_soon(trio.serve_listeners, handle_connection, listeners)
    client = HttpClient(*listeners[0].socket.getsockname())
    for _ in range(2):
        assert await client.send_request("/", 100) == (200, b"ok")
        await trio.sleep(delay)
    client.close()
    assert len(streams) == expected_connection_count
