"""Selection of the cluster and namespace. Tests with the `client` fixture run on kubectl and on roster."""

import json
import subprocess
import sys

import pytest
import yaml

from tests.fakes.api import get_test_ca
from tests.kubernetes.clients import SECRET, Roster
from tests.kubernetes.servers import RecordingApi


@pytest.fixture
async def other_server(nursery):
    return await RecordingApi().start(nursery)


@pytest.mark.parametrize(
    "search_path",
    [
        "staging:prod",
        "empty:comment:missing::staging:prod:staging",
        "staging:no-context",
        "no-context:staging",
        "selector:prod:staging",
        "staging:same-names",
    ],
)
async def test_first_file_takes_precedence(client, server, other_server, search_path):
    prod = other_server.build_kubeconfig(name="prod")
    files = {
        "staging": server.build_kubeconfig(name="staging"),
        "prod": prod,
        "no-context": prod | {"current-context": ""},
        "same-names": other_server.build_kubeconfig(name="staging", user={"token": "x", "as": "admin"}),
        "selector": {"current-context": "staging", "clusters": None, "users": None, "contexts": None},
        "empty": "",
        "comment": "# no content\n",
    }
    for name, content in files.items():
        client.write_file(name, content)
    paths = ":".join(name and str(client.home / name) for name in search_path.split(":"))
    request = await client.list_pods(server, KUBECONFIG=paths)
    assert (request.authorization, request.impersonation_headers) == ("Bearer token-staging", [])
    assert other_server.requests == []


async def test_flags_override_environment(client, server, other_server):
    kubeconfig = server.build_kubeconfig(context={"namespace": "unused"}) | {"current-context": "missing"}
    args = "--kubeconfig", client.write_file("a:b", kubeconfig), "--context=test", "--namespace=flag"
    other_path = client.write_file("other", other_server.build_kubeconfig())
    assert (await client.list_pods(server, *args, KUBECONFIG=other_path)).namespace == "flag"


async def test_relative_paths_resolve_against_defining_file(client, server):
    cluster = {"certificate-authority-data": None, "certificate-authority": "ca.crt"}
    kubeconfig = server.build_kubeconfig(cluster, {"tokenFile": "token"})
    client.write_file("first/ca.crt", get_test_ca().cert_pem.bytes())
    client.write_file("second/token", "from-second")
    second_path = client.write_file("second/config", {"users": kubeconfig.pop("users")})
    first_path = client.write_file("first/config", kubeconfig)
    request = await client.list_pods(server, KUBECONFIG=f"{first_path}:{second_path}")
    assert (request.authorization, request.namespace) == ("Bearer from-second", "default")


@pytest.mark.parametrize(
    "serialize",
    [
        pytest.param(lambda document: json.dumps(document, indent="\t"), id="json-with-tabs"),
        pytest.param(lambda document: "\ufeff" + yaml.dump(document, line_break="\r\n"), id="bom-crlf"),
        pytest.param(lambda document: yaml.dump(document).encode("utf-16"), id="utf-16"),
        pytest.param(lambda document: yaml.dump(document).replace("'", ""), id="unquoted-date"),
        pytest.param(lambda document: f"---\n{yaml.dump(document)}---\nusers: 1\n", id="two-documents"),
    ],
)
async def test_file_formats(client, server, serialize):
    client.write_kubeconfig(serialize(server.build_kubeconfig(context={"namespace": "2027-01-07"})))
    assert (await client.list_pods(server)).namespace == "2027-01-07"


async def test_server_path_prefix(client, server):
    client.write_kubeconfig(server.build_kubeconfig({"server": f"{server.url}/k8s/clusters/c-1/"}))
    assert (await client.list_pods(server)).path == "/k8s/clusters/c-1/api/v1/namespaces/default/pods"


@pytest.mark.parametrize(
    ("context", "expected"), [({"namespace": "default"}, "default"), ({}, "pod-namespace")]
)
async def test_kubeconfig_takes_precedence_over_service_account(
    client, server, other_server, context, expected
):
    client.mount_service_account(other_server)
    client.write_kubeconfig(server.build_kubeconfig(context=context))
    request = await client.list_pods(server)
    assert (request.authorization, request.namespace) == ("Bearer token-test", expected)


@pytest.mark.parametrize(
    ("content", "variables", "expected"),
    [
        (None, {}, "pod-namespace"),
        (None, {"KUBECONFIG": "/nonexistent", "POD_NAMESPACE": "variable"}, "variable"),
        ("", {}, "pod-namespace"),
        ({"current-context": "a", "contexts": [{"name": "a", "context": {"namespace": "b"}}]}, {}, "b"),
    ],
)
async def test_service_account_is_used_without_a_cluster(client, server, content, variables, expected):
    client.mount_service_account(server)
    if content is not None:
        client.write_kubeconfig(content)
    request = await client.list_pods(server, **variables)
    assert (request.authorization, request.namespace) == ("Bearer token-pod", expected)


@pytest.mark.parametrize(
    ("flag", "expected"), [("--context=typo", "typo"), ("--kubeconfig=/nonexistent", "/nonexistent")]
)
async def test_invalid_flag_does_not_fall_back_to_service_account(client, server, flag, expected):
    client.mount_service_account(server)
    assert expected in await client.get_error(server, flag)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"cluster": {"insecure-skip-tls-verify": True}}, "insecure-skip-tls-verify and a certificate auth"),
        ({"cluster": {"insecure-skip-tls-verify": "false"}}, "cluster.insecure-skip-tls-verify"),
        ({"cluster": {"certificate-authority": "config"}}, "and certificate-authority-data are both set"),
        ({"cluster": {"certificate-authority-data": "DATA+OMITTED"}}, "contains no valid PEM certificate"),
        ({"cluster": {"certificate-authority-data": None}}, "certificate verify failed"),
        ({"cluster": {"tls-server-name": "other.test"}}, "not valid for 'other.test'"),
        ({"cluster": {"proxy-url": f"ftp://u:{SECRET}@127.0.0.1"}}, "proxy-url is not a valid URL"),
        ({"cluster": {"server": f"https://u:{SECRET}@127.0.0.1:port"}}, "server of cluster 'test' is not"),
        ({"user": {"client-key-data": f"-{SECRET}-"}}, "invalid base64 @ users[0].user.client-key-data"),
        ({"user": {"client-certificate-data": "AAAA"}}, "requires client-key"),
        ({"user": {"client-certificate-data": "AAAA", "client-key-data": "AAAA"}}, "cannot load the client"),
        ({"user": {"token": [SECRET]}}, "invalid type @ users[0].user.token"),
        ({"user": {"token": f"{SECRET}\n{SECRET}"}}, "token contains a line break"),
        ({"user": {"token": SECRET, "username": "u", "password": SECRET}}, "username and a token"),
        ({"user": {"tokenFile": "missing"}}, "missing: No such file"),
        ({"user": {"tokenFile": f"eyJhbGci.eyJzdWIi.{SECRET}"}}, "a path that contains inline data"),
        ({"user": {"token": SECRET, "as-groups": ["admins"]}}, "as-user-extra require as"),
        (
            {"user": {"token": SECRET, "as": "u", "as-groups": "admins"}},
            "invalid type @ users[0].user.as-groups",
        ),
        ({"user": {"auth-provider": {"name": "gcp"}}}, "auth-provider 'gcp' was removed"),
        ({"context": {"user": "typo"}}, "user 'typo' is not defined"),
    ],
)
async def test_invalid_field_is_an_error(client, server, overrides, expected):
    client.write_kubeconfig(server.build_kubeconfig(**overrides))
    output = await client.get_error(server)
    if isinstance(client, Roster):
        assert expected in output


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (f"users:\n- user: {{token: {SECRET}: x\n", "invalid YAML at line 2"),
        (f"token: *{SECRET}", "invalid YAML at line 1"),
        (f"token: !{SECRET} x", "invalid YAML at line 1"),
        (f"token: !!int {SECRET}", "invalid YAML value"),
        (SECRET.encode() + b"\xff", "invalid UTF-8"),
        (SECRET, "not a mapping"),
        ("users: [{name: a}, {name: a}]", "users contains the name 'a' twice"),
        ("users: {a: b}", "users is not a list"),
        ("", "current-context is not set"),
        ("{current-context: a, contexts: [{name: a, context: {cluster: b}}]}", "cluster 'b' is not defined"),
    ],
)
async def test_invalid_file_is_reported_without_its_content(roster, server, content, expected):
    """Not run on kubectl, which connects to localhost:8080 if it finds no cluster."""
    roster.write_kubeconfig(content)
    assert expected in await roster.get_error(server)


def test_daemon_does_not_import_yaml():
    script = "import sys, roster.cli.run; print(*sys.modules)"
    assert "yaml" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()
