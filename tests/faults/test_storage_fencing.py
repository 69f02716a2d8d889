"""Storage itself refuses the write of a former owner, however late it arrives."""

from functools import partial

import pytest
import trio

from benchmarks.lab.fault_proxy import FaultProxy
from roster.adapters.hsds.nodes import Role
from roster.loopback.waiting import wait_until
from tests.agent_mutation import mutate_agent
from tests.hsds_client import HsdsClient, get_owner

pytestmark = pytest.mark.timeout(300)

TIMEOUTS = {"eviction_timeout": 2}
LATER_VALUES = [3, 1, 0]
"""A new value, then the content and the fill value that the chunks had when the late writes were sent."""


async def create_dataset_on(client, cluster, pod):
    """Create datasets of one chunk until the dn of `pod` owns that chunk, and return the dataset's id."""
    for _ in range(100):
        dataset_id = await client.create_dataset(4)
        if get_owner(cluster, f"c{dataset_id[1:]}_0") is pod:
            return dataset_id
    raise AssertionError(f"{pod.name} owns none of 100 chunks")


class LateWrites:
    """An attribute, a stored chunk and a chunk that is not yet stored, all owned by the second pod."""

    async def create(self, client, cluster):
        await client.create_domain()
        self._group_id = await client.create_group_on(cluster, cluster.pods[1])
        self._dataset_ids = [await create_dataset_on(client, cluster, cluster.pods[1]) for _ in range(2)]
        (await client.write_attribute(self._group_id, "value", 1)).raise_for_status()
        (await client.write_values(self._dataset_ids[0], 1, 4)).raise_for_status()

    async def write(self, client, values):
        async def send(write, *arguments):
            (await write(*arguments)).raise_for_status()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(send, client.write_attribute, self._group_id, "value", values[0])
            for dataset_id, value in zip(self._dataset_ids, values[1:], strict=True):
                nursery.start_soon(send, client.write_values, dataset_id, value, 4)

    async def read(self, client):
        chunk_values = [(await client.read_values(dataset_id))[0] for dataset_id in self._dataset_ids]
        return [await client.read_attribute(self._group_id, "value"), *chunk_values]


async def overwrite_behind_frozen_dn(cluster, client, objects, wait_for_late_writes, *, is_abandoned=False):
    """Freeze the second dn while it writes 2, and write LATER_VALUES once it has been evicted.

    The sn repeats the frozen calls at the first dn, unless their client has abandoned them.
    """
    async with trio.open_nursery() as nursery:
        nursery.start_soon(objects.write, client, [2, 2, 2])
        await wait_for_late_writes()
        cluster.pods[1].nodes[Role.DN].freeze()
        if is_abandoned:
            nursery.cancel_scope.cancel()
    await objects.write(client, LATER_VALUES)
    assert len(cluster.api.table.slots) == 1


async def run_late_writes(object_store, start_cluster, *, is_abandoned=False, is_enforced=True):
    """Return the values in storage after the late writes have arrived, and the frozen pod's warnings."""
    with FaultProxy(object_store) as proxy:
        async with start_cluster(1, timeouts=TIMEOUTS, **object_store.get_hsds_settings()) as cluster:
            proxy.strip_conditions = not is_enforced
            pod = await cluster.add_pod(**object_store.get_hsds_settings(proxy.endpoint))
            await cluster.wait_for_convergence()
            async with HsdsClient(cluster, cluster.pods[0]) as client:
                await (objects := LateWrites()).create(client, cluster)
                with proxy.hold_requests(
                    lambda request: request.is_write and request.path.endswith(("/0", ".group.json"))
                ) as held:
                    wait_for_late_writes = partial(wait_until, lambda: len(held) == 3)
                    await overwrite_behind_frozen_dn(
                        cluster, client, objects, wait_for_late_writes, is_abandoned=is_abandoned
                    )
                await wait_until(lambda: all(request.status for request in held))
                pod.nodes[Role.DN].resume()
                await cluster.scale(3)  # the handoffs drop every cache
                return await objects.read(client), pod.status.warnings


@pytest.mark.parametrize(
    ("object_store", "is_abandoned"),
    [("s3", False), ("s3", True), ("azure", True)],
    indirect=["object_store"],
)
async def test_object_store_refuses_late_writes(object_store, start_cluster, is_abandoned):
    assert await run_late_writes(object_store, start_cluster, is_abandoned=is_abandoned) == (LATER_VALUES, ())


@pytest.mark.parametrize("object_store", ["s3"], indirect=True)
async def test_without_new_versions_late_writes_overwrite_unchanged_content(
    object_store, start_cluster, monkeypatch
):
    mutate_agent(monkeypatch, "storage/late_writes.py", "WINDOW_DURATION = 900.0", "WINDOW_DURATION = 0.0")
    assert await run_late_writes(object_store, start_cluster, is_abandoned=True) == ([3, 2, 2], ())


@pytest.mark.parametrize("object_store", ["s3"], indirect=True)
async def test_store_that_ignores_conditions_is_reported_and_takes_late_writes(object_store, start_cluster):
    values, warnings = await run_late_writes(object_store, start_cluster, is_enforced=False)
    assert values == [2, 2, 2]
    assert "does not enforce conditional writes" in warnings[0]


@pytest.mark.parametrize(("is_fenced", "expected_values"), [(True, LATER_VALUES), (False, [2, 2, 2])])
async def test_posix_storage_refuses_late_writes(start_cluster, monkeypatch, is_fenced, expected_values):
    # Freeze the dn at the last moment: inside the thread, after every check of its own and before the rename.
    is_late_write = """data[:1] == bytes([2]) or b'"value": 2' in data"""
    pause = f"        if {is_late_write}:\n            __import__('time').sleep(3)\n"
    loop = "        for attempt in range(1, MAX_ATTEMPTS + 1):\n"
    if not is_fenced:
        mutate_agent(
            monkeypatch, "storage/posix.py", "            _remove_directory(directory)", "            pass"
        )
    async with start_cluster(1, timeouts=TIMEOUTS) as cluster:
        mutate_agent(monkeypatch, "storage/posix.py", loop, pause + loop)
        pod = await cluster.add_pod()
        await cluster.wait_for_convergence()
        async with HsdsClient(cluster, cluster.pods[0]) as client:
            await (objects := LateWrites()).create(client, cluster)

            def list_staged_files():
                return list(cluster.storage_directory.glob(f"*/db/.roster/staging_*_{pod.pod.uid}_*/*"))

            async def wait_for_late_writes():
                await wait_until(lambda: sum(path.stat().st_size > 0 for path in list_staged_files()) == 3)

            await overwrite_behind_frozen_dn(cluster, client, objects, wait_for_late_writes)
            pod.nodes[Role.DN].resume()
            await wait_until(lambda: not list_staged_files())
            await cluster.scale(3)
            assert await objects.read(client) == expected_values
