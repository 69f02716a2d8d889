"""An HTTP/1.1 server for small ASGI requests, in which no client can affect more than its own connection.

h11 parses. The ASGI servers for trio cannot disable HTTP/2 and WebSockets or limit their connections, and
they propagate a connection's exception to the caller.
"""

import resource
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import NoReturn
from urllib.parse import unquote
from wsgiref.handlers import format_date_time

import h11
import structlog
import trio
from attrs import frozen
from starlette.types import ASGIApp, Message, Scope

log = structlog.get_logger()

MAX_HEADER_BYTES = 16 * 1024
MAX_BODY_BYTES = 16 * 1024
RECEIVE_BYTES = 4096
TRANSFER_TIMEOUT = 10.0
"""Seconds for a client to send a whole request after its first byte, and to read a response."""
CLOSE_TIMEOUT = 1.0
ACCEPT_RETRY_DELAY = 0.1


class BindError(Exception):
    pass


@frozen
class ServerLimits:
    max_connections: int
    """Reduced to half of RLIMIT_NOFILE if that is lower."""
    idle_timeout: float
    """Seconds for a client to send the first byte of its next request."""


async def listen(host: str | None, port: int, flag: str) -> list[trio.SocketListener]:
    try:
        return await trio.open_tcp_listeners(port, host=host)
    except OSError as error:
        raise BindError(f"cannot listen on port {port} ({flag}): {error.strerror}") from None


async def serve(app: ASGIApp, listeners: Sequence[trio.SocketListener], limits: ServerLimits) -> None:
    """Serve until cancelled, then close `listeners`. No error of a client, `app` or accept() propagates."""
    descriptor_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    limiter = _ConnectionLimiter(min(limits.max_connections, descriptor_limit // 2))
    await accept_connections(
        listeners, lambda stream: _Connection(app, stream, limiter, limits.idle_timeout).run()
    )


async def accept_connections(
    listeners: Sequence[trio.SocketListener],
    handle_connection: Callable[[trio.SocketStream], Awaitable[None]],
) -> None:
    """Run `handle_connection` for each connection until cancelled, then close `listeners`."""

    async def run_accept_loop(listener: trio.SocketListener) -> NoReturn:
        is_failing = False
        while True:
            try:
                stream = await listener.accept()
            except OSError as error:
                if not is_failing:
                    log.error("accept failed", cause=str(error))
                is_failing = True
                await trio.sleep(ACCEPT_RETRY_DELAY)
            else:
                is_failing = False
                nursery.start_soon(handle_connection, stream)

    try:
        async with trio.open_nursery() as nursery:
            for listener in listeners:
                nursery.start_soon(run_accept_loop, listener)
    finally:
        for listener in listeners:
            listener.socket.close()


class _ConnectionLimiter:
    """At the limit, closes an old connection. Refusing the new one would let a flood lock out probes.

    It closes the oldest of the larger group, idle or active. Idle connections therefore cannot displace the
    few long polls, and long polls cannot displace a new connection whose request is still in transit.
    """

    def __init__(self, max_connections: int) -> None:
        self._max_connections = max_connections
        # Dicts as ordered sets.
        self._idle: dict[trio.CancelScope, None] = {}
        self._active: dict[trio.CancelScope, None] = {}

    def add(self, connection: trio.CancelScope) -> None:
        if len(self._idle) + len(self._active) >= self._max_connections:
            oldest = next(iter(self._idle if len(self._idle) >= len(self._active) else self._active))
            oldest.cancel()
            self.remove(oldest)
        self._idle[connection] = None

    def set_active(self, connection: trio.CancelScope, is_active: bool) -> None:
        self.remove(connection)
        if not connection.cancel_called:
            (self._active if is_active else self._idle)[connection] = None

    def remove(self, connection: trio.CancelScope) -> None:
        self._idle.pop(connection, None)
        self._active.pop(connection, None)


class _Connection:
    def __init__(
        self, app: ASGIApp, stream: trio.SocketStream, limiter: _ConnectionLimiter, idle_timeout: float
    ) -> None:
        self._app, self._stream, self._limiter, self._idle_timeout = app, stream, limiter, idle_timeout
        self._protocol = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEADER_BYTES)
        self._cancel_scope = trio.CancelScope()

    async def run(self) -> None:
        self._limiter.add(self._cancel_scope)
        try:
            with self._cancel_scope:
                await self._serve_requests()
        except* trio.BrokenResourceError, trio.TooSlowError, OSError:
            pass  # the client disconnected or timed out
        except* Exception as errors:
            log.error("connection failed", exc_info=errors)
        finally:
            self._limiter.remove(self._cancel_scope)
            self._stream.socket.close()

    async def _serve_requests(self) -> None:
        client = self._stream.socket.getpeername()[:2]
        try:
            while request := await self._read_request():
                head, body = request
                self._limiter.set_active(self._cancel_scope, True)
                await self._call_app(_build_scope(head, client), body)
                self._limiter.set_active(self._cancel_scope, False)
                if self._protocol.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                    return
                self._protocol.start_next_cycle()
        except h11.RemoteProtocolError as error:
            await self._reject_request(error.error_status_hint)

    async def _read_request(self) -> tuple[h11.Request, bytes] | None:
        """Return None if the client closed the connection between requests."""
        with trio.fail_after(self._idle_timeout) as cancel_scope:
            if not self._protocol.trailing_data[0]:
                await self._receive_data()
            cancel_scope.deadline = trio.current_time() + TRANSFER_TIMEOUT
            head = await self._read_event()
            if not isinstance(head, h11.Request):
                return None
            if not head.http_version.startswith(b"1."):
                raise h11.RemoteProtocolError("only HTTP/1.x is supported", 505)
            if self._protocol.they_are_waiting_for_100_continue:
                await self._send_events(h11.InformationalResponse(status_code=100, headers=[]))
            body = bytearray()
            while isinstance(event := await self._read_event(), h11.Data):
                body += event.data
                if len(body) > MAX_BODY_BYTES:
                    raise h11.RemoteProtocolError(f"the body exceeds {MAX_BODY_BYTES} bytes", 413)
            return head, bytes(body)

    async def _call_app(self, scope: Scope, body: bytes) -> None:
        request_messages: list[Message] = [{"type": "http.request", "body": body}]
        response_events: list[h11.Event] = []
        is_complete = False

        async def receive() -> Message:
            if request_messages:
                return request_messages.pop()
            if not is_complete:
                await self._wait_for_disconnect()
            return {"type": "http.disconnect"}

        async def send(message: Message) -> None:
            nonlocal is_complete
            if message["type"] == "http.response.start":
                response_events.append(_build_response(message["status"], message.get("headers", [])))
                return
            if scope["method"] != "HEAD":
                response_events.append(h11.Data(message.get("body", b"")))
            if not message.get("more_body"):
                try:
                    await self._send_events(*response_events, h11.EndOfMessage())
                except trio.BrokenResourceError, trio.TooSlowError:
                    self._protocol.send_failed()
                is_complete = True

        try:
            await self._app(scope, receive, send)
        except Exception as error:
            log.error("request failed", path=scope["path"], exc_info=error)
            if self._protocol.our_state is h11.SEND_RESPONSE:
                await self._send_events(_build_response(500, [(b"content-length", b"0")]), h11.EndOfMessage())

    async def _wait_for_disconnect(self) -> None:
        with suppress(trio.BrokenResourceError):
            while not self._protocol.trailing_data[1]:
                if len(self._protocol.trailing_data[0]) > MAX_HEADER_BYTES:
                    await trio.sleep_forever()  # further pipelined requests stay in the socket's buffer
                await self._receive_data()

    async def _reject_request(self, status: int) -> None:
        headers = [(b"content-length", b"0"), (b"connection", b"close")]
        await self._send_events(_build_response(status, headers), h11.EndOfMessage())
        # Closing with unread input sends a reset, which can discard the response before the client reads it.
        await self._stream.send_eof()
        with trio.move_on_after(CLOSE_TIMEOUT):
            while await self._stream.receive_some(RECEIVE_BYTES):
                pass

    async def _read_event(self) -> object:
        while (event := self._protocol.next_event()) is h11.NEED_DATA:
            await self._receive_data()
        return event

    async def _receive_data(self) -> None:
        self._protocol.receive_data(await self._stream.receive_some(RECEIVE_BYTES))

    async def _send_events(self, *events: h11.Event) -> None:
        with trio.fail_after(TRANSFER_TIMEOUT):
            await self._stream.send_all(b"".join(self._protocol.send(event) or b"" for event in events))


def _build_scope(request: h11.Request, client: tuple[str, int]) -> Scope:
    raw_path, _, query_string = request.target.partition(b"?")
    return {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": request.http_version.decode(),
        "method": request.method.decode(),
        "path": unquote(raw_path),
        "raw_path": raw_path,
        "query_string": query_string,
        "headers": list(request.headers),
        "client": client,
    }


def _build_response(status: int, headers: Sequence[tuple[bytes, bytes]]) -> h11.Response:
    date = (b"date", format_date_time(None).encode())
    return h11.Response(status_code=status, reason=HTTPStatus(status).phrase, headers=[*headers, date])
