"""Clients are served while a daemon or the API is down, and while one container restarts."""

import httpx
import pytest
import trio

from roster.adapters.hsds.nodes import Role
from roster.loopback.load import generate_load
from roster.loopback.waiting import wait_until
from roster.sharding.table import Phase
from tests.agent_mutation import mutate_agent
from tests.hsds_client import (
    LIGHT_LOAD,
    NO_ERRORS,
    HsdsClient,
    get_load_errors,
    read_agent_log,
    wait_for_members,
    wait_for_requests,
)

LEASE = 4
TIMEOUTS = {"lease": LEASE, "eviction_timeout": 3, "peer_timeout": 3}


async def test_pod_serves_its_clients_while_its_daemon_is_down_for_longer_than_a_lease(start_cluster):
    async with start_cluster(2, timeouts=TIMEOUTS) as cluster:
        healthy_pod, pod = cluster.pods
        async with generate_load(lambda: [pod.url], cluster.credentials, LIGHT_LOAD) as result:
            await pod.kill_daemon()
            await wait_for_members(cluster, healthy_pod)
            await wait_for_requests(result)
            async with HsdsClient(cluster, pod) as client:
                dn_info = (await client.get(pod.address.build_url("dn") + "/info")).json()
            assert dn_info["node"]["state"] == "WAITING"
            await pod.start_daemon()
            await cluster.wait_for_convergence()
        assert dict(cluster.api.events)["MemberEvicted"].endswith("its daemon does not answer")
    assert get_load_errors(result) == NO_ERRORS


async def test_without_the_table_of_the_members_its_clients_wait(start_cluster, monkeypatch):
    mutate_agent(monkeypatch, "frontend.py", "await self._fetch_table_from_members()", "pass")
    async with start_cluster(2, timeouts=TIMEOUTS) as cluster, HsdsClient(cluster, cluster.pods[1]) as client:
        healthy_pod, pod = cluster.pods
        await client.create_domain()
        group_id = await client.create_group_on(cluster, pod)
        await pod.kill_daemon()
        await wait_for_members(cluster, healthy_pod)
        with pytest.raises(httpx.ReadTimeout):
            await client.write_attribute(group_id, "a", 1, timeout=5)


async def test_api_outage_fails_no_request(start_cluster):
    async with start_cluster(3, timeouts=TIMEOUTS) as cluster:
        isolated_pod, staying_pod, leaving_pod = cluster.pods
        table, urls = cluster.api.table, [isolated_pod.url, staying_pod.url]
        async with generate_load(lambda: urls, cluster.credentials, LIGHT_LOAD) as result:
            cluster.api.disconnect_pods(*(pod.name for pod in cluster.pods))
            await trio.sleep(1.5 * LEASE)
            await wait_for_requests(result, 20)
            assert (len(cluster.get_urls()), cluster.api.table) == (3, table)

            # The API returns for all pods but one, whose sn must follow a handoff that its daemon cannot see.
            cluster.api.disconnect_pods(isolated_pod.name)
            await cluster.delete_pod(leaving_pod)
            await wait_for_members(cluster, staying_pod)
            await wait_for_requests(result)
            cluster.api.disconnect_pods()
            await cluster.wait_for_convergence()
    assert get_load_errors(result) == NO_ERRORS


@pytest.mark.parametrize("phase", [Phase.HOLD, Phase.OPEN])
async def test_api_outage_that_leaves_members_in_different_phases_fails_no_request(
    start_cluster, monkeypatch, phase
):
    async with start_cluster(3, timeouts=TIMEOUTS) as cluster, trio.open_nursery() as nursery:
        api, (*staying_pods, leaving_pod) = cluster.api, cluster.pods
        store_table, urls = api.store_table, [pod.url for pod in staying_pods]

        def store_table_and_stop(table):
            """Only its writer learns of `phase`."""
            store_table(table)
            if table.phase is phase:
                monkeypatch.setattr(api, "store_table", store_table)
                api.disconnect_pods(*api.pods)

        async with generate_load(lambda: urls, cluster.credentials, LIGHT_LOAD) as result:
            monkeypatch.setattr(api, "store_table", store_table_and_stop)
            nursery.start_soon(cluster.delete_pod, leaving_pod)
            await wait_until(lambda: api.disconnected_pod_names)
            await trio.sleep(2 * LEASE)
            await wait_for_requests(result, 20)
            assert api.table.phase is phase
            api.disconnect_pods()
            await wait_for_members(cluster, *staying_pods)
    assert get_load_errors(result) == NO_ERRORS


async def test_sigterm_to_one_container_fails_no_request(start_cluster):
    async with start_cluster(2) as cluster:
        other_pod, pod = cluster.pods
        table, urls = cluster.api.table, cluster.get_urls()
        sn_process, dn_process = (pod.nodes[role].process for role in Role)
        async with generate_load(
            lambda: urls or cluster.get_urls(), cluster.credentials, LIGHT_LOAD
        ) as result:
            await pod.stop_daemon()
            await wait_for_requests(result, 10)
            await pod.start_daemon()
            await cluster.wait_for_convergence()
            assert (sn_process.returncode, dn_process.returncode, cluster.api.table) == (None, None, table)

            await pod.stop_node(Role.DN)
            await wait_for_members(cluster, other_pod)
            await pod.start_node(Role.DN)
            await cluster.wait_for_convergence()

            table = cluster.api.table
            urls.clear()  # a Service stops routing to a pod whose sn is stopping
            await pod.stop_node(Role.SN)
            await pod.start_node(Role.SN)
            await cluster.wait_for_convergence()
            assert (sn_process.returncode, dn_process.returncode, cluster.api.table) == (0, 0, table)
    assert get_load_errors(result) == NO_ERRORS


async def test_request_waits_for_the_first_table_of_a_restarted_sn(start_cluster):
    async with (
        start_cluster(1) as cluster,
        HsdsClient(cluster, cluster.pods[0]) as client,
        trio.open_nursery() as nursery,
    ):
        (pod,) = cluster.pods
        await pod.kill_daemon()
        await pod.kill_node(Role.SN)
        await pod.start_node(Role.SN)
        await wait_until(lambda: client.get("/info"), poll_interval=0.2, retry_on=httpx.ConnectError)
        nursery.start_soon(client.create_domain)
        await trio.sleep(1)
        await pod.start_daemon()


async def test_last_pod_leaves_cleanly_and_its_successor_has_its_writes(start_cluster):
    async with start_cluster(1, {"hold_timeout": 3, "linger": 5}) as cluster:
        (pod,) = cluster.pods
        sn_process, dn_process = (pod.nodes[role].process for role in Role)
        async with HsdsClient(cluster, pod) as client, trio.open_nursery() as nursery:
            root_id = await client.create_domain()
            (await client.write_attribute(root_id, "a", 1)).raise_for_status()
            nursery.start_soon(cluster.delete_pod, pod)
            await wait_for_members(cluster)
            assert (await client.write_attribute(root_id, "a", 2)).status_code == 503
        assert (sn_process.returncode, dn_process.returncode) == (0, 0)
        (line,) = read_agent_log(pod, Role.SN)
        assert (line["cause"], line["path"]) == ("hold_expired", f"/groups/{root_id}/attributes/a")
        await cluster.scale(1)
        async with HsdsClient(cluster) as client:
            assert await client.read_attribute(root_id, "a") == 1
