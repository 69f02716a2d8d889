"""One daemon polls the members for all: the cost of that, and each way in which that daemon can fail."""

import json

import pytest
import trio

from roster.adapters.hsds.adapter import HsdsAdapter
from roster.core.probes import NOT_PROBED, build_member
from roster.core.ring import Relay
from roster.daemon.shared_poll import parse_shared_poll
from roster.loopback.waiting import wait_until
from roster.serialization import DecodeError
from tests.fakes.api import FakeApi
from tests.fakes.hsds import PORTS, FakeHsdsCluster
from tests.fakes.server import never_respond, serve
from tests.golden.comparison import read_golden

pytestmark = pytest.mark.usefixtures("logs")


def get_collector_uids(pods):
    return {pod.daemon.snapshot.report.collector_uid for pod in pods}


async def start_idle_cluster(cluster, pod_count):
    pods = await cluster.start(pod_count)
    await wait_until(lambda: not any(pod.daemon.monitor.backoff_delay for pod in pods), 10, poll_interval=0.1)
    return pods


async def wait_for_faulty_pod(pods, name):
    await wait_until(
        lambda: all({pod_name for _, pod_name, _ in pod.reasons} == {name} for pod in pods),
        10,
        poll_interval=0.1,
        describe_state=lambda: [pod.reasons for pod in pods],
    )


async def test_requests_for_a_fault_and_its_recovery_grow_linearly(fast_clock):
    async def count_requests_per_daemon(pod_count):
        async with trio.open_nursery() as nursery:
            cluster = FakeHsdsCluster(nursery, await FakeApi().start(nursery))
            pods = await start_idle_cluster(cluster, pod_count)
            initial_count = sum(pod.count_polls() for pod in pods)
            pods[0].dn.stop()
            await wait_for_faulty_pod(pods, "p0")
            await trio.sleep(1)
            await pods[0].dn.start()
            await cluster.wait_for_cluster_state("READY")
            nursery.cancel_scope.cancel()
        return (sum(pod.count_polls() for pod in pods) - initial_count) / pod_count

    # If every daemon polled every member, the ratio would be above 3.
    assert await count_requests_per_daemon(12) < 2 * await count_requests_per_daemon(3)


async def test_frozen_collector_is_reported_and_replaced(fast_clock, fake_hsds, nursery):
    *pods, collector = await start_idle_cluster(fake_hsds, 4)
    assert get_collector_uids(pods) == {"uid-p3"}
    await collector.kill_daemon()
    await nursery.start(serve, lambda _, reply: never_respond(reply), collector.host, PORTS["http"])
    collector.dn.send_faulty_response = never_respond
    await wait_for_faulty_pod(pods, "p3")
    assert get_collector_uids(pods) == {"uid-p2"}
    collector.dn.send_faulty_response = None
    await fake_hsds.wait_for_cluster_state("READY")


@pytest.mark.parametrize("fault", ["stale", "unresponsive"])
async def test_collector_that_shares_no_new_poll_cannot_hide_a_fault(fast_clock, fake_hsds, fault):
    """Its reports are current, so the ring does not replace it."""
    pods = await start_idle_cluster(fake_hsds, 4)
    publisher = pods[3].daemon.monitor.publisher
    if fault == "stale":
        publisher.publish = lambda *_: None
    else:
        publisher.wait_for_poll = never_respond
    pods[2].dn.info["state"] = "WAITING"
    await wait_for_faulty_pod(pods, "p2")
    assert get_collector_uids(pods) == {"uid-p3"}
    pods[2].dn.info["state"] = "READY"
    await fake_hsds.wait_for_cluster_state("READY", timeout=20)


async def test_collector_that_reaches_no_member_makes_no_other_pod_unready(fast_clock, fake_hsds, logs):
    async def fail_to_fetch(slot):
        return build_member(slot, dict.fromkeys(HsdsAdapter.components, NOT_PROBED))

    *pods, collector = await start_idle_cluster(fake_hsds, 4)
    logs.clear()
    collector.daemon.monitor._fetch_member = fail_to_fetch
    await wait_until(lambda: collector.reasons, 10, poll_interval=0.1)
    await trio.sleep(1)
    assert all(pod.is_ready for pod in pods)
    assert [line["event"] for line in logs].count("readiness") == 1


async def test_daemons_poll_for_themselves_only_while_one_relays_nothing(fast_clock, fake_hsds):
    """A daemon of release 0.1.0 relays nothing."""
    pods = await start_idle_cluster(fake_hsds, 4)
    ring = pods[1].daemon.monitor.ring
    ring.update_relay, ring.relay = lambda **_: None, Relay()
    await wait_until(lambda: get_collector_uids(pods) == {None}, 10, poll_interval=0.1)
    pods[0].dn.info["state"] = "WAITING"
    await wait_for_faulty_pod(pods, "p0")
    del ring.update_relay
    await wait_until(lambda: get_collector_uids(pods) == {"uid-p3"}, 10, poll_interval=0.1)


MEMBER = read_golden("status-handoff")["members"][0]


@pytest.mark.parametrize(
    "fields",
    [
        {"version": ""},
        {"age_ms": 1e400},
        {"backoff_ms": "1"},
        {"members": {}},
        {"members": [MEMBER | {"dn": {"kind": "silent", "detail": "x" * 2000}}]},
    ],
)
def test_malformed_poll_is_rejected(fields):
    document = {"version": "a.1", "age_ms": -5, "backoff_ms": 100, "members": [MEMBER]}
    assert parse_shared_poll(json.dumps(document), HsdsAdapter()).members
    with pytest.raises(DecodeError):
        parse_shared_poll(json.dumps(document | fields), HsdsAdapter())
