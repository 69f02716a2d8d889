"""The daemon acknowledges a fence only when its dn can no longer serve a key."""

from math import inf

import pytest
import trio
from attrs import evolve

from roster.adapters.hsds.agent_server import RESPONSE_TIMEOUT
from roster.loopback.waiting import wait_until
from roster.sharding.table import Cause, Phase
from tests.fakes.agent import FakeAgent
from tests.fakes.server import never_respond

OBSERVATION_PERIOD = 2
"""Shorter than what remains of the lease, whose expiry is also a fence."""


def begin_fence(pod):
    table = pod.api.table
    pod.api.store_table(evolve(table, epoch=table.epoch + 1, phase=Phase.FENCE, cause=Cause.EVICT))


async def assert_fence_is_pending(pod):
    await trio.sleep(OBSERVATION_PERIOD)
    assert pod.api.table.phase is Phase.FENCE
    assert not pod.daemon.snapshot.report.member_status.is_acknowledged


async def wait_for_commit(pod):
    await wait_until(lambda: pod.api.table.phase is not Phase.FENCE, 1)


@pytest.mark.parametrize("action", ["apply", "exit"])
async def test_fence_waits_until_dn_applies_it_or_exits(fast_clock, pod, action):
    await pod.start()
    pod.dn.should_apply = False
    begin_fence(pod)
    await assert_fence_is_pending(pod)
    assert (await pod.fetch_metrics())["roster_handoff_pending",] == 1
    if action == "apply":
        await pod.dn.apply_last_assignment()
    else:
        pod.dn.exit()
    await wait_for_commit(pod)


async def test_sequence_other_than_the_current_one_is_no_acknowledgement(fast_clock, pod):
    await pod.start()
    earlier_fence = next(assignment for assignment in pod.dn.assignments if assignment.phase == "fence")
    pod.dn.should_apply = False
    begin_fence(pod)
    await wait_until(lambda: pod.dn.assignments[-1].phase == "fence")
    for sequence in (earlier_fence.sequence, pod.dn.assignments[-1].sequence + 1):
        await pod.dn.update_status(applied_sequence=sequence)
        await assert_fence_is_pending(pod)


async def test_sequence_from_earlier_daemon_is_no_acknowledgement(fast_clock, pod):
    await pod.start()
    pod.dn.should_apply = False
    await pod.kill_daemon()
    begin_fence(pod)
    earlier_sequences = {assignment.sequence for assignment in pod.dn.assignments}
    pod.dn.assignments.clear()
    await pod.start_daemon()
    await assert_fence_is_pending(pod)
    assert min(assignment.sequence for assignment in pod.dn.assignments) > max(earlier_sequences)
    await pod.dn.apply_last_assignment()
    await wait_for_commit(pod)


async def test_fence_of_silent_dn_is_acknowledged_only_after_its_lease(fast_clock, pod):
    await pod.start()
    pod.dn.is_silent, pod.dn.node.send_faulty_response = True, never_respond
    lease_deadline = -inf
    while not pod.reasons:  # the lease is renewed until the silence is detected
        lease_deadline = max(lease_deadline, pod.daemon.controller.plan.lease_deadline)
        await trio.sleep(0.1)
    assert lease_deadline > trio.current_time() + OBSERVATION_PERIOD
    begin_fence(pod)
    await wait_until(lambda: pod.api.table.phase is not Phase.FENCE, 20, poll_interval=0.1)
    assert trio.current_time() >= lease_deadline


@pytest.mark.parametrize("claim", ["applied", "exited", "agent error", "wrong port"])
@pytest.mark.parametrize("dn_state", ["connected", "frozen", "not yet reconnected"])
async def test_other_connection_cannot_acknowledge_for_a_running_dn(fast_clock, pod, dn_state, claim):
    await pod.start()
    pod.dn.should_apply = pod.dn.should_connect = False
    if dn_state == "frozen":
        pod.dn.is_silent, pod.dn.node.send_faulty_response = True, never_respond
        await trio.sleep(RESPONSE_TIMEOUT + 0.5)
    elif dn_state == "not yet reconnected":
        await pod.kill_daemon()
        await pod.start_daemon()
    begin_fence(pod)

    fields = {"agent error": {"error": "unsupported"}, "wrong port": {"port": 1}}.get(claim, {})
    other_agent = await FakeAgent(pod, "dn", pod.dn.status.node_id, **fields).start(should_listen=False)
    await trio.sleep(0.2)
    assert bool(other_agent.assignments) == (dn_state != "connected")
    if claim == "exited":
        other_agent.exit()
    await assert_fence_is_pending(pod)


async def test_dn_whose_connection_was_closed_for_invalid_input_is_not_fenced(fast_clock, pod):
    await pod.start()
    pod.dn.should_connect = False
    await pod.dn.send_data(b"invalid\n")
    begin_fence(pod)
    await assert_fence_is_pending(pod)
    pod.dn.should_connect = True
    await wait_for_commit(pod)


async def test_unconfirmed_fence_is_logged_once(fast_clock, pod, logs):
    pod.dn.node.send_faulty_response = lambda reply: reply.send({}, 500)
    await pod.dn.start()  # first, because a refused connection would confirm the fence
    await pod.start_daemon()
    await pod.sn.start()
    await trio.sleep(4)
    (cause,) = (line["cause"] for line in logs if line["event"] == "fence not confirmed")
    assert ("HTTP 500" in cause, pod.is_ready) == (True, False)
    pod.dn.node.send_faulty_response = None
    await pod.wait_until_ready()
