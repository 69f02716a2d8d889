"""A dn that computes stays a member. One that is frozen is evicted."""

import trio

from roster.adapters.hsds.nodes import Role
from roster.loopback.load import generate_load
from roster.loopback.waiting import wait_until
from tests.agent_mutation import mutate_agent
from tests.hsds_client import (
    LIGHT_LOAD,
    NO_ERRORS,
    HsdsClient,
    get_load_errors,
    wait_for_members,
    wait_for_requests,
)

BLOCK_DURATION = 9
"""Longer than a lease, and than the 3 s of silence plus the eviction timeout."""
TIMEOUTS = {"eviction_timeout": 2}
GET_TABLE = "    async def _get_table(self, _: web.Request) -> web.StreamResponse:\n"
# It computes for a fifth of the time, as a process on a starved CPU does.
BLOCK_EVENT_LOOP = """\
        import time
        deadline = time.monotonic() + float(_.query.get("block", 0))
        while time.monotonic() < deadline:
            cpu_deadline = time.thread_time() + 0.02
            while time.thread_time() < cpu_deadline:
                pass
            time.sleep(0.08)
"""


async def block_event_loop(cluster, pod):
    async with HsdsClient(cluster) as client:
        url = f"{pod.address.build_url(Role.DN)}/roster/table?block={BLOCK_DURATION}"
        (await client.get(url)).raise_for_status()


def list_liveness_failures(logs):
    return [line["reason"] for line in logs if line["event"] == "wedged"]


async def test_busy_dn_stays_and_frozen_dn_is_evicted(start_cluster, monkeypatch, logs):
    mutate_agent(monkeypatch, "datanode.py", GET_TABLE, GET_TABLE + BLOCK_EVENT_LOOP)
    async with start_cluster(2, {"liveness_timeout": 4}, TIMEOUTS) as cluster:
        healthy_pod, pod = cluster.pods
        logs.clear()  # a slow start can exceed so short a liveness timeout
        table, urls = cluster.api.table, cluster.get_urls()
        async with generate_load(lambda: urls, cluster.credentials, LIGHT_LOAD) as result:
            await block_event_loop(cluster, pod)
            await wait_for_requests(result)
            assert (cluster.api.table, pod.is_ready) == (table, True)
            assert list_liveness_failures(logs) == []

            pod.nodes[Role.DN].freeze()
            await wait_for_members(cluster, healthy_pod)
            message = await wait_until(lambda: dict(cluster.api.events).get("MemberEvicted"))
            assert (
                message == f"{pod.name} was evicted in epoch {table.epoch + 1}: its data node does not answer"
            )
            assert not pod.is_ready
            await wait_for_requests(result)
            assert list_liveness_failures(logs) == [f"{pod.name} dn: does not answer within 3 s"]
            pod.nodes[Role.DN].resume()
            await cluster.wait_for_convergence()
    assert get_load_errors(result) == NO_ERRORS


async def test_without_the_busy_signal_an_eviction_begins(start_cluster, monkeypatch):
    mutate_agent(monkeypatch, "datanode.py", GET_TABLE, GET_TABLE + BLOCK_EVENT_LOOP)
    mutate_agent(monkeypatch, "channel.py", "if is_overdue and is_computing and", "if False and")
    async with start_cluster(2, timeouts=TIMEOUTS) as cluster, trio.open_nursery() as nursery:
        nursery.start_soon(block_event_loop, cluster, cluster.pods[1])
        await wait_until(lambda: cluster.api.table.cause == "evict")
        assert cluster.api.table.subject == cluster.pods[1].name
        nursery.cancel_scope.cancel()
