"""Real daemons with fake agents: pause, cordon, the history, and the pod that blocks a handoff."""

import pytest
import trio
from attrs import evolve

from roster.loopback.waiting import wait_until
from roster.sharding.history import parse_history
from roster.sharding.table import Phase


@pytest.fixture
async def start_pods(create_pod):
    async def start(pod_count, **settings):
        pods = []
        for _ in range(pod_count):
            pods.append(create_pod())
            await pods[-1].start(**settings)
        await wait_for_members(*pods)
        return pods

    return start


def get_member_names(api):
    return sorted(slot.pod for slot in api.table.slots) if api.table.phase is Phase.OPEN else None


async def wait_for_members(*pods):
    api = pods[0].api
    await wait_until(
        lambda: get_member_names(api) == [pod.name for pod in pods] and not any(pod.reasons for pod in pods),
        poll_interval=0.1,
        describe_state=lambda: (api.table, [pod.reasons for pod in pods]),
    )


def update_pod(pod, **changes):
    pod.api.put_pod(evolve(pod.pod, **changes))


def get_last_handoff(api):
    return parse_history(api.history).handoffs[-1]


async def test_pause_suspends_a_join_and_a_leave_goes_on_without_it(fast_clock, start_pods, create_pod):
    first, second = await start_pods(2)
    api = first.api
    api.set_pause_note("since noon")
    candidate = create_pod()
    await candidate.start_daemon()
    await candidate.sn.start()
    await candidate.dn.start()
    await trio.sleep(10)
    assert (get_member_names(api), first.status.pause_note) == (["p0", "p1"], "since noon")
    assert "joins are paused" in str(candidate.daemon.snapshot.readiness_failures[0])
    assert (await first.fetch_metrics())["roster_paused",] == 1

    update_pod(second, is_terminating=True)
    await wait_for_members(first)
    api.set_pause_note("")
    await wait_for_members(first, candidate)
    assert (await first.fetch_metrics())["roster_paused",] == 0


async def test_pause_suspends_an_eviction_whose_cause_is_then_recorded(fast_clock, start_pods):
    first, second = await start_pods(2)
    api = first.api
    api.set_pause_note("since noon")
    second.dn.exit()
    await trio.sleep(20)
    assert get_member_names(api) == ["p0", "p1"]

    api.set_pause_note("")
    await wait_for_members(first)
    handoff = get_last_handoff(api)
    assert (handoff.cause, handoff.pod, handoff.reason) == ("evict", "p1", "its data node does not answer")
    assert [phase.phase for phase in handoff.phases] == ["hold", "fence", "commit"]
    assert ([item.pod for item in handoff.evicted], handoff.member_count) == (["p1"], 1)


async def test_pause_does_not_keep_an_empty_table_empty(fast_clock, pod):
    pod.api.set_pause_note("since noon")
    await pod.start()
    assert get_member_names(pod.api) == ["p0"]


async def test_cordoned_pod_leaves_is_not_restarted_and_rejoins(fast_clock, start_pods):
    first, second = await start_pods(2, liveness_timeout=3)
    update_pod(second, is_cordoned=True)
    await wait_for_members(first)
    assert get_last_handoff(first.api).reason == "it is cordoned"
    assert [str(reason) for reason in second.daemon.snapshot.readiness_failures] == ["p1: is cordoned"]
    assert first.status.candidates[0].detail == "is cordoned"
    assert (second.dn.assignments[-1].is_released, second.sn.assignments[-1].is_leaving) == (False, True)

    second.dn.is_silent = True
    await trio.sleep(10)
    assert not second.daemon.snapshot.liveness_failures
    update_pod(second, is_cordoned=False)
    await wait_until(lambda: second.daemon.snapshot.liveness_failures, poll_interval=0.5)
    second.dn.is_silent = False
    await wait_for_members(first, second)


async def test_cordon_of_every_pod_leaves_a_member(fast_clock, start_pods):
    pods = await start_pods(2)
    for pod in pods:
        update_pod(pod, is_cordoned=True)
    await trio.sleep(10)
    assert any(pod.is_ready and pod.name in get_member_names(pod.api) for pod in pods)


async def test_every_daemon_names_the_pod_that_blocks_a_handoff(fast_clock, start_pods):
    *staying_pods, leaving_pod = await start_pods(5)
    api, blocker = leaving_pod.api, staying_pods[1]
    blocker.dn.should_apply = False
    update_pod(leaving_pod, is_terminating=True)
    await wait_until(
        lambda: all(pod.status.waiting_for == ("p1",) for pod in staying_pods),
        3,
        poll_interval=0.1,
        describe_state=lambda: [pod.status.waiting_for for pod in staying_pods],
    )
    assert all([reason.pod for reason in pod.status.reasons] == ["p1"] for pod in staying_pods)

    blocker.dn.should_apply = True
    await blocker.dn.apply_last_assignment()
    await wait_for_members(*staying_pods)
    assert not any(pod.status.waiting_for for pod in staying_pods)
    hold = get_last_handoff(api).phases[0]
    assert ([item.pod for item in hold.waited_for], hold.milliseconds >= 1000) == (["p1"], True)
