"""The HTTP server's limits and error isolation, with a minimal app."""

import errno
import resource
from contextlib import AsyncExitStack, suppress

import pytest
import trio
from starlette.responses import Response
from starlette.routing import Route, Router

from roster.daemon.http_server import TRANSFER_TIMEOUT, BindError, ServerLimits, listen, serve

pytestmark = pytest.mark.usefixtures("logs")

LIMITS = ServerLimits(max_connections=8, idle_timeout=100)
POST_HEAD = b"POST /echo HTTP/1.1\r\nHost: pod\r\n"


def build_request(path, method="GET"):
    return f"{method} {path} HTTP/1.1\r\nHost: pod\r\n\r\n".encode()


class Server:
    def __init__(self):
        self.poll_released, self.client_disconnected = trio.Event(), trio.Event()

    async def start(self, nursery, limits=LIMITS):
        async def echo_body(request):
            return Response(await request.body() or b"empty")

        async def hold_poll(request):
            await self.poll_released.wait()
            return Response(b"released")

        async def raise_error(request):
            raise RuntimeError("handler failed")

        async def send_large_body(request):
            return Response(b"x" * 2**25)

        async def wait_for_disconnect(request):
            await request.body()
            assert await request.receive() == {"type": "http.disconnect"}
            self.client_disconnected.set()
            return Response()

        routes = [
            Route("/echo", echo_body, methods=["GET", "POST"]),
            Route("/poll", hold_poll),
            Route("/error", raise_error),
            Route("/large", send_large_body),
            Route("/disconnect", wait_for_disconnect),
        ]
        (listener,) = await listen("127.0.0.1", 0, "--http-port")
        self.port = listener.socket.getsockname()[1]
        nursery.start_soon(serve, Router(routes=routes), [listener], limits)
        return self

    async def connect(self, data=b""):
        stream = await self.streams.enter_async_context(await trio.open_tcp_stream("127.0.0.1", self.port))
        await stream.send_all(data)
        await trio.sleep(0.01)
        return stream

    async def exchange(self, data):
        stream = await self.connect(data)
        await stream.send_eof()
        return await read_until_closed(stream)


async def read_until_closed(stream):
    received = bytearray()
    with trio.fail_after(1000), suppress(trio.BrokenResourceError):
        async for chunk in stream:
            received += chunk
    return bytes(received)


async def count_open_streams(streams):
    open_count = 0
    for stream in streams:
        with trio.move_on_after(0.01) as timeout:
            await read_until_closed(stream)
        open_count += timeout.cancelled_caught
    return open_count


@pytest.fixture
async def server(nursery):
    server = await Server().start(nursery)
    async with AsyncExitStack() as server.streams:
        yield server


@pytest.mark.parametrize(
    ("data", "expected_status"),
    [
        pytest.param(POST_HEAD + b"Content-Length: 16384\r\n\r\n" + b"x" * 16384, 200, id="largest body"),
        pytest.param(POST_HEAD + b"Content-Length: 99999\r\n\r\n" + b"x" * 99999, 413, id="large body"),
        pytest.param(POST_HEAD + b"Cookie: " + b"x" * 30000 + b"\r\n\r\n", 431, id="large header"),
        pytest.param(POST_HEAD + b"Content-Length: 5\r\n\r\nx", 400, id="truncated body"),
        pytest.param(POST_HEAD + b"Expect: 100-continue\r\nContent-Length: 1\r\n\r\nx", 100, id="expect"),
        pytest.param(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505, id="HTTP/2"),
        pytest.param(b"GET /echo HTTP/1.0\r\n\r\n", 200, id="HTTP/1.0"),
    ],
)
async def test_response_status(fast_clock, server, logs, data, expected_status):
    assert (await server.exchange(data)).startswith(b"HTTP/1.1 %d " % expected_status)
    assert logs == []


async def test_pipelined_requests_are_each_answered(fast_clock, server):
    stream = await server.connect(build_request("/echo", "HEAD") + build_request("/echo"))
    responses = await stream.receive_some()
    assert (responses.count(b"HTTP/1.1 200 OK"), responses.count(b"empty")) == (2, 1)


async def test_handler_error_is_logged_and_answered_with_500(fast_clock, server, logs):
    responses = await server.exchange(build_request("/error") + build_request("/echo"))
    assert responses.startswith(b"HTTP/1.1 500 ")
    assert responses.endswith(b"empty")
    assert [(line["event"], line["path"]) for line in logs] == [("request failed", "/error")]


async def test_handler_receives_disconnect(fast_clock, server, logs):
    stream = await server.connect(build_request("/disconnect"))
    assert not server.client_disconnected.is_set()
    await stream.aclose()
    await trio.sleep(1)
    assert server.client_disconnected.is_set()
    assert logs == []


async def test_idle_connection_is_closed_after_idle_timeout(fast_clock, server):
    stream = await server.connect()
    await trio.sleep(LIMITS.idle_timeout - 1)
    assert await count_open_streams([stream]) == 1
    await trio.sleep(2)
    assert await count_open_streams([stream]) == 0


@pytest.mark.parametrize("prefix", [POST_HEAD + b"Cookie: ", POST_HEAD + b"Content-Length: 999\r\n\r\n"])
async def test_slow_request_is_closed_after_transfer_timeout(fast_clock, server, prefix):
    stream = await server.connect(prefix)
    for _ in range(int(TRANSFER_TIMEOUT) - 1):
        await trio.sleep(1)
        await stream.send_all(b"x")
    assert await count_open_streams([stream]) == 1
    await trio.sleep(2)
    assert await count_open_streams([stream]) == 0


async def test_unread_response_is_aborted_after_transfer_timeout(fast_clock, server, logs):
    stream = await server.connect(build_request("/large"))
    await trio.sleep(TRANSFER_TIMEOUT + 1)
    assert 0 < len(await read_until_closed(stream)) < 2**25
    assert logs == []


@pytest.mark.parametrize("data", [b"", b"GET /ec"], ids=["silent", "partial request"])
async def test_idle_flood_displaces_neither_a_long_poll_nor_a_probe(fast_clock, server, data):
    long_poll = await server.connect(build_request("/poll"))
    flood = [await server.connect(data) for _ in range(40)]
    assert await count_open_streams(flood) == LIMITS.max_connections - 1
    assert (await server.exchange(build_request("/echo"))).endswith(b"empty")
    server.poll_released.set()
    assert (await long_poll.receive_some()).endswith(b"released")


async def test_long_poll_flood_does_not_displace_a_probe_that_has_just_connected(fast_clock, server):
    flood = [await server.connect(build_request("/poll")) for _ in range(20)]
    probe = await server.connect()
    flood += [await server.connect(build_request("/poll")) for _ in range(20)]
    assert await count_open_streams(flood) == LIMITS.max_connections - 1
    await probe.send_all(build_request("/echo"))
    assert (await probe.receive_some()).endswith(b"empty")


async def test_connections_use_at_most_half_of_the_descriptor_limit(fast_clock, nursery, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (6, 6))
    server = await Server().start(nursery)
    async with AsyncExitStack() as server.streams:
        assert await count_open_streams([await server.connect() for _ in range(10)]) == 3


@pytest.mark.parametrize("error_number", [errno.EMFILE, errno.ENOBUFS, errno.EINVAL])
async def test_accept_errors_are_logged_once_and_retried(fast_clock, server, logs, monkeypatch, error_number):
    async def fail_accept(_):
        raise OSError(error_number, errno.errorcode[error_number])

    with monkeypatch.context() as patch:
        patch.setattr(trio.SocketListener, "accept", fail_accept)
        await server.connect()  # completes the accept() that began before the patch
        stream = await server.connect(build_request("/echo"))
        await trio.sleep(2)
    assert (await stream.receive_some()).endswith(b"empty")
    assert [line["event"] for line in logs] == ["accept failed"]


async def test_bind_error_names_the_flag(fast_clock, server):
    with pytest.raises(BindError, match=rf"port {server.port} \(--head-port\)"):
        await listen("127.0.0.1", server.port, "--head-port")
