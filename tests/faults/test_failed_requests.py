"""A request that has failed, or whose client has gone, has no later effect. None is applied twice."""

from collections import Counter
from itertools import count

import httpx
import psutil
import pytest
import trio

from roster.adapters.hsds.nodes import Role
from roster.loopback.load import generate_load
from roster.loopback.waiting import wait_until
from roster.synchronization import map_concurrently
from tests.agent_mutation import mutate_agent
from tests.hsds_client import (
    INTEGER_TYPE,
    LIGHT_LOAD,
    NO_ERRORS,
    HsdsClient,
    get_load_errors,
    wait_for_metric,
    wait_for_refusals,
    wait_for_requests,
)

CHUNK_COUNT = 50
KEY_COUNT = 12
OLD, FAILED, NEW = 1, 2, 3


def remove_protection(monkeypatch, protection):
    if protection == "sn closes the scope":
        mutate_agent(monkeypatch, "connections.py", "            self._scope.close()\n", "            pass\n")
        mutate_agent(monkeypatch, "router.py", "while scope.check_open():", "while not scope.is_closed:")
    elif protection == "dn checks the caller":
        signature = "def _is_connected(request: web.Request) -> bool:\n"
        mutate_agent(monkeypatch, "executor.py", signature, f"{signature}    return True\n")


@pytest.mark.parametrize("removed", [None, "sn closes the scope"])
async def test_slow_write_that_is_cut_during_a_leave_does_not_revert_its_rewrite(
    start_cluster, monkeypatch, removed
):
    remove_protection(monkeypatch, removed)
    slow_writes = {"posix_delay": 0.2, "max_tasks_per_node_per_request": 1, "min_chunk_size": 1}
    async with start_cluster(2, **slow_writes) as cluster, HsdsClient(cluster, cluster.pods[0]) as client:
        staying_pod, leaving_pod = cluster.pods
        await client.create_domain()
        dataset_id = await client.create_dataset(4 * CHUNK_COUNT, 1)
        async with trio.open_nursery() as nursery, HsdsClient(cluster, leaving_pod) as cut_client:
            # The end of the grace period cuts one write, and its client's timeout the other.
            nursery.start_soon(client.write_values, dataset_id, FAILED, CHUNK_COUNT + 20)
            nursery.start_soon(
                expect_disconnect, cut_client.write_values, dataset_id, FAILED, 4 * CHUNK_COUNT
            )
            for pod in cluster.pods:
                await wait_for_metric(pod, "roster_gate_in_flight", 1)
            await cluster.delete_pod(leaving_pod, grace_period=2)
            nursery.cancel_scope.cancel()
        indexes = range(20, CHUNK_COUNT + 20)
        responses = await map_concurrently(lambda i: client.write_values(dataset_id, NEW, i + 1, i), indexes)
        assert {response.status_code for response in responses.values()} == {200}
        await trio.sleep(1.5)  # the metric is up to a second old
        await wait_for_metric(staying_pod, "roster_gate_in_flight", 0)
        values = set((await client.read_values(dataset_id))[indexes.start : indexes.stop])
    assert FAILED in values if removed else values == {NEW}


async def expect_disconnect(send_request, *arguments):
    with pytest.raises(httpx.TransportError):
        await send_request(*arguments)


@pytest.mark.parametrize(
    ("failure", "removed"),
    [
        ("error", None),
        ("timeout", None),
        ("timeout", "sn closes the scope"),
        ("error", "dn checks the caller"),
    ],
)
async def test_write_that_fails_on_a_frozen_dn_is_never_applied(start_cluster, monkeypatch, failure, removed):
    async def write_key(client, index, value):
        try:
            if index % 2:
                return (await client.write_attribute(root_id, f"a{index}", value)).status_code
            return (await client.write_values(dataset_id, value, index + 1, index)).status_code
        except httpx.ReadTimeout:
            return "timeout"

    async def write_keys(client, value):
        outcomes = await map_concurrently(lambda index: write_key(client, index, value), range(KEY_COUNT))
        return set(outcomes.values())

    async def read_keys(client):
        attributes = [await client.read_attribute(root_id, f"a{index}") for index in range(1, KEY_COUNT, 2)]
        return {*attributes, *(await client.read_values(dataset_id))[::2]}

    remove_protection(monkeypatch, removed)
    timeout = 4 if failure == "error" else 60
    async with start_cluster(
        1,
        {"hold_timeout": timeout},
        {"lease": 30},
        timeout=timeout,
        min_chunk_size=1,
        domain_cache_expire=600,
    ) as cluster:
        (pod,) = cluster.pods
        async with HsdsClient(cluster, pod) as client:
            root_id, dataset_id = await client.create_domain(), await client.create_dataset(KEY_COUNT, 1)
            assert await write_keys(client, OLD) == {200, 201}
        pod.nodes[Role.DN].freeze()
        async with HsdsClient(cluster, pod, timeout=60 if failure == "error" else 2) as client:
            assert await write_keys(client, FAILED) == {503 if failure == "error" else "timeout"}
        await wait_for_metric(pod, "roster_gate_requests_total", 2 + 2 * KEY_COUNT)
        await wait_for_metric(pod, "roster_gate_connections", 0)
        pod.nodes[Role.DN].resume()
        await cluster.wait_for_convergence()
        await trio.sleep(1)
        async with HsdsClient(cluster, pod) as client:
            values = await read_keys(client)
            assert FAILED in values if removed else values == {OLD}
            assert await write_keys(client, NEW) == {200, 201}
            assert await read_keys(client) == {NEW}
        if failure == "error":
            refusals = await wait_for_refusals(pod, "hold_expired", KEY_COUNT)
            assert ("PUT", f"/groups/{root_id}/attributes/a1") in refusals


async def create_table(client):
    body = {"type": INTEGER_TYPE, "shape": [0], "maxdims": [0]}
    return (await client.post("/datasets", json=body)).raise_for_status().json()["id"]


async def append_value(client, dataset_id, value):
    return (
        await client.put(f"/datasets/{dataset_id}/value", json={"append": 1, "value": [value]})
    ).status_code


async def test_killed_dn_fails_only_unrepeatable_calls_in_flight(start_cluster):
    async def append_values(dataset_id):
        while not is_finished:
            value = next(values)
            statuses[value] = await append_value(client, dataset_id, value)
            await trio.sleep(0.05)

    statuses, values, is_finished = {}, count(1), False
    async with start_cluster(2) as cluster, HsdsClient(cluster) as client:
        await client.create_domain()
        dataset_ids, urls = [await create_table(client) for _ in range(2)], cluster.get_urls()
        async with (
            generate_load(lambda: urls, cluster.credentials, LIGHT_LOAD) as result,
            trio.open_nursery() as nursery,
        ):
            for dataset_id in dataset_ids:
                nursery.start_soon(append_values, dataset_id)
            for pod in cluster.pods:
                await wait_for_requests(result, 20)
                await pod.kill_node(Role.DN)
                await pod.start_node(Role.DN)
                await wait_until(lambda pod=pod: not pod.is_ready)
                await cluster.wait_for_convergence()
            await wait_for_requests(result, 20)
            is_finished = True
        stored = Counter([value for key in dataset_ids for value in await client.read_values(key) if value])
        assert [reason for reason, _ in cluster.api.events].count("DataNodeRestarted") == 2
    assert get_load_errors(result) == NO_ERRORS
    failures = [status for status in statuses.values() if status != 200]
    assert failures == [502] * len(failures)
    assert len(failures) <= len(dataset_ids)  # each has one owner, which was killed once
    assert stored == Counter(value for value, status in statuses.items() if status == 200)


COMMIT_RESULT = "                commit.task.result()\n"
FREEZE_AFTER_COMMIT = """\
                import os, signal
                if os.path.exists("freeze"):
                    os.remove("freeze")
                    os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.mark.parametrize("is_protected", [True, False], ids=["protected", "control"])
async def test_call_whose_response_is_lost_is_not_applied_twice(start_cluster, monkeypatch, is_protected):
    async def restart_dn_after_next_commit():
        process = psutil.Process(pod.nodes[Role.DN].process.pid)
        await wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
        await pod.kill_node(Role.DN)
        await pod.start_node(Role.DN)

    async def lose_response(request):
        (pod.settings.state_directory / "freeze").touch()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(restart_dn_after_next_commit)
            return await request

    mutate_agent(monkeypatch, "executor.py", COMMIT_RESULT, COMMIT_RESULT + FREEZE_AFTER_COMMIT)
    if not is_protected:
        mutate_agent(monkeypatch, "calls.py", '"extend" not in json_body', "True")
    async with start_cluster(1) as cluster, HsdsClient(cluster, cluster.pods[0]) as client:
        (pod,) = cluster.pods
        root_id, dataset_id = await client.create_domain(), await create_table(client)
        status = await lose_response(append_value(client, dataset_id, 7))
        shape = (await client.get(f"/datasets/{dataset_id}/shape")).json()["shape"]["dims"]
        assert (status, shape) == ((502, [1]) if is_protected else (200, [2]))
        if is_protected:
            assert await wait_for_refusals(pod, "no_answer", 1) == [("PUT", f"/datasets/{dataset_id}/value")]
            assert (await lose_response(client.write_attribute(root_id, "a", 1))).is_success
