"""Requests beyond the sn's max_task_count wait in a bounded queue."""

from collections import Counter

import pytest
import trio

from roster.adapters.hsds.nodes import Role
from roster.loopback.waiting import wait_until
from tests.agent_mutation import mutate_agent
from tests.hsds_client import (
    BINARY,
    HsdsClient,
    RawConnection,
    get_metric,
    wait_for_metric,
    wait_for_refusals,
)

MAX_TASK_COUNT, QUEUE_LIMIT = 100, 50
"""HSDS's default, and a reduced MAX_QUEUED_REQUESTS."""


@pytest.mark.parametrize("is_protected", [True, False], ids=["protected", "control"])
async def test_backlog_after_a_pause_is_queued_reported_and_served(start_cluster, monkeypatch, is_protected):
    async def read_dataset():
        statuses[(await client.get(path)).status_code] += 1

    mutate_agent(monkeypatch, "request_queue.py", "REQUESTS = 2048", f"REQUESTS = {QUEUE_LIMIT}")
    if not is_protected:
        mutate_agent(monkeypatch, "frontend.py", 'app["max_task_count"] = 0', "pass")
        mutate_agent(monkeypatch, "overhead.py", "lambda: 0", "count_tasks")
    statuses, request_count = Counter(), MAX_TASK_COUNT + QUEUE_LIMIT
    async with (
        start_cluster(1, {"hold_timeout": 100}, min_chunk_size=1) as cluster,
        HsdsClient(cluster, cluster.pods[0]) as client,
    ):
        (pod,) = cluster.pods
        await client.create_domain()
        path = f"/datasets/{await client.create_dataset(4, 1)}/value"
        await pod.kill_node(Role.DN)
        async with trio.open_nursery() as nursery:
            for _ in range(request_count):
                nursery.start_soon(read_dataset)
            await wait_for_metric(pod, "roster_gate_requests_total", 2 + request_count)
            if is_protected:
                await wait_for_metric(pod, "roster_gate_queued", QUEUE_LIMIT)
                await wait_for_metric(pod, "roster_gate_held", MAX_TASK_COUNT)
                assert get_metric(pod, "roster_gate_in_flight") == MAX_TASK_COUNT
                await wait_until(lambda: any("max_task_count" in text for text in pod.status.warnings))
                response = await client.get("/groups")
                assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
                assert await wait_for_refusals(pod, "queue_full", 1) == [("GET", "/groups")]
                assert (await client.get("/info")).is_success
            await pod.start_node(Role.DN)
        assert statuses == {200: request_count} if is_protected else statuses[503] > 0
        await wait_until(lambda: not pod.status.warnings)
        assert get_metric(pod, "roster_gate_hold_seconds_count") > 0 or not is_protected


async def test_queued_request_ends_without_effect_when_its_client_goes_or_its_hold_expires(start_cluster):
    async with (
        start_cluster(1, {"hold_timeout": 8}, max_task_count=1) as cluster,
        HsdsClient(cluster, cluster.pods[0]) as client,
    ):
        (pod,) = cluster.pods
        await client.create_domain()
        dataset_id = await client.create_dataset(2**18)
        path = f"/datasets/{dataset_id}/value"
        async with await RawConnection.open(cluster, pod) as slot_holder:
            await slot_holder.send_head("POST", "/groups", "Content-Length: 2")
            await wait_for_metric(pod, "roster_gate_in_flight", 1)
            # aiohttp stops reading during the larger bodies, and so does not see the close.
            uploads = {
                byte_count: await RawConnection.open(cluster, pod) for byte_count in (4, 140_000, 530_000)
            }
            for byte_count, upload in uploads.items():
                headers = f"Content-Type: {BINARY}", f"Content-Length: {byte_count}"
                await upload.send_head("PUT", f"{path}?select=[0:{byte_count // 4}]", *headers)
                await upload.stream.send_all(b"\1" * byte_count)
            await wait_for_metric(pod, "roster_gate_queued", len(uploads))
            for upload in uploads.values():
                await upload.aclose()
            await wait_for_metric(pod, "roster_gate_queued", 0)

            assert (await client.write_values(dataset_id, 1, 1)).status_code == 503
            assert await wait_for_refusals(pod, "hold_expired", 1) == [("PUT", path)]
            await slot_holder.stream.send_all(b"{}")
            assert await slot_holder.receive_status() == 201
        assert not any(await client.read_values(dataset_id))
