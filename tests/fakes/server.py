"""An HTTP server whose handlers have full control of the response."""

import json
from contextlib import suppress
from urllib.parse import parse_qsl, urlsplit

import h11
import trio
from attrs import frozen


@frozen
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes
    header_items: list
    """Includes repeated headers."""


class Reply:
    """A handler can send a valid, malformed or slow response, or none."""

    def __init__(self, stream, connection):
        self.stream, self._connection = stream, connection

    async def start(self, status=200, headers=()):
        await self._send_event(h11.Response(status_code=status, headers=list(headers)))

    async def write(self, data):
        await self._send_event(h11.Data(data if isinstance(data, bytes) else json.dumps(data).encode()))

    async def end(self):
        await self._send_event(h11.EndOfMessage())

    async def send(self, body, status=200, headers=()):
        await self.start(status, headers)
        await self.write(body)
        await self.end()

    async def _send_event(self, event):
        await self.stream.send_all(self._connection.send(event))


async def never_respond(reply):
    await trio.sleep_forever()


async def close_connection(reply):
    """The server closes a connection whose handler returns without a response."""


async def serve(handler, host, port, tls_context=None, task_status=trio.TASK_STATUS_IGNORED):
    async def handle_connection(stream):
        if tls_context:
            stream = trio.SSLStream(stream, tls_context, server_side=True, https_compatible=True)
        connection = h11.Connection(h11.SERVER)
        with suppress(trio.BrokenResourceError, h11.RemoteProtocolError):
            while request := await _receive_request(stream, connection):
                await handler(request, Reply(stream, connection))
                if connection.our_state is not h11.DONE:
                    return
                connection.start_next_cycle()

    listeners = await trio.open_tcp_listeners(port, host=host)
    with trio.CancelScope() as scope:
        task_status.started((listeners[0].socket.getsockname()[1], scope))
        await trio.serve_listeners(handle_connection, listeners)


async def _receive_request(stream, connection):
    body = b""
    while True:
        match connection.next_event():
            case h11.NEED_DATA:
                connection.receive_data(await stream.receive_some())
            case h11.Request() as head:
                url = urlsplit(head.target.decode())
            case h11.Data(data=data):
                body += data
            case h11.EndOfMessage():
                items = [(name.decode(), value.decode()) for name, value in head.headers]
                query = dict(parse_qsl(url.query))
                return Request(head.method.decode(), url.path, query, dict(items), body, items)
            case _:
                return None
