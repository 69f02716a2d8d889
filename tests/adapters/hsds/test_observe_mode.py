"""HSDS's readiness, liveness and diagnosis in observe mode, with real daemons beside fake nodes."""

import pytest
import trio

from roster.loopback.waiting import wait_until
from tests.fakes.api import build_pod_object

pytestmark = pytest.mark.usefixtures("logs")


@pytest.mark.parametrize("role", ["sn", "dn"])
async def test_readiness_requires_both_nodes(fast_clock, fake_hsds, role):
    (pod,) = await fake_hsds.start(1)
    assert (await pod.send_get("/readyz")).status_code == 200
    getattr(pod, role).info["state"] = "WAITING"
    await fake_hsds.wait_for_cluster_state("WAITING")
    response = await pod.send_get("/readyz")
    assert (response.status_code, response.text) == (503, f"WAITING\np0 {role}: says WAITING\n")
    assert (await pod.send_get("/livez")).status_code == 200


async def test_new_pod_is_not_ready_while_a_frontend_is_outdated(fast_clock, fake_hsds):
    old_pod, _ = await fake_hsds.start(2)
    new_pod = await fake_hsds.add_pod()
    fake_hsds.renumber_nodes()
    old_pod.sn.info["node_count"] = 2
    await new_pod.start_daemon()
    await trio.sleep(30)
    assert "p0 sn: counts 2 dns, not 3" in (await new_pod.send_get("/readyz")).text
    fake_hsds.renumber_nodes()
    await fake_hsds.wait_for_cluster_state("READY")
    assert (await new_pod.send_get("/readyz")).status_code == 200


async def test_known_defect_of_hsds_version_is_reported(fast_clock, fake_hsds):
    (pod,) = await fake_hsds.start(1)
    pod.sn.version, pod.sn.info["state"] = "1.0.0", "WAITING"
    await fake_hsds.wait_for_cluster_state("WAITING")
    assert "HSDS 1.0.0 never leaves WAITING" in (await pod.send_get("/readyz")).text


async def find_liveness_failures(pods):
    return {
        (pod.name, role)
        for pod in pods
        for role in ("sn", "dn")
        if (await pod.send_get(f"/livez/{role}")).status_code != 200
    }


async def test_faulty_node_fails_liveness_after_timeout_until_it_restarts(fast_clock, fake_hsds):
    pods = await fake_hsds.start(3, liveness_timeout=40)
    pods[1].dn.info["node_number"] = -1
    await trio.sleep(35)
    assert await find_liveness_failures(pods) == set()
    await trio.sleep(15)
    assert await find_liveness_failures(pods) == {("p1", "dn")}
    assert "has no node number" in (await pods[1].send_get("/livez/dn")).text
    pods[1].dn.info["id"] = "dn-restarted"
    await trio.sleep(3)
    assert await find_liveness_failures(pods) == set()


@pytest.mark.parametrize("cause", ["cluster-wide", "api outage", "flushing"])
async def test_fault_that_restart_cannot_repair_passes_liveness(fast_clock, fake_hsds, api, cause):
    pods = await fake_hsds.start(3, liveness_timeout=10)
    for pod in pods if cause == "cluster-wide" else pods[:1]:
        pod.dn.info["state"] = "WAITING"
    pods[0].dn.dirty_count = int(cause == "flushing")
    if cause == "api outage":
        api.stop()
    await trio.sleep(30)
    await fake_hsds.wait_for_cluster_state("WAITING")
    assert await find_liveness_failures(pods) == set()


async def test_restarted_dn_becomes_ready_with_new_id(fast_clock, fake_hsds):
    pods = await fake_hsds.start(2)
    pods[1].dn.stop()
    await fake_hsds.wait_for_cluster_state("WAITING")
    pods[1].dn.info["id"] = "dn-new"
    await pods[1].dn.start()
    await fake_hsds.wait_for_cluster_state("READY")
    assert pods[0].status.members[1].components["dn"].id == "dn-new"


async def test_finished_pod_with_reused_address_is_not_a_member(fast_clock, fake_hsds, api):
    pods = await fake_hsds.start(2)
    api.put_pod(build_pod_object("evicted", pods[1].host, phase="Failed"))
    await wait_until(lambda: pods[0].status.warnings, 10)
    assert "evicted has finished" in pods[0].status.warnings[0]
    assert (pods[0].reasons, len(pods[0].status.members)) == (set(), 2)
