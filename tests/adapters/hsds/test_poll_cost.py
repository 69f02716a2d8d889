"""In lead mode one daemon polls the members for all, after a handoff and during a fault."""

from dataclasses import replace

import trio
from attrs import evolve

from roster.daemon.monitor import ClusterMonitor
from roster.loopback.waiting import wait_until
from tests.fakes.agent import HEALTHY_STORAGE


async def test_only_the_collector_polls_all_members(fast_clock, create_pod, monkeypatch):
    async def record_poll(monitor):
        polling_uids.add(monitor.ring.uid)
        await poll_all_members(monitor)

    async def wait_for_reasons(expected, member_count):
        await wait_until(
            lambda: all((p.reasons, len(p.status.members)) == (expected, member_count) for p in pods),
            poll_interval=0.1,
        )

    pods, polling_uids, poll_all_members = [], set(), ClusterMonitor._poll_all_members
    for _ in range(4):
        pods.append(create_pod())
        await pods[-1].start()
    await trio.sleep(1)
    monkeypatch.setattr(ClusterMonitor, "_poll_all_members", record_poll)

    await pods[1].sn.update_status(storage=replace(HEALTHY_STORAGE, error="denied"))
    await wait_for_reasons({("storage", "p1", "sn")}, 4)
    await pods[1].sn.update_status(storage=HEALTHY_STORAGE)
    await wait_for_reasons(set(), 4)
    assert polling_uids == {"uid-p3"}

    leaving_pod = pods.pop(0)
    leaving_pod.api.put_pod(evolve(leaving_pod.pod, is_terminating=True))
    await wait_for_reasons(set(), 3)
    assert polling_uids - {"uid-p0"} == {"uid-p3"}
