"""The scripts that run in the sn and dn containers, as the chart renders them."""

import json
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from roster.adapters.hsds.agent_archive import install_agent
from roster.loopback.waiting import wait_until_sync
from tests.manifests.rendering import render_chart

FAKE_AGENT = """
import json, os, sys
from hsds import config
config.get("timeout")
print(json.dumps(config.cfg | {"pid": os.getpid(), "arguments": sys.argv[1:]}))
"""


@pytest.fixture(scope="module")
def dn():
    return render_chart().containers["dn"]


@contextmanager
def serve_status(status):
    """Yield the port of a server that responds with `status`, and the list of its requests' paths."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"the reason")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_port, paths
        finally:
            server.shutdown()


def run_probe(probe, port):
    """Run an exec probe against `port`, with the probe's timeout."""
    _, *script, _, role = probe["exec"]["command"]
    command = [sys.executable, *script, str(port), role]
    return subprocess.run(command, capture_output=True, text=True, timeout=probe["timeoutSeconds"])


@pytest.mark.parametrize(("status", "expected"), [(200, (0, "")), (500, (0, "")), (503, (1, "the reason\n"))])
def test_liveness_fails_only_on_503(dn, status, expected):
    with serve_status(status) as (port, paths):
        process = run_probe(dn["livenessProbe"], port)
    assert (process.returncode, process.stderr) == expected
    assert paths == ["/livez/dn"]


@pytest.mark.parametrize("is_listening", [False, True])
def test_liveness_passes_if_daemon_does_not_respond(dn, is_listening):
    with socket.socket() as daemon_socket:
        daemon_socket.bind(("127.0.0.1", 0))
        if is_listening:
            daemon_socket.listen()
        assert run_probe(dn["livenessProbe"], daemon_socket.getsockname()[1]).returncode == 0


@pytest.fixture
def spawn_node(dn, tmp_path):
    """Start the dn's command, which waits for the agent at `tmp_path / "agent"`."""
    pytest.importorskip("hsds")
    (tmp_path / "generated").mkdir()

    def spawn_node(settings, timeout=30, **variables):
        env = {"GENERATED_CONFIG_DIR": str(tmp_path / "generated"), **variables}
        arguments = [dn["args"][0], json.dumps(settings), tmp_path / "agent", str(timeout)]
        command = [sys.executable, *dn["command"][1:], *arguments]
        return subprocess.Popen(
            command, env=env, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    return spawn_node


@pytest.fixture
def get_node_config(spawn_node, tmp_path):
    """Return the configuration that HSDS reads in the process that the script executes."""
    (tmp_path / "agent").write_text(FAKE_AGENT)

    def get_node_config(settings, **variables):
        process = spawn_node(settings, **variables)
        output, errors = process.communicate()
        assert process.returncode == 0, errors
        config = json.loads(output)
        # The agent must be PID 1 to receive the container's SIGTERM.
        assert (config["pid"], config["arguments"]) == (process.pid, ["dn"])
        return config

    return get_node_config


def test_settings_override_image_config(get_node_config, dn, tmp_path):
    settings = json.loads(dn["args"][1]) | {"root_dir": str(tmp_path), "s3_age_time": 0.25}
    config = get_node_config(settings)
    assert config.items() >= settings.items()
    assert config["dn_port"] == 6101
    assert (tmp_path / settings["bucket_name"]).is_dir()


def test_agent_starts_if_bucket_cannot_be_created(get_node_config, tmp_path):
    assert get_node_config({"root_dir": str(tmp_path / "absent"), "bucket_name": "b"})["bucket_name"] == "b"


def test_variable_overrides_setting_and_is_not_written_to_file(get_node_config, tmp_path):
    config = get_node_config({"s3_age_time": 0.05}, S3_AGE_TIME="2.5", PASSWORD_SALT="pepper")
    assert (config["s3_age_time"], config["password_salt"]) == (2.5, "pepper")
    assert "pepper" not in (tmp_path / "generated/dn/config.yml").read_text()


@pytest.mark.parametrize("has_config_dir", [False, True])
@pytest.mark.parametrize(("settings", "expected_age"), [({"s3_age_time": 0.05}, 0.05), ({}, 10)])
def test_user_config_files_apply(get_node_config, tmp_path, has_config_dir, settings, expected_age):
    directory = tmp_path / "user" if has_config_dir else tmp_path
    directory.mkdir(exist_ok=True)
    (directory / "config.yml").write_text("{s3_age_time: 10, timeout: 7, greeting: hello}")
    (directory / "override.yml").write_text("{greeting: welcome}")
    config = get_node_config(settings, **({"CONFIG_DIR": str(directory)} if has_config_dir else {}))
    assert (config["s3_age_time"], config["timeout"], config["greeting"]) == (expected_age, 7, "welcome")


def test_unknown_setting_stops_node(spawn_node):
    process = spawn_node({"s3_agetime": 0})
    assert "no setting named s3_agetime" in process.communicate()[1]
    assert process.returncode == 1


def test_node_waits_for_agent(spawn_node, tmp_path):
    process = spawn_node({"root_dir": str(tmp_path), "bucket_name": "bucket"})
    wait_until_sync((tmp_path / "bucket").exists)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.2)
    (tmp_path / "agent.new").write_text("print('started')")
    (tmp_path / "agent.new").rename(tmp_path / "agent")
    assert process.communicate() == ("started\n", "")


def test_missing_agent_is_reported_after_timeout(spawn_node, tmp_path):
    process = spawn_node({}, timeout=0.1)
    assert f"{tmp_path}/agent is not readable after 0.1 s" in process.communicate()[1]
    assert process.returncode == 1


def test_sigterm_ends_wait_for_agent(spawn_node, tmp_path):
    process = spawn_node({"root_dir": str(tmp_path), "bucket_name": "bucket"})
    wait_until_sync((tmp_path / "bucket").exists)
    process.terminate()
    assert process.communicate() == ("", "")
    assert process.returncode == 0


def test_sigterm_during_agent_import_is_handled(spawn_node, tmp_path):
    """As PID 1, the node would ignore the signal. Here, the default action would kill it."""
    archive = install_agent(tmp_path)
    (tmp_path / "agent").write_text(
        f"import runpy, signal\nsignal.raise_signal({signal.SIGTERM:d})\n"
        f"runpy.run_path({str(archive)!r}, run_name='__main__')"
    )
    process = spawn_node({})
    try:
        assert process.communicate(timeout=60) == ("", "")
    finally:
        process.kill()
    assert process.returncode == 0
