"""A long transfer spans handoffs and outlasts its pod's dn, and no handoff waits for it."""

from array import array
from contextlib import AsyncExitStack

import pytest
import trio

from roster.adapters.hsds.nodes import Role
from roster.loopback.load import generate_load
from tests.agent_mutation import mutate_agent
from tests.hsds_client import (
    BINARY,
    LIGHT_LOAD,
    NO_ERRORS,
    HsdsClient,
    RawConnection,
    get_load_errors,
    wait_for_members,
    wait_for_metric,
    wait_for_refusals,
    wait_for_requests,
)

CHUNK_LENGTH, STEP_BYTES = 2**16, 2**20
CONTENT = array("i", range(2**22)).tobytes()
"""16 MiB, which is more than the kernel buffers."""
PAGINATION = {"max_request_size": 2**20, "min_chunk_size": 1}


async def store_content(client, content=CONTENT):
    dataset_id = await client.create_dataset(len(content) // 4, CHUNK_LENGTH)
    response = await client.put(
        f"/datasets/{dataset_id}/value", content=content, headers={"Content-Type": BINARY}
    )
    response.raise_for_status()
    return dataset_id


class Transfers:
    """A download and an upload on one pod, which advance only when the test says so."""

    async def start(self, stack, cluster, pod, client, source_id):
        self._client, self._offset = client, 0
        self._target_id = await client.create_dataset(len(CONTENT) // 4, CHUNK_LENGTH)
        self._download = await stack.enter_async_context(await RawConnection.open(cluster, pod))
        self._upload = await stack.enter_async_context(await RawConnection.open(cluster, pod))
        await self._download.send_head("GET", f"/datasets/{source_id}/value", f"Accept: {BINARY}")
        headers = f"Content-Type: {BINARY}", f"Content-Length: {len(CONTENT)}"
        await self._upload.send_head("PUT", f"/datasets/{self._target_id}/value", *headers)
        assert await self._download.receive_status() == 200
        await self.advance()
        return self

    async def advance(self):
        part = CONTENT[self._offset : self._offset + STEP_BYTES]
        await self._upload.stream.send_all(part)
        is_equal = await self._download.receive_bytes(len(part)) == part
        assert is_equal, f"the download differs from offset {self._offset} on"
        self._offset += len(part)

    async def finish(self):
        while self._offset < len(CONTENT):
            await self.advance()
        assert await self._upload.receive_status() == 200
        is_equal = (await self._client.read_values(self._target_id)).tobytes() == CONTENT
        assert is_equal, "the upload was not stored"


async def test_transfers_span_a_rolling_restart_and_delay_nobody(start_cluster):
    # A handoff that waited for a transfer would outlast every wait of the test.
    timeouts = {"drain_timeout": 600, "flush_timeout": 600, "commit_timeout": 600}
    async with (
        start_cluster(2, timeouts=timeouts, **PAGINATION) as cluster,
        HsdsClient(cluster) as client,
        generate_load(cluster.get_urls, cluster.credentials, LIGHT_LOAD) as result,
        AsyncExitStack() as stack,
    ):
        await client.create_domain()
        source_id, old_pods = await store_content(client), list(cluster.pods)
        transfers = {pod: await Transfers().start(stack, cluster, pod, client, source_id) for pod in old_pods}
        for pod in old_pods:
            sn_process, dn_process = (pod.nodes[role].process for role in Role)
            await cluster.scale(3)
            for transfer in transfers.values():
                await transfer.advance()
            async with trio.open_nursery() as nursery:
                await wait_for_members(cluster, *cluster.pods)
                remaining_pods = [other for other in cluster.pods if other is not pod]
                nursery.start_soon(cluster.delete_pod, pod, 100)
                await wait_for_members(cluster, *remaining_pods)
                await dn_process.wait()
                await wait_for_requests(result)
                await wait_for_metric(pod, "roster_gate_in_flight", 2)
                await transfers.pop(pod).finish()
            assert (sn_process.returncode, dn_process.returncode) == (0, 0)
    assert get_load_errors(result) == NO_ERRORS
    assert "HandoffAbandoned" not in dict(cluster.api.events)


@pytest.mark.parametrize("is_protected", [True, False], ids=["protected", "control"])
async def test_sn_exits_only_when_the_client_has_its_response(start_cluster, monkeypatch, is_protected):
    """On loopback the kernel would deliver the rest. In a cluster, the pod's network ends with the pod."""
    if not is_protected:
        mutate_agent(monkeypatch, "frontend.py", "self._clients.is_draining = True", "pass")
    content = CONTENT[: 2**19]
    async with start_cluster(1, **PAGINATION) as cluster, HsdsClient(cluster) as client:
        (pod,) = cluster.pods
        await client.create_domain()
        dataset_id, sn_process = await store_content(client, content), pod.nodes[Role.SN].process
        async with await RawConnection.open(cluster, pod) as download, trio.open_nursery() as nursery:
            await download.send_head("GET", f"/datasets/{dataset_id}/value", f"Accept: {BINARY}")
            assert await download.receive_status() == 200
            nursery.start_soon(pod.stop_node, Role.SN)
            with trio.move_on_after(4 if is_protected else 30):
                await sn_process.wait()
            assert sn_process.returncode == (None if is_protected else 0)
            assert await download.receive_until_closed() == content
        assert sn_process.returncode == 0


@pytest.mark.parametrize("is_protected", [True, False], ids=["protected", "control"])
async def test_download_that_fails_does_not_end_as_if_complete(start_cluster, monkeypatch, is_protected):
    """The response to a query has no Content-Length, so only the last chunk marks its end."""
    if not is_protected:
        mutate_agent(
            monkeypatch, "connections.py", "if self._is_streaming and self._scope and", "if False and"
        )
    async with start_cluster(1, {"hold_timeout": 3}, **PAGINATION) as cluster, HsdsClient(cluster) as client:
        (pod,) = cluster.pods
        await client.create_domain()
        path = f"/datasets/{await store_content(client)}/value"
        async with await RawConnection.open(cluster, pod) as download:
            await download.send_head("GET", f"{path}?query=_+%3E%3D+0", f"Accept: {BINARY}")
            assert await download.receive_status() == 200
            await pod.kill_node(Role.DN)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(download.receive_until_closed)
                assert await wait_for_refusals(pod, "hold_expired", 1) == [("GET", path)]
                await pod.kill_node(Role.SN)
            body = await download.receive_until_closed()
    assert len(body) < len(CONTENT)
    assert body.endswith(b"\r\n0\r\n\r\n") != is_protected
