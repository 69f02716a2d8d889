"""A pod first turns Ready only when it works and every serving frontend routes to it."""

import httpx
import pytest
import trio

from roster.adapters.hsds.nodes import Role
from roster.daemon import endpoints
from roster.loopback.waiting import wait_until
from roster.sharding.controller import MembershipController
from tests.agent_mutation import mutate_agent
from tests.hsds_client import HsdsClient, wait_for_members

RECEIVE = "    def _receive(self, assignment: Assignment) -> None:\n"
DELAY_SECOND_MEMBER = """\
        import os
        if self.role == "sn" and len(assignment.members) > 1 and not os.path.exists("resume"):
            asyncio.get_running_loop().call_later(0.02, self._receive, assignment)
            return
"""


async def add_lagging_pod(cluster, monkeypatch):
    """Its sn applies a table with a second member only once the file `resume` exists."""
    with monkeypatch.context() as patch:
        mutate_agent(patch, "node.py", RECEIVE, RECEIVE + DELAY_SECOND_MEMBER)
        await cluster.scale(1)
    return cluster.pods[0]


async def get_dn_count(cluster, pod):
    async with HsdsClient(cluster, pod) as client:
        return (await client.get("/info")).json()["node"]["node_count"]


async def probe_readiness(pod):
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=60) as client:
        return (await client.get(f"{pod.address.build_url('http')}/readyz")).status_code


async def test_lagging_frontend_delays_the_readiness_of_a_new_pod_and_is_named(start_cluster, monkeypatch):
    async def record_probe():
        probe_results.append((await probe_readiness(new_pod), await get_dn_count(cluster, lagging_pod)))

    probe_results = []
    async with start_cluster(0, timeouts={"commit_timeout": 100}) as cluster:
        lagging_pod = await add_lagging_pod(cluster, monkeypatch)
        new_pod = await cluster.add_pod()
        await wait_until(
            lambda: any(
                reason.pod == lagging_pod.name and reason.detail.endswith("has not applied the new table")
                for reason in new_pod.status.reasons
            ),
            describe_state=cluster.list_reasons,
        )
        await record_probe()
        # A probe that arrives during the join waits for its end.
        monkeypatch.setattr(endpoints, "ADMISSION_WAIT", 60)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(record_probe)
            await trio.sleep(0.5)
            (lagging_pod.settings.state_directory / "resume").touch()
    assert probe_results == [(503, 1), (200, 2)]


async def test_with_local_readiness_the_new_pod_is_ready_before_it_is_routable(start_cluster, monkeypatch):
    get_failures = MembershipController.get_readiness_failures
    monkeypatch.setattr(
        MembershipController,
        "get_readiness_failures",
        lambda self: () if self.plan and self.plan.is_owner else get_failures(self),
    )
    async with start_cluster(0, timeouts={"commit_timeout": 100}) as cluster:
        lagging_pod = await add_lagging_pod(cluster, monkeypatch)
        new_pod = await cluster.add_pod()
        await wait_until(lambda: new_pod.is_ready, describe_state=cluster.list_reasons)
        assert await get_dn_count(cluster, lagging_pod) == 1


@pytest.mark.parametrize("fault", ["killed", "frozen"])
async def test_dead_frontend_does_not_block_a_join(start_cluster, fault):
    async with start_cluster(1, timeouts={"drain_timeout": 100, "commit_timeout": 100}) as cluster:
        (old_pod,) = cluster.pods
        if fault == "killed":
            await old_pod.kill_node(Role.SN)
        else:
            old_pod.nodes[Role.SN].freeze()
        new_pod = await cluster.add_pod()
        await wait_until(
            lambda: new_pod.is_ready and not old_pod.is_ready, describe_state=cluster.list_reasons
        )
        await wait_for_members(cluster, old_pod, new_pod)
        async with HsdsClient(cluster, new_pod) as client:
            await client.create_domain()
            await client.create_group_on(cluster, old_pod)


async def test_node_without_the_agent_never_joins_and_status_says_why(start_cluster):
    async with start_cluster(1) as cluster:
        (member,) = cluster.pods
        epoch, pod = cluster.api.table.epoch, await cluster.add_pod()
        for stock_role, agent_role in [(Role.DN, Role.SN), (Role.SN, Role.DN)]:
            await pod.kill_node(Role.SN)
            await pod.kill_node(Role.DN)
            await pod.start_node(stock_role, with_agent=False)
            await pod.start_node(agent_role)
            expected = f"{pod.name} {stock_role}: roster's agent has not connected to port"
            await wait_until(
                lambda expected=expected: any(
                    reason.startswith(expected) for reason in cluster.list_reasons()
                ),
                describe_state=cluster.list_reasons,
            )
            await trio.sleep(1.5)
            assert (pod.is_ready, cluster.api.table.epoch) == (False, epoch)
            assert (member.is_ready, member.status.cluster_state) == (True, "READY")
            assert [candidate.pod for candidate in member.status.candidates] == [pod.name]
