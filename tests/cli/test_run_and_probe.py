import json
import subprocess
import sys
from functools import partial

import pytest
import trio
from click.testing import CliRunner

from roster.check import programs
from roster.cli.group import MODULES_BY_COMMAND
from roster.cli.group import roster as group
from roster.cli.run import run
from tests.cli.conftest import ROSTER
from tests.fakes.server import serve


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--mode", "follow"),
        ("--selector", "app==a=b"),
        ("--selector", " "),
        ("--namespace", "../kube-system"),
        ("--http-port", "tcp://127.0.0.1:80"),
        ("--http-port", "6101"),
        ("--dn-port", "0"),
        ("--bind", "everywhere"),
        ("--wedge-limit", "-1"),
        ("--drain-limit", "nan"),
        ("--hold-limit", "0"),
        ("--write-mode", "write-around"),
        ("--head-port", "5101"),
        ("--gate-port", "6101"),
        ("--table", "Not_A_Name"),
        ("--state-dir", "/nowhere"),
    ],
)
@pytest.mark.parametrize("use_variable", [False, True])
def test_invalid_value_is_rejected_with_flag_name(flag, value, use_variable):
    variable = "ROSTER_" + flag[2:].upper().replace("-", "_")
    variables = {"ROSTER_MODE": "lead", "ROSTER_POD_NAME": "p0"} | ({variable: value} if use_variable else {})
    result = CliRunner().invoke(group, ["run"] if use_variable else ["run", flag, value], env=variables)
    assert (result.exit_code, flag in result.output) == (2, True), result.output


def test_different_sn_port_and_gate_port_are_rejected():
    result = CliRunner().invoke(group, ["run", "--mode=lead", "--sn-port=5102", "--gate-port=5101"])
    assert (result.exit_code, "--sn-port and --gate-port differ" in result.output) == (2, True)


@pytest.mark.parametrize("selector", ["a=b,c!=d", "app.kubernetes.io/name == x", "a in (b, c),!d", "a", "a="])
def test_selector_accepts_kubectl_syntax(selector):
    (option,) = (option for option in run.params if option.name == "selector")
    assert option.type.convert(selector, None, None) == selector


@pytest.mark.parametrize("command", MODULES_BY_COMMAND)
def test_each_command_has_help(command):
    result = CliRunner().invoke(group, [command, "--help"])
    assert result.exit_code == 0
    assert len(result.output.splitlines()) > 6


def test_check_uses_same_defaults_as_daemon():
    defaults = {option.opts[0].removeprefix("--"): option.default for option in run.params}
    for flag, value in (programs.ROSTER_TIMEOUTS | programs.ROSTER_PORTS).items():
        assert float(defaults[flag.removeprefix("--")]) == value


async def test_daemon_process_is_probed_and_stops_on_sigterm(fake_hsds, environment, run_roster, nursery):
    (pod,) = await fake_hsds.start(1, with_daemons=False)
    assert (await run_roster("probe", "--bind", pod.host))[0] == 2
    command = [ROSTER, "run", "--pod-name", pod.name, "--bind", pod.host]
    process = await nursery.start(partial(trio.run_process, command, env=environment, stderr=subprocess.PIPE))
    log = b""
    while b'"ready": true' not in log:
        log += await process.stderr.receive_some() or pytest.fail(log.decode())
    assert await run_roster("probe", ROSTER_BIND=pod.host) == (0, "READY\n")
    exit_code, output = await run_roster("run", "--pod-name", pod.name, "--bind", pod.host)
    assert (exit_code, "--http-port" in output) == (2, True)

    process.terminate()
    log += b"".join([chunk async for chunk in process.stderr])
    assert await process.wait() == 0
    assert all({"event", "level", "timestamp"} <= json.loads(line).keys() for line in log.splitlines())


@pytest.mark.parametrize(
    ("body", "exit_code", "expected_text"),
    [(b"READY\n", 0, "READY"), (b"WAITING\np0 dn: why\n", 1, "p0 dn: why"), (b"<html>", 2, "not a roster")],
)
async def test_quick_probe_exit_code_and_output(run_roster, nursery, body, exit_code, expected_text):
    port, _ = await nursery.start(serve, lambda _, reply: reply.send(body), "127.0.0.1", 0)
    actual_exit_code, output = await run_roster("probe", ROSTER_HTTP_PORT=str(port))
    assert (actual_exit_code, expected_text in output) == (exit_code, True)


def test_quick_probe_imports_no_library():
    script = (
        "import sys; before = {*sys.modules}; import roster.cli.quick_probe; print(*{*sys.modules} - before)"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {name.partition(".")[0] for name in imported} <= {"roster", "_socket"}
