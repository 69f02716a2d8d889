"""Loopback servers that record what a client sends: an API server, and HTTP and SOCKS proxies."""

import socket
import ssl
from base64 import b64decode, b64encode
from contextlib import suppress

import trio
from attrs import frozen

from tests.fakes.api import create_server_context, get_test_ca
from tests.fakes.server import serve

PODS_RESOURCE = {"name": "pods", "singularName": "pod", "namespaced": True, "kind": "Pod", "verbs": ["list"]}
DISCOVERY_DOCUMENTS = {
    "/api": {"kind": "APIVersions", "versions": ["v1"]},
    "/apis": {"kind": "APIGroupList", "apiVersion": "v1", "groups": []},
    "/api/v1": {"kind": "APIResourceList", "groupVersion": "v1", "resources": [PODS_RESOURCE]},
}
EMPTY_POD_LIST = {"kind": "PodList", "apiVersion": "v1", "metadata": {"resourceVersion": "1"}, "items": []}


def encode_base64(data):
    return b64encode(data).decode()


@frozen
class PodListRequest:
    path: str
    namespace: str
    authorization: str | None
    impersonation_headers: list
    client_name: str | None
    """The DNS name in the client certificate."""


class RecordingApi:
    def __init__(self):
        self.requests = []
        self.rejected_authorizations = set()
        self.response_gate = None
        """A trio.Event that delays the response to the next pod list."""

    async def start(self, nursery, names=("127.0.0.1",), scheme="https"):
        self.context = None
        if scheme == "https":
            self.context = create_server_context(get_test_ca(), *names)
            self.context.verify_mode = ssl.CERT_OPTIONAL
            get_test_ca().configure_trust(self.context)
        self.port, _ = await nursery.start(serve, self._handle_request, "127.0.0.1", 0, self.context)
        self.url = f"{scheme}://127.0.0.1:{self.port}"
        return self

    def build_kubeconfig(self, cluster=(), user=(), context=(), name="test"):
        """Return a kubeconfig for this server. A field whose value is None is written as null."""
        authority = {"certificate-authority-data": encode_base64(get_test_ca().cert_pem.bytes())}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": {"server": self.url, **authority, **dict(cluster)}}],
            "users": [{"name": name, "user": dict(user) or {"token": f"token-{name}"}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, **dict(context)}}],
        }

    async def _handle_request(self, request, reply):
        headers = [("Content-Type", "application/json")]
        for suffix, document in DISCOVERY_DOCUMENTS.items():
            if request.path.endswith(suffix):
                return await reply.send(document, 200, headers)
        if not request.path.endswith("/pods"):
            return await reply.send({}, 404, headers)
        certificate = self.context and reply.stream.getpeercert()
        authorization = request.headers.get("authorization")
        self.requests.append(
            PodListRequest(
                request.path,
                request.path.split("/")[-2],
                authorization,
                sorted(item for item in request.header_items if item[0].startswith("impersonate-")),
                certificate["subjectAltName"][0][1] if certificate else None,
            )
        )
        if (gate := self.response_gate) is not None:
            self.response_gate = None
            await gate.wait()
        if authorization in self.rejected_authorizations:
            return await reply.send({}, 401, headers)
        return await reply.send(EMPTY_POD_LIST, 200, headers)


class RecordingProxy:
    """Records each tunnel's target host and credentials, and connects it to that port on 127.0.0.1."""

    def __init__(self):
        self.tunnels = set()

    async def start(self, nursery, scheme="http"):
        if scheme == "socks5":
            listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
            nursery.start_soon(trio.serve_listeners, self._handle_socks, listeners)
            port = listeners[0].socket.getsockname()[1]
        else:
            names = "127.0.0.1", "api.cluster.test"
            context = create_server_context(get_test_ca(), *names) if scheme == "https" else None
            port, _ = await nursery.start(serve, self._handle_connect, "127.0.0.1", 0, context)
        self.address = f"127.0.0.1:{port}"
        return self

    async def _handle_connect(self, request, reply):
        assert request.method == "CONNECT"
        host, _, port = request.headers["host"].rpartition(":")
        credentials = b64decode(request.headers.get("proxy-authorization", "").removeprefix("Basic "))
        await reply.start()
        await self._relay(reply.stream, host, int(port), credentials.decode())

    async def _handle_socks(self, stream):
        with suppress(trio.BrokenResourceError):
            credentials = b""
            if 2 in (await stream.receive_some())[2:]:  # the client offers username and password
                await stream.send_all(b"\x05\x02")
                message = await stream.receive_some()
                username_end = 2 + message[1]
                credentials = message[2:username_end] + b":" + message[username_end + 1 :]
                await stream.send_all(b"\x01\x00")
            else:
                await stream.send_all(b"\x05\x00")
            message = await stream.receive_some()
            host = socket.inet_ntoa(message[4:-2]) if message[3] == 1 else message[5:-2].decode()
            await stream.send_all(b"\x05\x00\x00\x01" + bytes(6))
            await self._relay(stream, host, int.from_bytes(message[-2:]), credentials.decode())

    async def _relay(self, client, host, port, credentials):
        self.tunnels.add((host, credentials))

        async def copy_stream(source, destination):
            with suppress(trio.BrokenResourceError):
                async for chunk in source:
                    await destination.send_all(chunk)
            nursery.cancel_scope.cancel()

        async with await trio.open_tcp_stream("127.0.0.1", port) as server, trio.open_nursery() as nursery:
            nursery.start_soon(copy_stream, client, server)
            nursery.start_soon(copy_stream, server, client)
