import re
import subprocess
import sysconfig
import venv

import psutil
import pytest
import trio

from roster.adapters.hsds.nodes import Role
from roster.loopback.local_cluster import open_local_cluster
from roster.loopback.node_process import NodeExitedError
from tests.cli.conftest import ROSTER

pytestmark = pytest.mark.hsds


def run_demo(command, temporary_directory, timeout=None):
    environment = {"TMPDIR": str(temporary_directory), "COLUMNS": "200"}
    return subprocess.run(
        [*command, "demo"], env=environment, capture_output=True, text=True, check=False, timeout=timeout
    )


def assert_cleaned_up(temporary_directory):
    assert not list(temporary_directory.iterdir())
    commands = (" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"]))
    assert not [command for command in commands if f"{temporary_directory}/roster-demo-" in command]


def test_demo_shows_rescale_diagnosis_and_recovery_and_cleans_up(tmp_path):
    result = run_demo([ROSTER], tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    lines = iter(result.stdout.splitlines())
    expected_steps = [
        "READY  2",
        "READY  3",
        "READY  2",
        "hsds-1 dn: does not listen",
        "READY  2",
        "0 failed, 0 stale, 0 of",
    ]
    for expected in expected_steps:
        assert any(expected in line for line in lines), f"{expected}\n{result.stdout}"
    assert_cleaned_up(tmp_path)


def test_demo_reports_node_that_exits_at_start_with_its_log(tmp_path):
    # Nodes run on the demo's interpreter, so an environment whose `hsds` package fails makes them exit.
    environment = tmp_path / "venv"
    venv.create(environment, symlinks=True)
    (site_packages,) = environment.glob("lib/python*/site-packages")
    (site_packages / "parent.pth").write_text(
        f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    )
    (site_packages / "hsds.py").write_text("raise RuntimeError('injected import failure')")
    (temporary_directory := tmp_path / "tmp").mkdir()

    # The timeout is half of the 60 s that the demo waits for convergence.
    result = run_demo([environment / "bin/python", ROSTER], temporary_directory, timeout=30)

    assert result.returncode == 1
    assert re.match(r"Error: the [sd]n of hsds-\d exited with status 1\. The end of its log:", result.stderr)
    assert result.stderr.endswith("RuntimeError: injected import failure\n")
    assert_cleaned_up(temporary_directory)


async def test_node_killed_from_outside_raises_error_that_names_signal(tmp_path):
    with pytest.RaisesGroup(
        pytest.RaisesExc(NodeExitedError, match="the dn of hsds-0 was killed by signal 9")
    ):
        async with open_local_cluster(tmp_path) as cluster:
            pod = await cluster.add_pod()
            pod.nodes[Role.DN].process.kill()
            await trio.sleep(30)
