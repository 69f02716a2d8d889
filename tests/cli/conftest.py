import json
import os
import sys
from functools import partial
from pathlib import Path

import pytest
import trio
from click.testing import CliRunner

from roster.cli.group import roster
from tests.fakes.hsds import PORTS

ROSTER = str(Path(sys.executable).with_name("roster"))


@pytest.fixture
def environment(api, tmp_path):
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(api.build_kubeconfig()))
    ports = {f"ROSTER_{name.upper()}_PORT": str(PORTS[name]) for name in ("http", "sn", "dn")}
    return {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "KUBECONFIG": str(kubeconfig), **ports}


@pytest.fixture
def run_roster(environment):
    """Runs the installed command against the fake API, and returns its exit code and output."""

    async def run_command(*arguments, **variables):
        result = await trio.run_process(
            [ROSTER, *arguments],
            env=environment | variables,
            check=False,
            capture_stdout=True,
            capture_stderr=True,
        )
        assert b"Traceback" not in result.stderr, result.stderr.decode()
        return result.returncode, result.stdout.decode() + result.stderr.decode()

    return run_command


@pytest.fixture
def invoke_roster(environment):
    """Runs the command in a thread, because a new process spends most of its CPU time on imports."""

    async def run_command(*arguments):
        variables = dict.fromkeys(os.environ) | environment
        invoke = partial(CliRunner().invoke, roster, arguments, env=variables, catch_exceptions=False)
        result = await trio.to_thread.run_sync(invoke)
        return result.exit_code, result.output

    return run_command
