"""An HTTP proxy in front of an object store that injects faults.

It runs on threads of its own, so trio code and synchronous code can both control it.
"""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import httpx
from attrs import Factory, define

from benchmarks.lab.network_namespace import require_isolated_network
from benchmarks.lab.object_stores import ObjectStore

_CONDITION_HEADERS = ("If-Match", "If-None-Match")
_HOP_BY_HOP_HEADERS = frozenset({"connection", "expect", "keep-alive", "transfer-encoding"})
_UPSTREAM_TIMEOUT = 300
_SHUTDOWN_POLL_INTERVAL = 0.05


@define
class ProxiedRequest:
    method: str
    path: str
    """Percent-decoded, without the query."""
    conditions: dict[str, str]
    """The `If-Match` and `If-None-Match` headers as the client sent them."""
    status: int | None = None
    """None until there is a response."""

    @property
    def is_write(self) -> bool:
        return self.method not in ("GET", "HEAD")


@define(eq=False)
class _Hold:
    predicate: Callable[[ProxiedRequest], bool]
    requests: list[ProxiedRequest] = Factory(list)
    released: threading.Event = Factory(threading.Event)


class FaultProxy:
    """As a context manager, serves at `endpoint`. A fault applies to requests that arrive while it is set.

    Give each dn its own proxy to inject a fault into only one. If the store is stopped, the proxy closes the
    client's connection without a response.
    """

    def __init__(self, store: ObjectStore) -> None:
        require_isolated_network()
        self.latency = 0.0
        """Seconds by which each request is delayed."""
        self.write_error_status: int | None = None
        """If set, each write gets this status and does not reach the store."""
        self.strip_conditions = False
        """Remove `If-Match` and `If-None-Match`, like a store that ignores them.

        Signatures cover those headers, so such a request is signed again and its secret key is not checked.
        """
        self.requests: list[ProxiedRequest] = []
        self._store, self._store_url = store, httpx.URL(store.endpoint)
        self._holds: list[_Hold] = []
        self._closed = threading.Event()
        # A new connection for each request, so that none is stale after the store restarts.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._transport = httpx.HTTPTransport(verify=False, limits=limits)
        self._server = _Server(self._handle_request)
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(
            target=self._server.serve_forever, args=[_SHUTDOWN_POLL_INTERVAL], daemon=True
        ).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()
        self._transport.close()

    @contextmanager
    def hold_requests(
        self, predicate: Callable[[ProxiedRequest], bool] = lambda request: request.is_write
    ) -> Iterator[list[ProxiedRequest]]:
        """Hold the requests that match `predicate` during the block, and yield the growing list of them.

        At the end of the block they reach the store in any order, even if their client has disconnected.
        Wait for their `status` to know that they have.
        """
        hold = _Hold(predicate)
        self._holds.append(hold)
        try:
            yield hold.requests
        finally:
            self._holds.remove(hold)
            hold.released.set()

    def _handle_request(
        self, method: str, target: str, headers: httpx.Headers, body: bytes
    ) -> httpx.Response:
        conditions = {name: headers[name] for name in _CONDITION_HEADERS if name in headers}
        record = ProxiedRequest(method, unquote(urlsplit(target).path), conditions)
        latency, error_status, strip_conditions = self.latency, self.write_error_status, self.strip_conditions
        holds = [hold for hold in self._holds.copy() if hold.predicate(record)]
        self.requests.append(record)
        for hold in holds:
            hold.requests.append(record)
        for hold in holds:
            hold.released.wait()
        if self._closed.wait(latency):
            raise ConnectionAbortedError("the proxy is closed")

        if error_status and record.is_write:
            response = _build_error_response(error_status)
        else:
            # The Host header stays as it is, because the signature covers it.
            url = self._store_url.copy_with(raw_path=target.encode())
            request = httpx.Request(method, url, headers=headers, content=body)
            if strip_conditions and conditions:
                for name in conditions:
                    del request.headers[name]
                self._store.sign_request(request)
            response = self._forward_request(request)
        record.status = response.status_code
        return response

    def _forward_request(self, request: httpx.Request) -> httpx.Response:
        request.extensions["timeout"] = httpx.Timeout(_UPSTREAM_TIMEOUT).as_dict()
        response = self._transport.handle_request(request)
        body = httpx.ByteStream(b"".join(response.iter_raw()))
        return httpx.Response(response.status_code, headers=response.headers, stream=body)


def _build_error_response(status: int) -> httpx.Response:
    """Return an error in the format that both the S3 and the Azure SDK parse."""
    code = "AccessDenied" if status == httpx.codes.FORBIDDEN else "InjectedFault"
    body = f"<Error><Code>{code}</Code><Message>the fault proxy refused the write</Message></Error>"
    headers = {"Content-Type": "application/xml", "x-ms-error-code": code}
    return httpx.Response(status, headers=headers, stream=httpx.ByteStream(body.encode()))


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, get_response: Callable[[str, str, httpx.Headers, bytes], httpx.Response]) -> None:
        self.get_response = get_response
        self.connections: set[socket.socket] = set()
        super().__init__(("127.0.0.1", 0), _Handler)

    def server_close(self) -> None:
        super().server_close()
        for connection in self.connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            # Whichever side fails, the client's connection is closed.
            with suppress(ConnectionError, httpx.TransportError):
                super().handle()
        finally:
            self.server.connections.remove(self.connection)

    def relay_request(self) -> None:
        if "Transfer-Encoding" in self.headers:
            self.send_error(httpx.codes.LENGTH_REQUIRED)
            return
        content_length = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(content_length)) < content_length:
            raise ConnectionAbortedError(f"received {len(body)} of {content_length} bytes")
        headers = [item for item in self.headers.items() if item[0].lower() not in _HOP_BY_HOP_HEADERS]
        response = self.server.get_response(self.command, self.path, httpx.Headers(headers), body)

        content = b"".join(response.iter_raw())
        if self.command != "HEAD":
            response.headers["Content-Length"] = str(len(content))
        self.send_response_only(response.status_code)
        for name, value in response.headers.raw:
            if name.decode().lower() not in _HOP_BY_HOP_HEADERS:
                self.send_header(name.decode(), value.decode("latin-1"))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay_request

    def log_message(self, format: str, *arguments: Any) -> None:
        """`FaultProxy.requests` is the log."""
