"""Credential plugins. Tests with the `client` fixture run on kubectl and on roster."""

import json
import os
import shlex
import signal
import subprocess
from functools import partial

import pytest
import trio

from roster.kubernetes.api import ApiClient, ApiError, CredentialError
from roster.kubernetes.config import load_client_config
from tests.cli.conftest import ROSTER
from tests.fakes.api import get_test_ca
from tests.kubernetes.clients import SECRET, Kubectl, Roster
from tests.kubernetes.servers import encode_base64

V1 = "client.authentication.k8s.io/v1"


def build_print_command(status, api_version=V1):
    document = {"kind": "ExecCredential", "apiVersion": api_version, "status": status}
    return f"printf %s {shlex.quote(json.dumps(document))}"


def install_plugin(client, server, script, overrides=(), cluster=(), user=()):
    client.write_script(".kube/plugin", script)
    config = {"apiVersion": V1, "command": "./plugin", "interactiveMode": "IfAvailable", **dict(overrides)}
    return client.write_kubeconfig(server.build_kubeconfig(cluster, {"exec": config, **dict(user)}))


@pytest.mark.parametrize(("api_version", "mode"), [(V1, "Never"), (f"{V1}beta1", None)])
async def test_plugin_receives_arguments_environment_and_cluster(client, server, api_version, mode):
    script = 'printf "%s\\n" "$1" "$PROFILE" "$KUBERNETES_EXEC_INFO" > "$HOME/input"\n'
    script += build_print_command({"token": "from-plugin"}, api_version)
    overrides = {
        "apiVersion": api_version,
        "interactiveMode": mode,
        "args": ["two words"],
        "env": [{"name": "PROFILE", "value": "prod"}],
        "provideClusterInfo": True,
    }
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": 7}}]
    install_plugin(client, server, script, overrides, {"extensions": extensions})
    assert (await client.list_pods(server, PROFILE="dev")).authorization == "Bearer from-plugin"
    argument, profile, exec_info = (client.home / "input").read_text().split("\n", 2)
    ca_data = encode_base64(get_test_ca().cert_pem.bytes())
    cluster = {"server": server.url, "certificate-authority-data": ca_data, "config": {"audience": 7}}
    spec = {"interactive": False, "cluster": cluster}
    assert (argument, profile) == ("two words", "prod")
    assert json.loads(exec_info) == {"kind": "ExecCredential", "apiVersion": api_version, "spec": spec}


def build_certificate_status(name):
    certificate = get_test_ca().issue_cert(name)
    return {
        "clientCertificateData": certificate.cert_chain_pems[0].bytes().decode(),
        "clientKeyData": certificate.private_key_pem.bytes().decode(),
    }


async def test_plugin_on_path_returns_client_certificate(client, server):
    overrides = {"command": "plugin", "env": [{"name": "PATH", "value": "/nonexistent"}]}
    install_plugin(client, server, build_print_command(build_certificate_status("alice.test")), overrides)
    request = await client.list_pods(server, PATH=f"{client.home}/.kube:{os.environ['PATH']}")
    assert (request.client_name, request.authorization) == ("alice.test", None)


async def test_static_token_takes_precedence_over_plugin(client, server):
    install_plugin(client, server, "exit 1", user={"token": "static"})
    assert (await client.list_pods(server)).authorization == "Bearer static"


@pytest.mark.parametrize(
    ("script", "overrides", "expected"),
    [
        (f"echo {SECRET}; exit 3", {"args": [SECRET]}, "./plugin failed: exit code 3"),
        ("", {"command": "absent-plugin", "installHint": "Install\nit."}, "not found. Install it."),
        ("", {"command": "./config"}, "Permission denied"),
        ("", {"interactiveMode": "Always"}, "stdin is not a terminal"),
        ("", {"interactiveMode": None}, "exec.interactiveMode is ''"),
        ("", {"apiVersion": f"{V1}alpha1"}, "exec.apiVersion is"),
        ("", {}, "not an ExecCredential"),
        (f"echo {SECRET}", {}, "not an ExecCredential"),
        (build_print_command({"token": SECRET}, f"{V1}beta1"), {}, f"not an ExecCredential of {V1}"),
        (build_print_command(None), {}, "no status"),
        (build_print_command({"clientKeyData": SECRET}), {}, "needs a token, or both"),
        (build_print_command({"token": f"{SECRET}\nx"}), {}, "status.token contains a line break"),
        (build_print_command({"token": "t", "expirationTimestamp": SECRET}), {}, "not an RFC 3339"),
    ],
    ids=lambda value: str(value)[-24:],
)
async def test_plugin_failure_sends_no_request(client, server, script, overrides, expected):
    install_plugin(client, server, script, overrides)
    output = await client.get_error(server)
    if isinstance(client, Roster):
        assert expected in output


async def read_until(terminal, expected):
    output = b""
    with trio.fail_after(30):
        while expected not in output:
            output += await terminal.receive_some()
    return output


@pytest.fixture
async def start_in_terminal(nursery):
    controller_fd, terminal_fd = os.openpty()

    async def start(command, environment):
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal_fd)
        environment = environment | {"TERM": "xterm"}
        # A shell's background job ignores SIGINT, and so would its children.
        command = ["env", "--default-signal=INT", *command]
        run = partial(trio.run_process, command, env=environment, check=False, **streams)
        return await nursery.start(run), terminal

    async with trio.lowlevel.FdStream(controller_fd) as terminal:
        yield start
    os.close(terminal_fd)


LOGIN_SCRIPT = (
    'printf "Code: " >&2; read code; ' + build_print_command({"token": "CODE"}) + '| sed "s/CODE/$code/"'
)


@pytest.mark.parametrize(
    ("client_class", "command"),
    [(Kubectl, ["kubectl", "get", "pods"]), (Roster, [ROSTER, "status"]), (Roster, [ROSTER, "wait"])],
)
async def test_login_prompt_uses_terminal(
    server, tmp_path, monkeypatch, start_in_terminal, client_class, command
):
    client = client_class(tmp_path, monkeypatch)
    install_plugin(client, server, LOGIN_SCRIPT)
    _, terminal = await start_in_terminal(command, client.environment)
    assert await read_until(terminal, b"Code: ") == b"Code: "
    await terminal.send_all(b"1234\n")
    await read_until(terminal, b"default")
    assert {request.authorization for request in server.requests} == {"Bearer 1234"}


async def test_interrupt_at_login_prompt_prints_no_traceback(roster, server, start_in_terminal):
    install_plugin(roster, server, LOGIN_SCRIPT)
    process, terminal = await start_in_terminal([ROSTER, "status"], roster.environment)
    await read_until(terminal, b"Code: ")
    process.send_signal(signal.SIGINT)
    assert b"Traceback" not in await read_until(terminal, b"Aborted!")


@pytest.mark.parametrize("args", [["status", "--watch"], ["wait"], ["check", "--live"]])
async def test_plugin_failure_ends_command_and_shows_stderr(roster, server, args):
    install_plugin(roster, server, f"echo {SECRET}; echo 'session expired' >&2; exit 1")
    result = await trio.run_process(
        [ROSTER, *args], env=roster.environment, check=False, capture_stdout=True, stderr=subprocess.STDOUT
    )
    assert result.returncode == 2
    assert result.stdout.decode().splitlines() == [
        "session expired",
        "Error: cannot load the credentials: the credential plugin ./plugin failed: exit code 1",
    ]


def list_pods(api, **options):
    return api.send_request("list pods", api.build_path("pods"), **options)


async def test_concurrent_requests_share_one_login_outside_their_timeout(roster, server):
    script = f"echo >> {roster.home}/runs; sleep 1.2; {build_print_command({'token': 't'})}"
    config = load_client_config(install_plugin(roster, server, script))
    async with ApiClient(config) as api, trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(partial(list_pods, api, timeout=1))
    assert (len(server.requests), (roster.home / "runs").read_text()) == (3, "\n")


async def test_plugin_runs_again_after_401(roster, server):
    path = install_plugin(roster, server, build_print_command({"token": "revoked"}))
    server.rejected_authorizations.add("Bearer revoked")
    async with ApiClient(load_client_config(path)) as api:
        with pytest.raises(ApiError, match="HTTP 401"):
            await list_pods(api)
        install_plugin(roster, server, build_print_command({"token": "new"}))
        await list_pods(api)
    assert server.requests[-1].authorization == "Bearer new"


async def test_expired_certificate_is_replaced_on_open_client(roster, server):
    status = build_certificate_status("old.test") | {"expirationTimestamp": "2020-01-01T00:00:00Z"}
    path = install_plugin(roster, server, build_print_command(status))
    async with ApiClient(load_client_config(path)) as api:
        await list_pods(api)
        install_plugin(roster, server, build_print_command(build_certificate_status("new.test")))
        await list_pods(api)
    assert [request.client_name for request in server.requests] == ["old.test", "new.test"]


@pytest.mark.parametrize(
    ("script", "seconds", "expected"), [("exec sleep 60", 0.1, "timed out"), ("exec yes", 60, "exceeds")]
)
async def test_plugin_duration_and_output_are_limited(roster, server, monkeypatch, script, seconds, expected):
    monkeypatch.setattr("roster.kubernetes.exec_plugin.PLUGIN_TIMEOUT", seconds)
    async with ApiClient(load_client_config(install_plugin(roster, server, script))) as api:
        with pytest.raises(CredentialError, match=expected):
            await list_pods(api)
