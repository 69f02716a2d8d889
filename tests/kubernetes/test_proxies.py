"""Proxy selection and tunnels. Tests with the `client` fixture run on kubectl and on roster."""

import pytest
import trio

from tests.fakes.server import serve
from tests.kubernetes.clients import SECRET
from tests.kubernetes.servers import RecordingApi, RecordingProxy

HOST = "api.cluster.test"
UNSPECIFIED_IP = "0.0.0.0"
"""The kernel connects it to 127.0.0.1, but it is not exempt from HTTPS_PROXY as a loopback address is."""


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
@pytest.mark.parametrize("userinfo", ["", "user:p%40ss@"])
async def test_proxy_url_with_tls_server_name(client, nursery, scheme, userinfo):
    server = await RecordingApi().start(nursery, [HOST])
    proxy = await RecordingProxy().start(nursery, scheme)
    cluster = {"proxy-url": f"{scheme}://{userinfo}{proxy.address}", "tls-server-name": HOST}
    client.write_kubeconfig(server.build_kubeconfig(cluster))
    assert (await client.list_pods(server, NO_PROXY="*")).authorization == "Bearer token-test"
    assert proxy.tunnels == {("127.0.0.1", "user:p@ss" if userinfo else "")}


async def test_tls_server_name_without_proxy(client, nursery):
    server = await RecordingApi().start(nursery, [HOST])
    client.write_kubeconfig(server.build_kubeconfig({"tls-server-name": HOST}))
    assert (await client.list_pods(server)).authorization == "Bearer token-test"


@pytest.mark.parametrize(
    ("host", "variables", "is_proxied"),
    [
        (HOST, {"HTTPS_PROXY": "{http}"}, True),
        (HOST, {"HTTPS_PROXY": "socks5://{socks}"}, True),
        (HOST, {"HTTPS_PROXY": "", "https_proxy": "http://{http}"}, True),
        (HOST, {"HTTPS_PROXY": "{http}", "https_proxy": "{socks}"}, True),
        (HOST, {"HTTPS_PROXY": "", "HTTP_PROXY": "{http}", "ALL_PROXY": "{http}"}, False),
        (HOST, {"NO_PROXY": "*"}, False),
        (HOST, {"NO_PROXY": "other.test, API.cluster.test"}, False),
        (HOST, {"no_proxy": "cluster.test"}, False),
        (HOST, {"NO_PROXY": ".cluster.test"}, False),
        (HOST, {"NO_PROXY": "*.cluster.test:{port}"}, False),
        (HOST, {"NO_PROXY": ".api.cluster.test,uster.test,cluster.test:1,127.0.0.1,"}, True),
        (UNSPECIFIED_IP, {"NO_PROXY": "0.0.0.0/8"}, False),
        (UNSPECIFIED_IP, {"NO_PROXY": "0.0.0.0:{port}"}, False),
        (UNSPECIFIED_IP, {"NO_PROXY": "127.0.0.0/8,::/0,0.0.0.0:1,[::1]:{port}"}, True),
        ("127.0.0.1", {}, False),
        ("localhost", {}, False),
    ],
)
async def test_proxy_variables(client, nursery, host, variables, is_proxied):
    server = await RecordingApi().start(nursery, [host])
    http_proxy = await RecordingProxy().start(nursery)
    socks_proxy = await RecordingProxy().start(nursery, "socks5")
    if host == HOST:
        client.add_host_alias(HOST)
    client.write_kubeconfig(server.build_kubeconfig({"server": f"https://{host}:{server.port}"}))
    variables = {
        name: value.format(http=http_proxy.address, socks=socks_proxy.address, port=server.port)
        for name, value in ({"HTTPS_PROXY": "http://{http}"} | variables).items()
    }
    await client.list_pods(server, **variables)
    assert http_proxy.tunnels | socks_proxy.tunnels == ({(host, "")} if is_proxied else set())


async def test_proxy_rejection_names_proxy_without_password(roster, server, nursery):
    port, _ = await nursery.start(serve, lambda _, reply: reply.send(b"", 407), "127.0.0.1", 0)
    roster.write_kubeconfig(server.build_kubeconfig({"proxy-url": f"http://user:{SECRET}@127.0.0.1:{port}"}))
    assert f"through the proxy http://127.0.0.1:{port} failed: 407" in await roster.get_error(server)


@pytest.mark.parametrize("response", [b"", b"HTTP/1.1 400 Bad Request\r\n\r\n", b"\x05\xff"])
async def test_invalid_socks_response_is_an_error(roster, server, nursery, response):
    async def send_response(stream):
        await stream.receive_some()
        await stream.send_all(response)

    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    nursery.start_soon(trio.serve_listeners, send_response, listeners)
    address = f"127.0.0.1:{listeners[0].socket.getsockname()[1]}"
    roster.write_kubeconfig(server.build_kubeconfig({"proxy-url": f"socks5://user:{SECRET}@{address}"}))
    assert f"through the proxy socks5://{address}" in await roster.get_error(server)


@pytest.mark.parametrize(
    "value", [f"u:{SECRET}/x@127.0.0.1:1", f"localhost:1/{SECRET}@127.0.0.1", "[::1", "a..b"]
)
async def test_invalid_proxy_variable_is_named_without_its_value(roster, server, value):
    roster.write_kubeconfig(server.build_kubeconfig({"server": f"https://{UNSPECIFIED_IP}:{server.port}"}))
    assert "HTTPS_PROXY is not a valid URL" in await roster.get_error(server, HTTPS_PROXY=value)
