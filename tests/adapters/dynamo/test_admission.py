"""A worker's pod turns ready only once every serving frontend has served a request through it."""

import pytest

from roster.adapters.dynamo import admission
from roster.adapters.dynamo.admission import UNREADY_FRONTEND_TIMEOUT, Admission
from roster.adapters.dynamo.frontend import FrontendClient, Outcome, RoutingResult
from roster.core.pods import Pod
from roster.core.verdict import ClusterState
from roster.loopback.waiting import wait_until
from tests.adapters.dynamo.fakes import build_completion
from tests.fakes.server import never_respond

CHAT_PATH = "/v1/chat/completions"


async def test_admission_waits_until_every_frontend_has_served_through_the_worker(dynamo, pod, frontend):
    slow_frontend = await dynamo.start_frontend()
    await pod.start_daemon()
    reason = await pod.wait_for_reason(f"frontend {slow_frontend.name} does not list this worker")
    assert (reason.kind, reason.pod) == ("not-routed", pod.name)
    assert await pod.fetch_probe_codes() == (503, 200)
    assert not slow_frontend.request_counts[CHAT_PATH]

    slow_frontend.listed_workers.add(pod.worker)
    await pod.wait_for_reason("does not route to it yet (HTTP 404)")
    assert pod.status.cluster_state is ClusterState.WAITING

    slow_frontend.register_worker(pod.worker)
    await pod.wait_until_ready()
    assert await pod.fetch_probe_codes() == (200, 200)
    assert frontend.served_counts == slow_frontend.served_counts == {pod.worker: 1}
    assert pod.status.cluster_state is ClusterState.READY
    assert pod.status.members[0].components["worker"].id == str(pod.worker.instance_id)


async def test_without_the_pinned_request_a_worker_is_admitted_before_it_is_routed(
    pod, frontend, monkeypatch
):
    async def check_listing(client, worker):
        is_listed = any(item.instance_id == worker.instance_id for item in await client.list_instances())
        return RoutingResult(Outcome.ROUTED if is_listed else Outcome.NOT_LISTED)

    monkeypatch.setattr(FrontendClient, "check_routing", check_listing)
    frontend.routed_workers.clear()
    await pod.start_daemon()
    await pod.wait_until_ready()
    assert await frontend.send_client_request() == 404


async def test_a_response_from_another_worker_does_not_admit(pod, frontend):
    frontend.overrides[CHAT_PATH] = 200, build_completion(pod.worker.instance_id + 1)
    await pod.start_daemon()
    await pod.wait_for_reason("another worker served the pinned request")
    frontend.overrides.clear()
    await pod.wait_until_ready()
    assert await frontend.send_client_request() == 200


async def test_a_frozen_frontend_blocks_admission_but_not_the_checks_of_others(dynamo, pod, frontend):
    frontend.overrides[CHAT_PATH] = never_respond
    await pod.start_daemon()
    await wait_until(lambda: frontend.request_counts[CHAT_PATH])
    other_frontend = await dynamo.start_frontend(pod.worker)
    await wait_until(lambda: other_frontend.served_counts)
    await pod.worker.wait_for_requests()
    assert not pod.is_ready
    dynamo.frontend_api.remove_pod(frontend.name)
    await pod.wait_until_ready()


@pytest.mark.parametrize("change", ["restart", "new"])
async def test_a_frontend_that_starts_during_admission_must_serve_too(dynamo, pod, frontend, change):
    slow_frontend = await dynamo.start_frontend()
    await pod.start_daemon()
    await pod.wait_for_reason(f"frontend {slow_frontend.name} does not list")
    if change == "restart":
        frontend.drop_worker(pod.worker)
        frontend.publish_pod(restart_count=1)
    else:
        frontend = await dynamo.start_frontend()
    await frontend.wait_for_requests()
    slow_frontend.register_worker(pod.worker)
    await pod.wait_for_reason(f"frontend {frontend.name} does not list")
    frontend.register_worker(pod.worker)
    await pod.wait_until_ready()


async def test_no_change_of_the_frontends_revokes_admission(dynamo, admitted_pod, frontend):
    await frontend.stop()
    frontend.publish_pod(restart_count=1, is_ready=False)
    new_frontend = await dynamo.start_frontend()
    await admitted_pod.worker.wait_for_requests()
    assert await admitted_pod.fetch_probe_codes() == (200, 200)
    assert not new_frontend.request_counts

    for name in (frontend.name, new_frontend.name):
        dynamo.frontend_api.remove_pod(name)
    await admitted_pod.worker.wait_for_requests()
    assert await admitted_pod.fetch_probe_codes() == (200, 200)


@pytest.mark.parametrize("fields", [{"is_terminating": True}, {"is_finished": True}, {"address": None}])
async def test_a_frontend_that_takes_no_traffic_is_not_asked(dynamo, pod, frontend, fields):
    idle_frontend = await dynamo.start_frontend(**fields)
    await pod.start_daemon()
    await pod.wait_until_ready()
    assert not idle_frontend.request_counts


async def test_an_unready_frontend_delays_admission_until_its_timeout(dynamo, pod, frontend, monkeypatch):
    monkeypatch.setattr(admission, "UNREADY_FRONTEND_TIMEOUT", 1000)
    unready_frontend = await dynamo.start_frontend(is_ready=False)
    await unready_frontend.stop()
    await pod.start_daemon()
    await pod.wait_for_reason(f"frontend {unready_frontend.name} does not listen")
    monkeypatch.setattr(admission, "UNREADY_FRONTEND_TIMEOUT", 0)
    await pod.wait_until_ready()


@pytest.mark.parametrize(
    ("is_ready", "is_other_routed", "expected"),
    [(False, True, True), (False, False, False), (True, True, False)],
)
def test_only_an_unready_frontend_beside_a_routing_one_times_out(is_ready, is_other_routed, expected):
    frontends = [Pod("slow", "1", is_ready=is_ready), Pod("other", "2")]
    state = Admission(now=0)
    if is_other_routed:
        state.record_result(frontends[1], RoutingResult(Outcome.ROUTED))
    assert state.evaluate(frontends, "app=frontend", now=0)
    assert state.evaluate(frontends, "app=frontend", now=UNREADY_FRONTEND_TIMEOUT - 1)
    state.evaluate(frontends, "app=frontend", now=UNREADY_FRONTEND_TIMEOUT)
    assert state.is_granted == expected


@pytest.mark.parametrize("is_exit_observed", [True, False])
async def test_a_restarted_worker_is_admitted_anew(admitted_pod, frontend, is_exit_observed):
    pod, worker = admitted_pod, admitted_pod.worker
    frontend.drop_worker(worker)
    if is_exit_observed:
        await worker.stop()
        await pod.wait_for_reason("its DYN_SYSTEM_PORT")
        assert await pod.fetch_probe_codes() == (503, 503)
        await worker.start()
    else:
        worker.uptime = 0
    await pod.wait_for_reason("does not list this worker")
    assert await pod.fetch_probe_codes() == (503, 200)
    frontend.register_worker(worker)
    await pod.wait_until_ready()
    assert frontend.served_counts[worker] == 2


async def test_an_unhealthy_worker_fails_both_probes(admitted_pod):
    admitted_pod.worker.is_healthy = False
    await admitted_pod.wait_for_reason("answers /health with HTTP 503")
    assert await admitted_pod.fetch_probe_codes() == (503, 503)


async def test_a_restarted_daemon_keeps_the_worker_routed_without_the_api(dynamo, admitted_pod):
    await admitted_pod.kill_daemon()
    for api in (dynamo.worker_api, dynamo.frontend_api):
        api.disconnect_pods(admitted_pod.name)
    await admitted_pod.start_daemon()
    await admitted_pod.wait_for_reason("the API is unreachable")
    assert await admitted_pod.fetch_probe_codes() == (503, 200)


async def test_a_completions_model_on_another_endpoint_is_admitted(pod, frontend):
    pod.worker.card["model_type"], pod.worker.endpoint = "Completions", "complete"
    await pod.start_daemon()
    await pod.wait_until_ready()
    assert (frontend.request_counts["/v1/completions"], frontend.request_counts[CHAT_PATH]) == (1, 0)


async def test_the_model_comes_from_the_frontend_if_the_worker_shows_none(pod, frontend):
    pod.worker.has_kubernetes_discovery = False
    await pod.start_daemon()
    await pod.wait_until_ready()
    assert frontend.served_counts == {pod.worker: 1}


async def test_each_daemon_reports_the_unadmitted_worker(dynamo, admitted_pod):
    new_pod = await dynamo.create_pod()
    await new_pod.start_daemon()
    await wait_until(lambda: admitted_pod.reasons == {("not-routed", new_pod.name, "worker")})
    assert admitted_pod.is_ready
