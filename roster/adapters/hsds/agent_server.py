"""Accepts the agents of this pod's nodes on the head port, and exchanges messages with them."""

import math
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import replace

import structlog
import trio

from roster.adapters.hsds.nodes import Role
from roster.agent.protocol import (
    HEARTBEAT_INTERVAL,
    HOLD_BUCKETS,
    AgentStatus,
    Assignment,
    encode_message,
)
from roster.core.probes import MAX_DETAIL_LENGTH
from roster.daemon.http_server import accept_connections
from roster.serialization import DecodeError, decode
from roster.synchronization import AutoResetEvent

log = structlog.get_logger()

RESPONSE_TIMEOUT = 3 * HEARTBEAT_INTERVAL
MAX_LINE_BYTES = 16 * 1024
MAX_UNIDENTIFIED_CONNECTIONS = 16
MAX_IDENTITY_LENGTH = 64


class AgentConnection:
    """One node process, for as long as it is connected."""

    def __init__(self, status: AgentStatus) -> None:
        self.status = status
        self.is_responsive = True
        self.assignment: Assignment | None = None
        """The last one that was queued. An unsent assignment is replaced, since each is complete."""
        self.send_requested = AutoResetEvent()
        self.cancel_scope = trio.CancelScope()

    def send(self, assignment: Assignment) -> None:
        if assignment != self.assignment:
            self.assignment = assignment
            self.send_requested.set()


class AgentServer:
    def __init__(
        self,
        on_status: Callable[[Role, AgentConnection, AgentStatus | None], None],
        on_disconnect: Callable[[Role, AgentStatus | None], None],
    ) -> None:
        """`on_status` also gets the previous status, or None if `is_responsive` may have changed.

        `on_disconnect` gets the last status if the agent closed the connection, and None if this server did.
        """
        self._on_status, self._on_disconnect = on_status, on_disconnect
        self.connections: dict[Role, AgentConnection] = {}
        self._unidentified: dict[trio.CancelScope, None] = {}

    async def serve(self, listeners: list[trio.SocketListener]) -> None:
        await accept_connections(listeners, self._handle_connection)

    async def _handle_connection(self, stream: trio.SocketStream) -> None:
        """No error of one connection propagates."""
        try:
            async with stream, aclosing(_read_lines(stream)) as lines:
                if status := await self._read_first_status(lines):
                    await self._serve_agent(stream, lines, status)
        except* DecodeError as errors:
            log.debug("agent message refused", cause=str(errors.exceptions[0]))
        except* Exception as errors:
            log.error("agent connection failed", exc_info=errors)

    async def _read_first_status(self, lines: AsyncIterator[bytes]) -> AgentStatus | None:
        if len(self._unidentified) >= MAX_UNIDENTIFIED_CONNECTIONS:
            oldest = next(iter(self._unidentified))
            del self._unidentified[oldest]
            oldest.cancel()
        with trio.move_on_after(RESPONSE_TIMEOUT) as cancel_scope:
            self._unidentified[cancel_scope] = None
            try:
                async for line in lines:
                    if line:
                        return _parse_status(line)
            finally:
                self._unidentified.pop(cancel_scope, None)
        return None

    async def _serve_agent(
        self, stream: trio.SocketStream, lines: AsyncIterator[bytes], status: AgentStatus
    ) -> None:
        role, connection = Role(status.role), AgentConnection(status)
        if previous := self.connections.get(role):
            if previous.is_responsive:
                raise DecodeError(f"another {role} is connected")  # an agent retries
            previous.cancel_scope.cancel()
            self._remove_connection(role, previous, None)
        self.connections[role] = connection
        self._on_status(role, connection, None)
        received_at, silence_timer, last_line = trio.current_time(), trio.CancelScope(), b""

        async def send_assignments() -> None:
            while True:
                await connection.send_requested.wait_and_clear()
                assert connection.assignment
                try:
                    await stream.send_all(encode_message(connection.assignment))
                except trio.BrokenResourceError:
                    return  # the reader sees the end of the connection

        async def detect_silence() -> None:
            nonlocal silence_timer
            while True:
                timer_start = received_at if connection.is_responsive else trio.current_time()
                with trio.move_on_at(timer_start + RESPONSE_TIMEOUT) as silence_timer:
                    await trio.sleep_forever()
                await trio.sleep(HEARTBEAT_INTERVAL / 10)  # if this daemon was frozen, let it read first
                if connection.is_responsive and trio.current_time() > received_at + RESPONSE_TIMEOUT:
                    connection.is_responsive = False
                    self._on_status(role, connection, None)

        try:
            with connection.cancel_scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(send_assignments)
                    nursery.start_soon(detect_silence)
                    async for line in lines:
                        if connection.cancel_scope.cancel_called:
                            break
                        received_at = trio.current_time()
                        silence_timer.deadline = received_at + RESPONSE_TIMEOUT
                        if line == last_line and connection.is_responsive:
                            continue
                        last_line = line
                        previous_status = connection.status if connection.is_responsive else None
                        new_status = _parse_status(line) if line else connection.status
                        if _get_process_key(new_status) != _get_process_key(status):
                            raise DecodeError("role, node_id, port or error changed within a connection")
                        connection.status = new_status
                        connection.is_responsive = True
                        self._on_status(role, connection, previous_status)
                    nursery.cancel_scope.cancel()
                self._remove_connection(role, connection, connection.status)
        finally:
            self._remove_connection(role, connection, None)

    def _remove_connection(
        self, role: Role, connection: AgentConnection, last_status: AgentStatus | None
    ) -> None:
        if self.connections.get(role) is connection:
            del self.connections[role]
            self._on_disconnect(role, last_status)


async def _read_lines(stream: trio.SocketStream) -> AsyncGenerator[bytes]:
    buffer = b""
    while True:
        try:
            data = await stream.receive_some(MAX_LINE_BYTES)
        except trio.BrokenResourceError:
            return
        if not data:
            return
        *lines, buffer = (buffer + data).split(b"\n")
        if max(map(len, (buffer, *lines))) > MAX_LINE_BYTES:
            raise DecodeError(f"a line exceeds {MAX_LINE_BYTES} bytes")
        for line in lines:
            yield line


def _parse_status(line: bytes) -> AgentStatus:
    status = decode(line, AgentStatus)
    if status.role not in Role:
        raise DecodeError("role is neither sn nor dn")
    if not re.fullmatch(r"[\w.:-]{1,100}", status.node_id):
        raise DecodeError("node_id is not an identifier")
    if len(status.storage.identity) > MAX_IDENTITY_LENGTH:
        raise DecodeError(f"storage.identity exceeds {MAX_IDENTITY_LENGTH} characters")
    numbers: list[float] = [status.dirty_count, status.lost_count]
    if gate := status.gate:
        if len(gate.hold_bucket_counts) != len(HOLD_BUCKETS) + 1:
            raise DecodeError(f"hold_bucket_counts does not have {len(HOLD_BUCKETS) + 1} items")
        numbers += [gate.request_count, gate.hold_seconds]
        numbers += [*gate.hold_bucket_counts, *gate.failure_counts.values()]
    if not all(0 <= number < math.inf for number in numbers):
        raise DecodeError("a counter or a duration is negative or not finite")
    # Truncated, because a refusal would hide the error that the text describes.
    storage, limit = status.storage, MAX_DETAIL_LENGTH
    storage = replace(storage, error=storage.error[:limit], warning=storage.warning[:limit])
    return replace(status, error=status.error[:limit], storage=storage)


def _get_process_key(status: AgentStatus) -> object:
    return status.role, status.node_id, status.port, status.error
