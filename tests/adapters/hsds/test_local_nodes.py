"""What the daemon concludes from its agents' messages, and what it sends them."""

import time

import pytest
import trio
from attrs import evolve

from roster.adapters.hsds.agent_server import RESPONSE_TIMEOUT
from roster.adapters.hsds.settings import WriteMode
from roster.agent.protocol import BUSY_SIGNAL, HEARTBEAT_INTERVAL, GateStatistics, Member, StorageStatus
from roster.loopback.waiting import wait_until
from tests.fakes.agent import HEALTHY_STORAGE, FakeAgent
from tests.fakes.hsds import PORTS


async def test_agents_receive_table_and_settings_and_only_dn_receives_lease(fast_clock, pod):
    await pod.start(write_mode=WriteMode.WRITE_BACK, hold_timeout=7, linger=3)
    members = (Member("uid-p0", f"http://{pod.host}:{PORTS['dn']}"),)
    for assignment in (pod.sn.assignments[-1], pod.dn.assignments[-1]):
        assert (assignment.epoch, assignment.phase, assignment.members) == (1, "open", members)
        assert (assignment.is_write_back, assignment.hold_timeout, assignment.linger) == (True, 7, 3)
    assert pod.sn.assignments[-1].lease_deadline == 0
    assert 0 < pod.dn.assignments[-1].lease_deadline <= time.monotonic() + 8


@pytest.mark.parametrize("role", ["sn", "dn"])
async def test_silent_agent_fails_readiness_then_liveness_until_it_responds(fast_clock, pod, role):
    await pod.start(liveness_timeout=2)
    agent = getattr(pod, role)
    await agent.update_status()
    agent.is_silent = True
    await trio.sleep(RESPONSE_TIMEOUT - 0.5)
    assert (pod.is_ready, pod.reasons) == (True, set())
    await trio.sleep(1)
    assert pod.reasons == {("silent", "p0", role)}
    assert (await pod.send_get("/readyz")).text == f"WAITING\np0 {role}: does not answer within 3 s\n"
    assert (await pod.send_get(f"/livez/{role}")).status_code == 200
    assert pod.dn.assignments[-1].lease_deadline == 0 or role == "sn"
    await trio.sleep(4)
    assert (await pod.send_get(f"/livez/{role}")).status_code == 503

    agent.is_silent = False
    await pod.wait_until_ready()
    assert (await pod.send_get(f"/livez/{role}")).status_code == 200
    assert agent.connection_count == 1


async def test_busy_signal_keeps_node_ready_and_renews_its_lease(fast_clock, pod):
    await pod.start(liveness_timeout=2)
    pod.dn.is_silent = True
    pod.dn.assignments.clear()
    for _ in range(12):
        await pod.dn.send_data(BUSY_SIGNAL)
        await trio.sleep(HEARTBEAT_INTERVAL)
        assert (pod.is_ready, pod.reasons) == (True, set())
    assert len(pod.dn.assignments) > 3
    assert all(assignment.lease_deadline > 0 for assignment in pod.dn.assignments)


async def test_daemon_restart_neither_fences_nodes_nor_starts_a_handoff(fast_clock, pod):
    await pod.start()
    await trio.sleep(1)
    table, events = pod.api.table, list(pod.api.events)
    await pod.kill_daemon()
    pod.dn.assignments.clear()
    await trio.sleep(1)
    await pod.start_daemon()
    await pod.wait_until_ready()
    assert {(assignment.phase, assignment.own_index) for assignment in pod.dn.assignments} == {("open", 0)}
    assert (pod.api.table, pod.api.events) == (table, events)
    assert (pod.sn.connection_count, pod.dn.connection_count) == (2, 2)


@pytest.mark.parametrize("role", ["sn", "dn"])
@pytest.mark.parametrize(
    ("fields", "expected_cause"),
    [
        ({"port": 7000}, "listens on port 7000, but --{role}-port is {port}"),
        ({"port": 0, "error": "getObjPartition is missing"}, "getObjPartition is missing"),
    ],
    ids=["wrong port", "agent error"],
)
async def test_unusable_agent_is_reported_and_its_pod_never_joins(
    fast_clock, pod, role, fields, expected_cause
):
    await pod.start_daemon()
    await (pod.dn if role == "sn" else pod.sn).start()
    agent = await FakeAgent(pod, role, "node", **fields).start(should_listen=False)
    await trio.sleep(5)
    response = await pod.send_get("/readyz")
    assert response.status_code == 503
    assert f"p0 {role}: {expected_cause.format(role=role, port=PORTS[role])}\n" in response.text
    assert {(assignment.members, assignment.lease_deadline) for assignment in agent.assignments} == {((), 0)}
    assert pod.api.table is None


async def test_node_without_agent_is_reported_with_head_port(fast_clock, pod):
    await pod.sn.start()
    await pod.dn.node.start()
    await pod.start_daemon()
    await trio.sleep(5)
    expected_line = f"p0 dn: roster's agent has not connected to port {pod.head_port}\n"
    assert expected_line in (await pod.send_get("/readyz")).text
    assert pod.api.table is None


async def test_dn_restart_creates_one_event(fast_clock, pod):
    await pod.start()
    pod.dn.exit()
    await wait_until(lambda: pod.reasons == {("silent", "p0", "dn")}, 1)
    assert pod.status.reasons[0].detail == f"does not listen on port {PORTS['dn']}"
    await FakeAgent(pod, "dn", "dn-2").start()
    await pod.wait_until_ready()
    await trio.sleep(3)
    assert pod.get_event_messages("DataNodeRestarted") == [
        "the dn has restarted; its id was dn-p0 and is dn-2"
    ]
    assert pod.get_event_messages("WritesLost") == []


async def test_dn_exit_with_unstored_writes_is_reported_as_loss(fast_clock, pod):
    await pod.start()
    await pod.dn.update_status(dirty_count=3)
    await trio.sleep(0.1)
    assert (await pod.fetch_metrics())["roster_write_back_objects",] == 3
    pod.dn.exit()
    (message,) = await wait_until(lambda: pod.get_event_messages("WritesLost"), 5)
    assert "3 objects" in message
    assert (await pod.fetch_metrics())["roster_write_back_lost_objects_total",] == 3


@pytest.mark.parametrize("interruption", ["none", "silence", "daemon restart"])
async def test_dropped_writes_are_reported_once(fast_clock, pod, interruption):
    await pod.start()
    pod.dn.is_silent = interruption == "silence"
    if interruption == "daemon restart":
        await pod.kill_daemon()
    await pod.dn.update_status(lost_count=2)
    await trio.sleep(RESPONSE_TIMEOUT + 1)
    pod.dn.is_silent = False
    if interruption == "daemon restart":
        await pod.start_daemon()
    await trio.sleep(3)
    (message,) = pod.get_event_messages("WritesLost")
    assert "2 objects" in message
    assert (await pod.fetch_metrics())["roster_write_back_lost_objects_total",] == 2


async def test_eviction_of_crashed_member_creates_event(fast_clock, pod, create_pod):
    await pod.start()
    crashed_pod = create_pod()
    await crashed_pod.start()
    await crashed_pod.kill_daemon()
    (message,) = await wait_until(lambda: pod.get_event_messages("MemberEvicted"), poll_interval=0.5)
    assert message == "p1 was evicted in epoch 3: its daemon does not answer"
    await pod.wait_until_ready()
    assert [slot.pod for slot in pod.api.table.slots] == ["p0"]


async def test_storage_error_makes_verdict_waiting_but_member_stays_ready(fast_clock, pod):
    await pod.start(liveness_timeout=1)
    await pod.dn.update_status(storage=StorageStatus("bucket", is_writable=True, error="no space left"))
    await trio.sleep(5)
    assert pod.reasons == {("storage", "p0", "dn")}
    assert [(await pod.send_get(path)).status_code for path in ("/readyz", "/livez/dn")] == [200, 200]
    assert (await pod.fetch_metrics())["roster_storage_healthy",] == 0
    assert pod.sn.assignments[-1].is_storage_suspect
    await pod.dn.update_status(storage=HEALTHY_STORAGE)
    await pod.wait_until_ready()
    assert (await pod.fetch_metrics())["roster_storage_healthy",] == 1


async def test_gate_statistics_become_metrics_and_queueing_becomes_a_warning(fast_clock, pod):
    await pod.start()
    gate = GateStatistics(9, 8, 7, 6, 5, {"cut": 4, "unknown": 1}, [1, *[0] * 8, 2], 70.5)
    await pod.sn.update_status(gate=gate)
    await wait_until(lambda: pod.status.warnings, 1)
    assert "max_task_count" in pod.status.warnings[0]
    metrics = await pod.fetch_metrics()
    names = ["requests_total", "connections", "in_flight", "held", "queued"]
    assert [metrics[f"roster_gate_{name}",] for name in names] == [9, 8, 7, 6, 5]
    assert (metrics["roster_gate_hold_seconds_count",], metrics["roster_gate_hold_seconds_sum",]) == (3, 70.5)
    assert metrics["roster_gate_hold_seconds_bucket", "30.0"] == 1
    assert metrics["roster_gate_refusals_total", "cut"] == 4
    assert ("roster_gate_refusals_total", "unknown") not in metrics


async def test_daemon_of_terminating_pod_releases_dn_and_outlives_both_nodes(fast_clock, pod):
    await pod.start()
    pod.api.put_pod(evolve(pod.pod, is_terminating=True))
    pod.request_daemon_stop()
    await wait_until(lambda: pod.dn.assignments[-1].is_released, 5)
    assert (pod.api.table.slots, pod.sn.assignments[-1].is_leaving) == ((), True)
    pod.dn.exit()
    await trio.sleep(3)
    assert not pod.daemon_exited.is_set()
    pod.sn.exit()
    await wait_until(pod.daemon_exited.is_set, 3)


async def test_daemon_that_is_stopped_alone_leaves_the_table_unchanged(fast_clock, pod):
    await pod.start()
    table = pod.api.table
    pod.request_daemon_stop()
    await wait_until(pod.daemon_exited.is_set, 3)
    assert (pod.api.table, pod.dn.assignments[-1].own_index) == (table, 0)
