"""Static credentials and impersonation. Tests with the `client` fixture run on kubectl and on roster."""

import json
import time
from base64 import urlsafe_b64encode
from urllib.parse import parse_qsl

import pytest
import yaml

from tests.fakes.api import create_server_context, get_test_ca
from tests.fakes.server import serve
from tests.kubernetes.clients import SECRET
from tests.kubernetes.servers import RecordingApi, encode_base64


@pytest.mark.parametrize(
    ("user", "file_content", "expected"),
    [
        ({"tokenFile": "token"}, "from-file\n", "Bearer from-file"),
        ({"tokenFile": "token"}, " from-file\r\n\r\n", "Bearer from-file"),
        ({"tokenFile": "token", "token": "inline"}, "from-file", "Bearer from-file"),
        ({"tokenFile": "missing", "token": "inline"}, "", "Bearer inline"),
        ({"username": "user", "password": "pässword"}, "", "Basic dXNlcjpww6Rzc3dvcmQ="),
    ],
)
async def test_authorization_header(client, server, user, file_content, expected):
    client.write_file(".kube/token", file_content)
    client.write_kubeconfig(server.build_kubeconfig(user=user))
    assert (await client.list_pods(server)).authorization == expected


@pytest.mark.parametrize("is_inline", [False, True])
async def test_client_certificate(client, server, is_inline):
    certificate = get_test_ca().issue_cert("alice.test")
    files = {"client-certificate": certificate.cert_chain_pems[0], "client-key": certificate.private_key_pem}
    if is_inline:
        user = {f"{key}-data": encode_base64(pem.bytes()) for key, pem in files.items()}
    else:
        user = {key: client.write_file(key, pem.bytes()) for key, pem in files.items()}
    client.write_kubeconfig(server.build_kubeconfig(user=user))
    request = await client.list_pods(server)
    assert (request.client_name, request.authorization) == ("alice.test", None)


async def test_impersonation(client, server):
    extra = {"example.test/scope": ["read", "write"]}
    user = {"token": "t", "as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra}
    client.write_kubeconfig(server.build_kubeconfig(user=user))
    assert (await client.list_pods(server)).impersonation_headers == [
        ("impersonate-extra-example.test%2fscope", "read"),
        ("impersonate-extra-example.test%2fscope", "write"),
        ("impersonate-group", "a"),
        ("impersonate-group", "b"),
        ("impersonate-uid", "7"),
        ("impersonate-user", "zoë"),
    ]


@pytest.mark.parametrize("prefix", ["http://", ""])
async def test_plaintext_server_receives_no_credential(client, nursery, prefix):
    server = await RecordingApi().start(nursery, scheme="http")
    cluster = {"server": f"{prefix}127.0.0.1:{server.port}", "certificate-authority-data": None}
    client.write_kubeconfig(server.build_kubeconfig(cluster, {"token": "t", "as": "alice"}))
    request = await client.list_pods(server)
    assert (request.authorization, request.impersonation_headers) == (None, [("impersonate-user", "alice")])


async def test_insecure_skip_tls_verify(client, nursery):
    server = await RecordingApi().start(nursery, ["other.test"])
    cluster = {"insecure-skip-tls-verify": True, "certificate-authority-data": None}
    client.write_kubeconfig(server.build_kubeconfig(cluster))
    assert (await client.list_pods(server)).authorization == "Bearer token-test"


async def test_token_in_error_response_is_redacted(roster, server, nursery):
    async def echo_authorization(request, reply):
        await reply.send({"message": f"bad header {request.headers['authorization']}"}, 400)

    port, _ = await nursery.start(serve, echo_authorization, "127.0.0.1", 0, server.context)
    roster.write_kubeconfig(
        server.build_kubeconfig({"server": f"https://127.0.0.1:{port}"}, {"token": SECRET})
    )
    assert "bad header Bearer [redacted]" in await roster.get_error(server)


def create_id_token(lifetime):
    claims = json.dumps({"exp": int(time.time() + lifetime)}).encode()
    return f"e30.{urlsafe_b64encode(claims).decode().rstrip('=')}.{SECRET}"


@pytest.fixture
async def oidc_config(nursery):
    """The configuration for an identity provider that accepts one refresh token."""

    async def handle_request(request, reply):
        headers = [("Content-Type", "application/json")]
        if request.path == "/.well-known/openid-configuration":
            await reply.send({"token_endpoint": f"{issuer_url}/token"}, 200, headers)
        elif dict(parse_qsl(request.body.decode()))["refresh_token"] == "initial":
            tokens = {"access_token": "unused", "id_token": create_id_token(600), "refresh_token": "rotated"}
            await reply.send(tokens, 200, headers)
        else:
            await reply.send({"error": "invalid_grant"}, 400, headers)

    context = create_server_context(get_test_ca(), "127.0.0.1")
    port, _ = await nursery.start(serve, handle_request, "127.0.0.1", 0, context)
    issuer_url = f"https://127.0.0.1:{port}"
    return {
        "idp-issuer-url": issuer_url,
        "idp-certificate-authority-data": encode_base64(get_test_ca().cert_pem.bytes()),
        "client-id": "kubernetes",
        "client-secret": SECRET,
        "refresh-token": "initial",
    }


@pytest.mark.parametrize(("lifetime", "expected_refresh_token"), [(300, "initial"), (-1, "rotated")])
async def test_oidc_token_is_refreshed_and_saved_when_expired(
    client, server, oidc_config, lifetime, expected_refresh_token
):
    provider = {"name": "oidc", "config": oidc_config | {"id-token": create_id_token(lifetime)}}
    client.write_kubeconfig(server.build_kubeconfig(user={"auth-provider": provider}))
    request = await client.list_pods(server)
    (user,) = yaml.safe_load((client.home / ".kube/config").read_text())["users"]
    saved_config = user["user"]["auth-provider"]["config"]
    assert request.authorization == f"Bearer {saved_config['id-token']}"
    assert saved_config["refresh-token"] == expected_refresh_token


async def test_rejected_oidc_refresh_is_an_error(client, server, oidc_config):
    provider = {"name": "oidc", "config": oidc_config | {"refresh-token": SECRET}}
    client.write_kubeconfig(server.build_kubeconfig(user={"auth-provider": provider}))
    assert "refresh" in await client.get_error(server)
