"""An acknowledged write is in storage, and queued maintenance survives a leave."""

import pytest
import trio

from roster.adapters.hsds.nodes import Role
from roster.loopback.local_cluster import BUCKET_NAME
from roster.loopback.waiting import wait_until
from roster.synchronization import map_concurrently
from tests.agent_mutation import mutate_agent
from tests.hsds_client import HsdsClient

WRITER_COUNT = 40


async def test_every_kind_of_acknowledged_write_survives_a_killed_dn(start_cluster):
    async with start_cluster(1, s3_age_time=60) as cluster, HsdsClient(cluster, cluster.pods[0]) as client:
        root_id, dataset_id = await client.create_domain(), await client.create_dataset(4)
        attributes, value_path = f"/groups/{root_id}/attributes", f"/datasets/{dataset_id}/value"
        for name in ("kept", "deleted", "deleted_with_missing"):
            (await client.write_attribute(root_id, name, 1)).raise_for_status()
        fields = [{"name": "key", "type": "H5T_STD_I32LE"}, {"name": "value", "type": "H5T_STD_I32LE"}]
        table = {"type": {"class": "H5T_COMPOUND", "fields": fields}, "shape": [2], "maxdims": [0]}
        table_path = f"/datasets/{(await client.post('/datasets', json=table)).json()['id']}"
        for response in [
            await client.write_values(dataset_id, 1, 4),
            await client.put(value_path, json={"points": [2], "value": [5]}),
            await client.put(f"{table_path}/value", json={"value": [[1, 10], [2, 20]]}),
            await client.put(f"{table_path}/value", params={"query": "key == 2"}, json={"value": 21}),
            await client.put(f"{table_path}/shape", json={"shape": [3]}),
            await client.put(f"/groups/{root_id}/links/data", json={"id": dataset_id}),
            await client.delete(f"{attributes}/deleted"),
            await client.delete(attributes, params={"attr_names": "deleted_with_missing/missing"}),
        ]:
            response.raise_for_status()

        await cluster.pods[0].kill_node(Role.DN)
        await cluster.pods[0].start_node(Role.DN)
        assert list(await client.read_values(dataset_id)) == [1, 1, 5, 1]
        assert (await client.get(f"{table_path}/value")).json()["value"] == [[1, 10], [2, 21], [0, 0]]
        assert [attribute["name"] for attribute in (await client.get(attributes)).json()["attributes"]] == [
            "kept"
        ]
        assert (await client.get(f"/groups/{root_id}/links/data")).json()["link"]["id"] == dataset_id
        await wait_until(lambda: "DataNodeRestarted" in dict(cluster.api.events))


async def test_without_the_commit_a_killed_dn_loses_them(start_cluster, monkeypatch):
    mutate_agent(
        monkeypatch, "executor.py", "cache.join_commit(state, lambda: _is_connected(request))", "pass"
    )
    with pytest.RaisesGroup(AssertionError, flatten_subgroups=True):
        await test_every_kind_of_acknowledged_write_survives_a_killed_dn(start_cluster)


async def test_concurrent_writes_to_one_chunk_share_storage_writes(start_cluster):
    async with start_cluster(1, posix_delay=0.2) as cluster, HsdsClient(cluster, cluster.pods[0]) as client:
        await client.create_domain()
        dataset_id = await client.create_dataset(WRITER_COUNT)
        responses = await map_concurrently(
            lambda index: client.write_values(dataset_id, index + 1, index + 1, start=index),
            range(WRITER_COUNT),
        )
        assert {response.status_code for response in responses.values()} == {200}
        metrics = (await client.get(cluster.pods[0].address.build_url(Role.DN) + "/metrics")).text
        (chunk_path,) = cluster.storage_directory.rglob("0")
        assert chunk_path.read_bytes() == b"".join(
            (index + 1).to_bytes(4, "little") for index in range(WRITER_COUNT)
        )
        written_bytes = next(
            line for line in metrics.splitlines() if line.startswith("hsds_storage_bytes_written")
        )
        assert float(written_bytes.split()[-1]) < chunk_path.stat().st_size * WRITER_COUNT / 2


async def test_leave_passes_on_garbage_collection_and_scans(start_cluster):
    async with start_cluster(2, scan_wait_time=3, posix_delay=0.02) as cluster:
        clients = [HsdsClient(cluster, cluster.pods[0], f"/domain-{index}.h5") for index in range(12)]

        async def fill_domain(client):
            root_id = await client.create_domain()
            (await client.write_values(await client.create_dataset(4), 1, 4)).raise_for_status()
            return root_id

        root_ids = await map_concurrently(fill_domain, clients)
        async with trio.open_nursery() as nursery:
            for client in clients[:6]:
                nursery.start_soon(client.delete, "/")
        await cluster.scale(1)

        def list_files(client):
            directory = cluster.storage_directory / BUCKET_NAME / "db" / root_ids[client][2:19]
            return [path.name for path in directory.rglob("*") if path.is_file()]

        async def count_chunks(client):
            return (await client.get("/", params={"verbose": 1})).json().get("num_chunks")

        async def is_every_domain_scanned():
            return set((await map_concurrently(count_chunks, clients[6:])).values()) == {1}

        await wait_until(is_every_domain_scanned, poll_interval=0.5)
        assert [list_files(client) for client in clients[:6]] == [[]] * 6
        assert all(map(list_files, clients[6:]))
        listing = (await clients[0].get("/domains", params={"domain": "/"})).json()["domains"]
        assert sorted(domain["name"] for domain in listing) == sorted(
            f"/domain-{index}.h5" for index in range(6, 12)
        )
        for client in clients:
            await client.aclose()
