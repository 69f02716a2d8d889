"""The hook returns once every frontend has dropped the worker and its requests have ended."""

import pytest

from roster.adapters.dynamo import adapter
from roster.loopback.waiting import wait_until
from tests.fakes.server import close_connection


async def test_the_drain_waits_for_every_frontend_and_then_for_the_requests(dynamo, admitted_pod, frontend):
    pod, worker = admitted_pod, admitted_pod.worker
    # It still serves its open connections.
    terminating_frontend = await dynamo.start_frontend(worker, is_terminating=True)
    pod.delete()
    await frontend.wait_for_requests()
    assert await pod.fetch_probe_codes() == (503, 503)

    frontend.drop_worker(worker)
    await terminating_frontend.wait_for_requests()
    assert pod.hook_result is None

    worker.in_flight_count = 2
    terminating_frontend.drop_worker(worker)
    await worker.wait_for_requests("/metrics")
    assert pod.hook_result is None

    worker.in_flight_count = 0
    await pod.wait_until_drained()


async def test_without_the_wait_for_frontends_an_idle_worker_stops_while_routed(pod, frontend, monkeypatch):
    async def return_at_once(_):
        pass

    monkeypatch.setattr(adapter.DynamoAdapter, "wait_until_unrouted", return_at_once)
    await pod.start_daemon()
    await pod.wait_until_ready()
    pod.delete()
    await pod.wait_until_drained()
    await frontend.send_client_request()
    assert frontend.served_counts[pod.worker] == 2


async def test_a_worker_admitted_before_its_model_card_was_read_is_drained(pod, frontend):
    pod.worker.card = None
    await pod.start_daemon()
    await pod.wait_until_ready()
    pod.delete()
    await frontend.wait_for_requests()
    assert pod.hook_result is None


async def test_a_daemon_that_starts_in_a_terminating_pod_drains(dynamo, admitted_pod, frontend):
    await admitted_pod.kill_daemon()
    dynamo.frontend_api.disconnect_pods(admitted_pod.name)
    await admitted_pod.start_daemon()
    admitted_pod.delete()
    await admitted_pod.worker.wait_for_requests(count=5)
    assert admitted_pod.hook_result is None
    frontend.drop_worker(admitted_pod.worker)
    dynamo.frontend_api.disconnect_pods()
    await admitted_pod.wait_until_drained()


@pytest.mark.parametrize("change", ["unready", "stopped"])
async def test_a_silent_frontend_delays_the_drain_while_it_may_serve(admitted_pod, frontend, change):
    frontend.overrides["/health"] = close_connection
    admitted_pod.delete()
    await frontend.wait_for_requests()
    assert admitted_pod.hook_result is None
    if change == "unready":
        frontend.publish_pod(is_ready=False)
    else:
        await frontend.stop()
    await admitted_pod.wait_until_drained()


@pytest.mark.parametrize("response", [(500, b""), (200, b"dynamo_component_inflight_requests NaN")])
async def test_an_unreadable_count_is_not_zero(admitted_pod, frontend, response):
    admitted_pod.worker.overrides["/metrics"] = response
    frontend.drop_worker(admitted_pod.worker)
    admitted_pod.delete()
    await admitted_pod.worker.wait_for_requests("/metrics")
    assert admitted_pod.hook_result is None
    admitted_pod.worker.overrides.clear()
    await admitted_pod.wait_until_drained()


async def test_the_drain_ends_when_the_worker_exits(admitted_pod, frontend):
    admitted_pod.worker.in_flight_count = 1
    admitted_pod.delete()
    await frontend.wait_for_requests()
    await admitted_pod.worker.stop()
    await admitted_pod.wait_until_drained()


async def test_a_worker_that_is_still_loading_is_drained_at_once(pod):
    pod.worker.is_healthy = False
    pod.worker.overrides["/metrics"] = 200, b""
    await pod.start_daemon()
    pod.delete()
    await pod.wait_until_drained()


async def test_an_event_counts_the_requests_that_the_grace_period_cuts_off(dynamo, admitted_pod):
    admitted_pod.worker.in_flight_count = 3
    admitted_pod.delete(grace_period=1)
    ((reason, message),) = await wait_until(lambda: dynamo.worker_api.events)
    assert reason == "DrainTimedOut"
    assert "3 requests in flight, while new work can still arrive" in message


@pytest.mark.parametrize("remedy", ["DYN_DISCOVERY_BACKEND=kubernetes", "/readyz/worker"])
async def test_a_busy_worker_that_cannot_be_withdrawn_gets_its_sigterm_at_once(
    pod, frontend, monkeypatch, remedy
):
    if remedy == "/readyz/worker":
        monkeypatch.setattr(adapter, "WORKER_PROBE_WINDOW", 0)
    else:
        pod.worker.has_kubernetes_discovery = False
    pod.worker.in_flight_count = 1
    await pod.start_daemon()
    await wait_until(lambda: any(remedy in warning for warning in pod.status.warnings))
    pod.delete()
    await pod.wait_until_drained()
