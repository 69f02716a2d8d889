"""The endpoints and logs of a running daemon."""

import pytest
import trio

from tests.fakes.hsds import PORTS

pytestmark = pytest.mark.usefixtures("logs")


async def test_status_metrics_and_logs_report_fault_and_recovery(fast_clock, fake_hsds, logs):
    (pod,) = await fake_hsds.start(1)
    logs.clear()
    pod.dn.stop()
    await trio.sleep(20)
    status, metrics = (await pod.send_get("/status")).json(), await pod.fetch_metrics()
    assert status["cluster_state"] == "WAITING"
    assert status["reasons"] == [
        {"kind": "silent", "pod": "p0", "node": "dn", "detail": "does not listen on port 16101"}
    ]
    assert metrics["roster_cluster_state", "WAITING"] == metrics["roster_reasons", "silent"] == 1
    assert metrics["roster_members",] == metrics["roster_watch_healthy", "pods"] == 1
    assert 17 <= metrics["roster_cluster_state_seconds",] <= 20
    assert metrics["roster_backoff_seconds",] > 3
    assert metrics["roster_poll_errors_total", "dn"] > 5

    await pod.dn.start()
    await fake_hsds.wait_for_cluster_state("READY")
    assert (await pod.fetch_metrics())["roster_convergence_seconds_count",] == 2
    assert [line["event"] for line in logs] == ["verdict", "readiness"] * 2


async def test_closed_connections_leave_no_tasks(fast_clock, fake_hsds):
    (pod,) = await fake_hsds.start(1)
    await trio.sleep(5)
    task_count = trio.lowlevel.current_statistics().tasks_living
    for _ in range(50):
        async with await trio.open_tcp_stream(pod.host, PORTS["http"]) as client:
            await client.send_all(b"GET /livez HTTP/1.1\r\nHost: pod\r\n\r\n")
            await trio.sleep(0.01)
    await trio.sleep(5)
    assert trio.lowlevel.current_statistics().tasks_living < task_count + 10


@pytest.mark.parametrize("path", ["/register", "/leave/dn", "/livez/other"])
async def test_http_port_has_no_command_endpoint(fast_clock, fake_hsds, path):
    (pod,) = await fake_hsds.start(1)
    assert (await pod.send_get(path)).status_code == 404
