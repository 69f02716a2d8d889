"""The sn's client connections: bounds on their number, header size and stalls, and notice of their end."""

from __future__ import annotations

import asyncio
import math
import resource
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from aiohttp import web

from .failures import record_failure
from .protocol import FailureCause, GateStatistics
from .request_scanner import HeadTooLargeError, RequestScanner
from .router import RequestScope
from .sockets import count_unacknowledged_bytes, enable_keepalive, is_peer_closed

MAX_CONNECTIONS = 4096
MAX_PIPELINED_REQUESTS = 32
STALL_TIMEOUT = 60.0
IDLE_TIMEOUT = 3600.0
FIRST_REQUEST_TIMEOUT = 2.0
"""How long a new connection may stay silent above the connection limit, or while the sn stops."""
REFUSAL_LINGER = 2.0
"""How long input is discarded after a refusal. A close with unread input resets the connection."""


class ConnectionSet:
    """The open connections, and the state that they share."""

    def __init__(self, statistics: GateStatistics) -> None:
        self.statistics = statistics
        self.connections: set[ClientConnection] = set()
        self.is_draining = False
        # Calls to dns need descriptors too.
        descriptor_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.max_count = min(MAX_CONNECTIONS, descriptor_limit // 2)

    def enforce_timeouts(self) -> None:
        now = time.monotonic()
        for connection in list(self.connections):
            connection.enforce_timeouts(now)

    def close_idle_connections(self) -> None:
        for connection in self.connections:
            connection.close_if_idle()


class ClientConnection(asyncio.Protocol):
    """Stands between a socket and aiohttp's protocol for it."""

    def __init__(self, create_handler: Callable[[], asyncio.Protocol], owner: ConnectionSet) -> None:
        self._handler, self._owner = create_handler(), owner
        self._transport: asyncio.Transport
        self._socket: socket.socket
        self._scanner = RequestScanner()
        self._request: web.Request | None = None
        """The request that HSDS is handling, or that is queued."""
        self._scope: RequestScope | None = None
        self._response_count = 0
        self._is_streaming = False
        """The handler of `_request` has begun to send its response."""
        self._is_above_limit = self._is_lost = self._is_sending_failed = False
        self._received_at = self._head_started_at = self._sent_at = time.monotonic()
        self._unsent_byte_count = 0
        self._refused_at = math.inf

    def begin_request(self, request: web.Request, scope: RequestScope) -> None:
        self._request, self._scope, self._is_streaming = request, scope, False
        scope.close_callbacks.append(self._abort_failed_stream)

    def end_request(self) -> None:
        self._request, self._scope, self._is_streaming = None, None, False
        self._received_at = self._head_started_at = time.monotonic()

    def begin_response(self) -> None:
        self._response_count += 1
        self._is_streaming = self._request is not None
        self._abort_failed_stream()

    def is_client_connected(self) -> bool:
        return not (self._transport.is_closing() or is_peer_closed(self._socket.fileno()))

    def close_if_idle(self) -> None:
        """The transport sends what it has buffered first."""
        is_new = not self._scanner.head_count and time.monotonic() < self._received_at + FIRST_REQUEST_TIMEOUT
        if not (is_new or self._scanner.is_in_head or self._is_request_pending):
            self._transport.close()

    def enforce_timeouts(self, now: float) -> None:
        if self._is_lost:
            self._release_if_delivered(now)
        elif now > self._refused_at + REFUSAL_LINGER:
            self._transport.abort()
        elif self._is_sending_stalled(now):
            self._record_failure(FailureCause.STALLED)
            self._is_sending_failed = True
            self._transport.abort()
        elif not self._transport.is_reading():  # the sn is the one that waits
            self._received_at = self._head_started_at = now
            if not self.is_client_connected():
                self._close_scope()
        elif self._request is not None:
            if not self._request.content.is_eof() and now > self._received_at + STALL_TIMEOUT:
                self._refuse(FailureCause.STALLED)
        elif self._is_above_limit and now > self._received_at + FIRST_REQUEST_TIMEOUT:
            self._refuse(FailureCause.TOO_MANY_CONNECTIONS)
        elif self._scanner.is_in_head and now > self._head_started_at + STALL_TIMEOUT:
            self._refuse(FailureCause.STALLED)
        elif now > self._received_at + IDLE_TIMEOUT:
            self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, self._socket = cast(asyncio.Transport, transport), transport.get_extra_info("socket")
        # A partition hides a client's close, and its write would then resume when the partition ends.
        enable_keepalive(self._socket)
        self._is_above_limit = len(self._owner.connections) >= self._owner.max_count
        self._owner.connections.add(self)
        self._handler.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if self._refused_at < math.inf:
            return
        self._received_at = time.monotonic()
        if not self._scanner.is_in_head:
            self._head_started_at = self._received_at
        try:
            self._scanner.scan(data)
        except HeadTooLargeError:
            self._refuse(FailureCause.HEAD_TOO_LARGE)
            return
        if self._is_above_limit:  # refused only now, so that the log can name the request
            self._refuse(FailureCause.TOO_MANY_CONNECTIONS)
        elif self._scanner.head_count > self._response_count + MAX_PIPELINED_REQUESTS:
            self._refuse(FailureCause.QUEUE_FULL)
        else:
            self._handler.data_received(data)

    def eof_received(self) -> bool | None:
        self._close_scope()
        return self._handler.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._close_scope()
        self._handler.connection_lost(exc)
        # The pod's network ends with its processes, so the kernel cannot finish a response after the exit.
        should_deliver = self._owner.is_draining and not self._is_sending_failed
        if should_deliver and count_unacknowledged_bytes(self._socket.fileno()):
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
                self._socket, self._is_lost = self._socket.dup(), True
                return
        self._owner.connections.discard(self)

    def pause_writing(self) -> None:
        self._handler.pause_writing()

    def resume_writing(self) -> None:
        self._sent_at = time.monotonic()
        self._handler.resume_writing()

    @property
    def _is_request_pending(self) -> bool:
        return self._request is not None or self._scanner.head_count > self._response_count

    def _abort_failed_stream(self) -> None:
        """HSDS would end the response as if it were complete."""
        if self._is_streaming and self._scope and self._scope.failure_cause:
            self._transport.abort()

    def _is_sending_stalled(self, now: float) -> bool:
        """HSDS writes up to 100 MB at once, so the time for which a write blocks says nothing."""
        byte_count = 0 if self._is_lost else self._transport.get_write_buffer_size()
        if byte_count or self._is_lost:
            byte_count += count_unacknowledged_bytes(self._socket.fileno())
        if not byte_count or byte_count != self._unsent_byte_count:
            self._unsent_byte_count, self._sent_at = byte_count, now
        return now > self._sent_at + STALL_TIMEOUT

    def _release_if_delivered(self, now: float) -> None:
        if is_stalled := self._is_sending_stalled(now):
            self._record_failure(FailureCause.STALLED)
        if is_stalled or not self._unsent_byte_count or is_peer_closed(self._socket.fileno()):
            self._socket.close()
            self._owner.connections.discard(self)

    def _close_scope(self) -> None:
        if self._scope:
            self._scope.close()

    def _record_failure(self, cause: FailureCause) -> web.Response:
        request, peer = self._request, self._transport.get_extra_info("peername")
        method, path = self._scanner.get_method_and_path()
        if request is not None:
            method, path = request.method, request.path
        return record_failure(self._owner.statistics, cause, method, path, peer and peer[0])

    def _refuse(self, cause: FailureCause) -> None:
        """Answer without aiohttp, which has not seen a whole request."""
        if self._transport.is_closing() or self._refused_at < math.inf:
            return
        response, self._refused_at = self._record_failure(cause), time.monotonic()
        self._close_scope()
        # A client would take the answer for that of an earlier request on the connection.
        unanswered_count = self._scanner.head_count + self._scanner.is_in_head - self._response_count
        if unanswered_count > 1 or self._is_streaming:
            self._transport.abort()
            return
        text = response.text or ""
        headers = {**response.headers, "Content-Length": len(text), "Connection": "close"}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self._transport.write(f"HTTP/1.1 {response.status} {response.reason}\r\n{head}\r\n{text}".encode())
        if self._request is not None:
            self._transport.close()  # ends the handler's wait for the body
        else:
            with suppress(OSError):
                self._transport.write_eof()
