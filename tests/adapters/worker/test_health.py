"""Health checks, and the endpoints that report them."""

import signal
import socket

import pytest
import trio
from attrs import evolve

from roster.adapters.worker import sockets
from roster.core.verdict import ClusterState
from roster.loopback.waiting import wait_until


@pytest.fixture(autouse=True)
def list_every_port(monkeypatch):
    """These pods share the network namespace with every other process of the machine."""
    monkeypatch.setattr(sockets, "MAX_LISTED_PORTS", 1000)


@pytest.mark.parametrize(
    ("protocol", "expected_detail"),
    [("http", "answers /healthz with HTTP 503"), ("grpc", "reports the gRPC health status NOT_SERVING")],
)
async def test_readiness_follows_health(start_pod, protocol, expected_detail):
    pod = await start_pod(protocol)
    assert [await pod.fetch_status_code(path) for path in ("/readyz", "/readyz/worker")] == [200, 200]

    await pod.server.update_state(health="NOT_SERVING")
    reason = await pod.wait_for_reason(expected_detail)
    assert (reason.kind, reason.pod, reason.component) == ("not-ready", pod.name, "worker")
    for path in ("/readyz", "/readyz/worker"):
        response = await pod.send_get(path)
        assert (response.status_code, response.text) == (503, f"WAITING\n{reason}\n")
    assert await pod.fetch_status_code("/livez/worker") == 200
    metrics = await pod.fetch_metrics()
    assert metrics["roster_reasons", "not-ready"] == metrics["roster_cluster_state", "WAITING"] == 1
    assert metrics["roster_ready",] == metrics["roster_draining",] == 0

    await pod.server.update_state(health="SERVING")
    await pod.wait_until_ready()
    assert pod.status.cluster_state is ClusterState.READY


async def test_tcp_check_passes_while_the_port_accepts_connections(start_pod):
    pod = await start_pod(scheme="tcp")
    await pod.server.terminate()
    await pod.wait_for_reason(f"does not listen on port {pod.server.port}")
    assert not pod.is_ready


async def test_grpc_server_that_answers_unimplemented_is_up(start_pod):
    pod = await start_pod("grpc", "--no-health-service")
    assert await pod.fetch_status_code("/readyz") == 200


async def test_path_of_grpc_url_names_the_service(start_pod):
    pod = await start_pod("grpc", path="/jobs.Jobs")
    await pod.kill_daemon()
    await pod.start_daemon(path="/jobs.Other")
    await pod.wait_for_reason("reports no health for the service 'jobs.Other'")
    assert not pod.is_ready


@pytest.mark.parametrize(("protocol", "scheme", "name"), [("http", "grpc", "gRPC"), ("grpc", "http", "HTTP")])
async def test_server_of_another_protocol_is_not_ready(create_pod, protocol, scheme, name):
    pod = await create_pod().start(protocol, scheme=scheme)
    await pod.wait_for_reason(f"does not answer {name} on port {pod.server.port}")
    assert not pod.is_ready


@pytest.mark.parametrize("scheme", ["http", "grpc", "tcp"])
async def test_closed_port_is_named_with_the_open_ports(create_pod, scheme):
    pod = create_pod()
    with socket.socket() as closed_socket:
        closed_socket.bind((pod.host, 0))
        port = closed_socket.getsockname()[1]
        await pod.start(scheme=scheme, port=port)
        reason = await pod.wait_for_reason(f"does not listen on port {port}; the pod listens on ")
    assert f" {pod.server.port} " in reason.detail
    assert f" {pod.server.metrics_port} " in reason.detail
    assert await pod.fetch_status_code("/readyz") == 503


async def test_worker_on_loopback_only_is_never_healthy(create_pod, memory_api):
    pod = create_pod()
    addressed_pod = memory_api.pods[pod.name]
    memory_api.put_pod(evolve(addressed_pod, address=None))
    await pod.start(server_host="127.0.0.1")
    await wait_until(lambda: "the pod's address" in str(pod.daemon.snapshot.readiness_failures))
    assert await pod.fetch_status_code("/readyz/worker") == 503

    memory_api.put_pod(addressed_pod)
    await pod.wait_for_reason(f"{pod.server.port} (loopback only)")
    assert not pod.is_ready


async def test_frozen_worker_fails_only_its_own_liveness(start_pod):
    pod = await start_pod()
    pod.server.process.send_signal(signal.SIGSTOP)
    await wait_until(lambda: pod.daemon.snapshot.liveness_failures)
    assert [await pod.fetch_status_code(path) for path in ("/livez/worker", "/livez")] == [503, 200]

    pod.server.process.send_signal(signal.SIGCONT)
    await pod.wait_until_ready()
    assert await pod.fetch_status_code("/livez/worker") == 200


async def test_worker_that_has_not_started_passes_liveness(create_pod):
    pod = create_pod()
    with socket.socket() as closed_socket:
        closed_socket.bind((pod.host, 0))
        await pod.start(port=closed_socket.getsockname()[1])
        await pod.wait_for_reason("does not listen")
        await trio.sleep(0.2)  # longer than the liveness timeout
        pod.daemon.context.inputs_changed.set()
        assert await pod.fetch_status_code("/livez/worker") == 200


async def test_unhealthy_peer_changes_the_verdict_and_not_readiness(start_pod):
    pods = [await start_pod() for _ in range(3)]
    await wait_until(lambda: all(len(pod.status.members) == 3 and not pod.reasons for pod in pods))

    await pods[0].server.update_state(health="NOT_SERVING")
    await wait_until(lambda: all(pod.reasons == {("not-ready", pods[0].name, "worker")} for pod in pods))
    assert [pod.is_ready for pod in pods] == [False, True, True]

    await pods[0].server.update_state(health="SERVING")
    await wait_until(lambda: not any(pod.reasons for pod in pods))
    await pods[2].kill_daemon()
    await pods[0].wait_for_reason(f"{pods[2].name} worker: its daemon does not")


async def test_api_outage_leaves_the_pod_ready(start_pod, memory_api):
    pod = await start_pod()
    memory_api.disconnect_pods(pod.name)
    await wait_until(lambda: pod.status.warnings)
    assert [await pod.fetch_status_code(path) for path in ("/readyz", "/readyz/worker")] == [200, 200]
