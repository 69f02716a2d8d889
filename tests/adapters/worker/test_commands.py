"""`roster run`, `status` and `wait` for a worker, against the fake API server."""

import json
import shlex
import sys
from functools import partial
from pathlib import Path

import pytest
import trio
from click.testing import CliRunner

from roster.cli.group import roster
from roster.core.pods import Address
from roster.loopback.waiting import wait_until
from tests.adapters.worker.pods import PORTS
from tests.adapters.worker.processes import JobServer
from tests.fakes.api import build_pod_object
from tests.fakes.daemon import choose_loopback_subnet, send_get

WORKER = "--service worker -l app=jobs --health-url grpc://:50051"
DYNAMO = "--service dynamo -l app=llm --frontend-selector app=frontend"
INVALID_URLS = [
    *("", ":80", "localhost:80", "https://:443", "grpc://host", "tcp://", "http://:0", "tcp://:65536"),
    *("http://:port", "http://user:secret@host:80", "http://[::1", "http:///healthz"),
]


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ("--service web", "'--service'"),
        ("--service worker --health-url tcp://:1", "--service worker needs --selector"),
        ("--service worker -l app=jobs", "--service worker needs --health-url"),
        ("--service dynamo -l app=llm", "--service dynamo needs --frontend-selector"),
        ("--health-url tcp://:1", "--health-url needs --service worker"),
        ("--worker-port 1", "--worker-port needs --service dynamo or worker"),
        *((f"{WORKER} --health-url '{url}'", "'--health-url'") for url in INVALID_URLS),
        (f"{WORKER} --metrics-url grpc://:1 --in-flight-metric jobs", "'--metrics-url'"),
        (f"{WORKER} --metrics-url http://:1 --in-flight-metric 'jobs{{a=1}}'", "'--in-flight-metric'"),
        (f"{WORKER} --metrics-url http://:1", "--metrics-url and --in-flight-metric must be given together"),
        (f"{WORKER} --in-flight-metric jobs", "--metrics-url and --in-flight-metric must be given together"),
        (f"{WORKER} --metrics-url http://:5200 --in-flight-metric jobs", "--http-port and --metrics-url"),
        (f"{WORKER} --http-port 50051", "--http-port and --health-url"),
        (f"{WORKER} --worker-port 5200", "--http-port and --worker-port"),
        (f"{WORKER} --worker-port 0", "'--worker-port'"),
        (f"{WORKER} --linger soon", "'--linger'"),
        (f"{WORKER} --mode lead", "--mode lead needs --service hsds"),
        (f"{WORKER} --drain-limit 60", "--drain-limit needs --service hsds"),
        (f"{WORKER} --sn-port 80", "--sn-port needs --service hsds"),
        (f"{WORKER} --frontend-port 80", "--frontend-port needs --service dynamo"),
        (f"{WORKER} --frontend-selector app=web", "--frontend-selector needs --service dynamo"),
        (f"{DYNAMO} --in-flight-metric jobs", "--in-flight-metric needs --service worker"),
        (f"{DYNAMO} --linger 5", "--linger needs --service hsds or worker"),
        (f"{DYNAMO} --frontend-selector =", "'--frontend-selector'"),
        (f"{DYNAMO} --frontend-port 70000", "'--frontend-port'"),
        (f"{DYNAMO} --http-port 9090", "--http-port and --worker-port"),
    ],
)
def test_bad_flag_is_named(tmp_path, arguments, expected_error):
    # With no kubeconfig at this path, a flag that is wrongly accepted cannot start a daemon.
    result = CliRunner().invoke(roster, ["run", f"--kubeconfig={tmp_path}/absent", *shlex.split(arguments)])
    assert result.exit_code == 2
    assert expected_error in result.output
    assert "secret" not in result.output


async def test_commands_follow_a_worker_from_start_to_deletion(nursery, api, tmp_path):
    host = f"{choose_loopback_subnet()}.1"
    server = await JobServer().start(nursery, "grpc", host)
    variables = {
        "ROSTER_SERVICE": "worker",
        "ROSTER_HEALTH_URL": f"grpc://:{server.port}",
        "ROSTER_METRICS_URL": f"http://:{server.metrics_port}/metrics",
        "ROSTER_IN_FLIGHT_METRIC": "job",
        "ROSTER_LINGER": "0.1",
    }
    pod = build_pod_object("jobs-0", host, labels={"app": "jobs"})
    pod["spec"]["initContainers"] = [
        {"name": "roster", "env": [{"name": "ROSTER_SERVICE", "value": "worker"}]}
    ]
    api.put_pod(pod)
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(api.build_kubeconfig()))
    executable = Path(sys.executable).with_name("roster")
    flags = [f"--kubeconfig={kubeconfig}", "--selector=app=jobs", f"--http-port={PORTS['http']}"]

    async def run_roster(*arguments):
        options = {"env": {}, "check": False, "capture_stdout": True}
        result = await trio.run_process([executable, *arguments, *flags], **options)
        return result.returncode, result.stdout.decode()

    command = [executable, "run", *flags, "--pod-name=jobs-0", f"--bind={host}"]
    daemon = await nursery.start(partial(trio.run_process, command, env=variables, check=False))
    assert (await run_roster("wait", "--timeout=90"))[0] == 0

    async def fetch_daemon_status():
        return (await send_get(Address(host, PORTS), "/status")).json()

    async def has_status_field(name):
        return (await fetch_daemon_status())[name]

    await wait_until(partial(has_status_field, "warnings"))
    exit_code, output = await run_roster("status", "--json")
    status = json.loads(output)
    assert (exit_code, status["service"], status["cluster_state"]) == (0, "worker", "READY")
    assert status["members"][0]["worker"] == {"state": "READY", "id": "", "note": ""}
    assert status == await fetch_daemon_status()

    await server.update_state(health="NOT_SERVING")
    await wait_until(partial(has_status_field, "reasons"))
    exit_code, output = await run_roster("status")
    assert exit_code == 1
    assert [line.split() for line in output.splitlines()[:2]] == [
        ["POD", "ADDRESS", "WORKER"],
        ["jobs-0", host, "NOT_SERVING"],
    ]
    assert "jobs-0 worker: reports the gRPC health status NOT_SERVING" in output
    assert "Warning: --in-flight-metric cannot be read" in output
    assert "Next: Read the worker's log: kubectl logs jobs-0" in output

    pod["metadata"] |= {"deletionTimestamp": "2030-01-01T00:00:00Z", "deletionGracePeriodSeconds": 600}
    api.put_pod(pod)
    assert (await send_get(Address(host, PORTS), "/drained")).text == "DRAINED\n"
    await server.terminate()
    daemon.terminate()
    assert await daemon.wait() == 0
