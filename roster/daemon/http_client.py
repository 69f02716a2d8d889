"""An HTTP/1.1 client for probes. h11 parses; a request takes less than half of the CPU time of httpx's.

It follows no redirect and stores no cookie, so that a response cannot affect a later request.
"""

from collections.abc import Mapping
from typing import NamedTuple

import h11
import trio

from roster.core.probes import ProbeError, ProbeErrorKind
from roster.serialization import check_body_size, get_root_cause

MAX_HEADER_BYTES = 100 * 1024
MAX_IDLE_TIME = 5.0
"""An older connection is not reused, because its server may be about to close it."""
TRANSPORT_ERRORS = (OSError, trio.BrokenResourceError, h11.ProtocolError, UnicodeError)


class HttpResponse(NamedTuple):
    status: int
    body: bytes


class _Connection(NamedTuple):
    stream: trio.SocketStream
    protocol: h11.Connection


class HttpClient:
    """Plain HTTP to one port. Concurrent requests each have a connection."""

    def __init__(self, host: str, port: int) -> None:
        self._host, self._port = host, port
        authority = f"[{host}]" if ":" in host else host
        self._headers = {"Host": authority + (f":{port}" * (port != 80)), "Accept-Encoding": "identity"}
        self._idle_connections: list[tuple[_Connection, float]] = []

    def close(self) -> None:
        while self._idle_connections:
            self._idle_connections.pop()[0].stream.socket.close()

    async def send_request(
        self, target: str, max_bytes: int, headers: Mapping[str, str] = {}, body: bytes | None = None
    ) -> HttpResponse:
        """Send a GET, or a POST if there is a `body`. It has no timeout.

        Raise one of TRANSPORT_ERRORS, or DecodeError if the response's body exceeds `max_bytes`.
        """
        all_headers = {**self._headers, **headers}
        if body is not None:
            all_headers["Content-Length"] = str(len(body))
        method = "GET" if body is None else "POST"
        head = h11.Request(method=method, target=target, headers=list(all_headers.items()))
        events = [head, *([h11.Data(body)] if body else []), h11.EndOfMessage()]
        stream, protocol = connection = self._take_idle_connection() or await self._connect()
        try:
            await stream.send_all(b"".join(protocol.send(event) or b"" for event in events))
            response = await _receive_response(connection, max_bytes)
        except BaseException:
            stream.socket.close()
            raise
        if protocol.our_state is protocol.their_state is h11.DONE and protocol.trailing_data == (b"", False):
            protocol.start_next_cycle()
            self._idle_connections.append((connection, trio.current_time()))
        else:
            stream.socket.close()
        return response

    def _take_idle_connection(self) -> _Connection | None:
        while self._idle_connections:
            connection, idle_since = self._idle_connections.pop()
            # An idle socket is readable only if the server has closed it, or has sent unsolicited data.
            if (
                trio.current_time() < idle_since + MAX_IDLE_TIME
                and not connection.stream.socket.is_readable()
            ):
                return connection
            connection.stream.socket.close()
        return None

    async def _connect(self) -> _Connection:
        stream = await trio.open_tcp_stream(self._host, self._port)
        return _Connection(stream, h11.Connection(h11.CLIENT, max_incomplete_event_size=MAX_HEADER_BYTES))


async def _receive_response(connection: _Connection, max_bytes: int) -> HttpResponse:
    status, body = 0, bytearray()
    while not isinstance(event := connection.protocol.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            connection.protocol.receive_data(await connection.stream.receive_some())
        elif isinstance(event, h11.Response):
            status = event.status_code
        elif isinstance(event, h11.Data):
            body += event.data
            check_body_size(body, max_bytes)
        elif not isinstance(event, h11.InformationalResponse):
            raise h11.RemoteProtocolError(f"expected a response, not {event}")
    return HttpResponse(status, bytes(body))


def build_refused_error(port: int) -> ProbeError:
    return ProbeError(ProbeErrorKind.REFUSED, f"does not listen on port {port}")


def build_no_response_error(port: int, suffix: str) -> ProbeError:
    return ProbeError(ProbeErrorKind.NO_RESPONSE, f"does not answer on port {port} {suffix}")


def build_invalid_response_error(port: int, cause: object) -> ProbeError:
    return ProbeError(ProbeErrorKind.INVALID_RESPONSE, f"sends an invalid response on port {port}: {cause}")


def build_transport_error(port: int, error: Exception) -> ProbeError:
    cause = get_root_cause(error)
    if isinstance(cause, ConnectionRefusedError):
        return build_refused_error(port)
    return ProbeError(
        ProbeErrorKind.NO_RESPONSE, f"does not answer HTTP on port {port} ({type(cause).__name__})"
    )
