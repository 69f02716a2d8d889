"""Slow storage and large backlogs lose nothing, in either write mode."""

import pytest
import trio

from roster.adapters.hsds.nodes import Role
from roster.adapters.hsds.settings import WriteMode
from roster.loopback.waiting import wait_until
from roster.sharding.table import Phase
from tests.hsds_client import HsdsClient

pytestmark = pytest.mark.timeout(300)

SMALL_CHUNKS = {"min_chunk_size": 1024}
CHUNK_COUNT, SMALL_CHUNK_LENGTH = 900, 256
LENGTH = CHUNK_COUNT * SMALL_CHUNK_LENGTH


def get_backlog(pod):
    return pod.daemon.context.metrics.registry.get_sample_value("roster_write_back_objects")


@pytest.mark.parametrize("write_mode", WriteMode)
async def test_leave_and_daemon_crash_during_a_large_write_lose_nothing(start_cluster, write_mode):
    hsds_settings = {"posix_delay": 0.2, "s3_age_time": 60, **SMALL_CHUNKS}
    async with (
        start_cluster(2, settings={"write_mode": write_mode}, **hsds_settings) as cluster,
        HsdsClient(cluster, cluster.pods[0], timeout=120) as client,
    ):
        await client.create_domain()
        dataset_id = await client.create_dataset(LENGTH, SMALL_CHUNK_LENGTH)
        (await client.write_values(dataset_id, 1, LENGTH)).raise_for_status()
        assert max(map(get_backlog, cluster.pods)) <= 256

        async def crash_daemon_in_handoff():
            await cluster.api.changed.wait_until(lambda: cluster.api.table.phase is not Phase.OPEN)
            await cluster.pods[0].kill_daemon()
            await trio.sleep(0.5)
            await cluster.pods[0].start_daemon()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(crash_daemon_in_handoff)
            nursery.start_soon(cluster.delete_pod, cluster.pods[1])
            (await client.write_values(dataset_id, 2, LENGTH // 2)).raise_for_status()
        await cluster.wait_for_convergence()
        assert {"MemberEvicted", "WritesLost"}.isdisjoint(dict(cluster.api.events))

        (await client.put("/?flush=1", json={})).raise_for_status()
        await cluster.pods[0].kill_node(Role.DN)
        await cluster.pods[0].start_node(Role.DN, posix_delay=0.0)
        values = await client.read_values(dataset_id)
        assert (set(values[: LENGTH // 2]), set(values[LENGTH // 2 :])) == ({2}, {1})


async def test_write_back_reports_what_a_killed_dn_loses(start_cluster):
    async with (
        start_cluster(1, settings={"write_mode": WriteMode.WRITE_BACK}, s3_age_time=60) as cluster,
        HsdsClient(cluster, cluster.pods[0]) as client,
    ):
        (pod,) = cluster.pods
        root_id = await client.create_domain()
        (await client.write_attribute(root_id, "value", 1)).raise_for_status()
        (await client.put("/?flush=1", json={})).raise_for_status()
        await wait_until(lambda: get_backlog(pod) == 0)
        (await client.write_attribute(root_id, "value", 2)).raise_for_status()
        await wait_until(lambda: get_backlog(pod) == 1)
        await pod.kill_node(Role.DN)
        await pod.start_node(Role.DN)
        assert await client.read_attribute(root_id, "value") == 1
        assert "1 objects" in dict(cluster.api.events)["WritesLost"]


@pytest.mark.parametrize("object_store", ["s3"], indirect=True)
async def test_write_back_fails_writes_once_storage_does_and_keeps_what_it_acknowledged(
    fault_proxy, object_store, start_cluster
):
    settings = {"write_mode": WriteMode.WRITE_BACK}
    async with (
        start_cluster(
            1, settings=settings, **object_store.get_hsds_settings(fault_proxy.endpoint)
        ) as cluster,
        HsdsClient(cluster, cluster.pods[0]) as client,
    ):
        (pod,) = cluster.pods
        root_id = await client.create_domain()
        dataset_id = await client.create_dataset(4)
        fault_proxy.write_error_status = 403
        (await client.write_attribute(root_id, "value", 1)).raise_for_status()
        await wait_until(lambda: pod.status.cluster_state == "WAITING")
        assert (await client.write_attribute(root_id, "value", 2)).status_code == 500
        assert (await client.write_values(dataset_id, 2, 4)).status_code == 500
        assert (await client.put("/?flush=1", json={})).status_code == 500
        assert await client.read_attribute(root_id, "value") == 1

        fault_proxy.write_error_status = None
        await wait_until(lambda: get_backlog(pod) == 0)
        await pod.kill_node(Role.DN)
        await pod.start_node(Role.DN)
        assert await client.read_attribute(root_id, "value") == 1
        assert set(await client.read_values(dataset_id)) == {0}
        assert "WritesLost" not in dict(cluster.api.events)


@pytest.mark.parametrize("object_store", ["s3"], indirect=True)
async def test_write_back_stores_its_backlog_over_a_late_write(object_store, start_cluster):
    settings = {"write_mode": WriteMode.WRITE_BACK}
    async with (
        start_cluster(1, settings=settings, **object_store.get_hsds_settings()) as cluster,
        HsdsClient(cluster) as client,
    ):
        await client.create_domain()
        dataset_id = await client.create_dataset(4)
        (await client.write_values(dataset_id, 1, 4)).raise_for_status()
        (await client.put("/?flush=1", json={})).raise_for_status()
        (chunk_key,) = [key for key in object_store.list_keys("db/") if key.endswith("/0")]
        object_store.send_request("PUT", chunk_key, bytes(16)).raise_for_status()

        (await client.write_values(dataset_id, 2, 4)).raise_for_status()
        (await client.put("/?flush=1", json={})).raise_for_status()
        assert object_store.send_request("GET", chunk_key).content == (2).to_bytes(4, "little") * 4
        assert "WritesLost" not in dict(cluster.api.events)


@pytest.mark.parametrize("object_store", ["s3"], indirect=True)
async def test_read_of_many_uncached_chunks_changes_no_table(object_store, start_cluster):
    length = 256 * SMALL_CHUNK_LENGTH
    async with (
        start_cluster(1, **object_store.get_hsds_settings(), **SMALL_CHUNKS) as cluster,
        HsdsClient(cluster) as client,
    ):
        await client.create_domain()
        dataset_id = await client.create_dataset(length, SMALL_CHUNK_LENGTH)
        (await client.write_values(dataset_id, 7, length)).raise_for_status()
        await cluster.scale(2)
        version = cluster.api.resource_version
        assert set(await client.read_values(dataset_id)) == {7}
        assert cluster.api.resource_version == version
