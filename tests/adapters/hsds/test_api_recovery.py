"""A daemon in lead mode reports a failure of the API, and recovers without a restart."""

import pytest
import trio
from attrs import evolve

from roster.kubernetes.api import ApiError
from roster.loopback.memory_api import MemoryApiClient
from roster.loopback.waiting import wait_until
from roster.sharding.table import Cause, Phase

ERROR_MESSAGE = "the call is forbidden"


async def reject_api_call(*arguments, **options):
    raise ApiError(ERROR_MESSAGE)


async def fetch_warnings(pod):
    return (await pod.send_get("/status")).json()["warnings"]


async def wait_for_warnings(pod, expected_warnings):
    async def has_expected_warnings():
        return await fetch_warnings(pod) == expected_warnings

    await wait_until(
        has_expected_warnings, 20, poll_interval=0.25, describe_state=lambda: pod.status.warnings
    )


@pytest.mark.parametrize("pod_count", [1, 2])
async def test_pod_that_was_missing_from_a_pod_list_becomes_ready_again(fast_clock, create_pod, pod_count):
    for _ in range(pod_count):
        await (pod := create_pod()).start()
    pod.api.remove_pod(pod.name)
    await wait_until(lambda: len(pod.status.members) == pod_count - 1, 20, poll_interval=0.1)
    assert (await pod.send_get("/readyz")).status_code == 503
    pod.api.put_pod(pod.pod)
    await pod.wait_until_ready()
    assert ((await pod.send_get("/readyz")).status_code, len(pod.status.members)) == (200, pod_count)


async def test_table_write_warning_ends_when_another_writer_completes_handoff(fast_clock, pod, monkeypatch):
    await pod.start()
    monkeypatch.setattr(MemoryApiClient, "write", reject_api_call)
    pod.api.store_table(evolve(pod.api.table, epoch=2, phase=Phase.HOLD, cause=Cause.JOIN))
    await wait_for_warnings(pod, [ERROR_MESSAGE])
    await trio.sleep(2.5)  # includes a successful table read, which must not end the warning
    assert await fetch_warnings(pod) == [ERROR_MESSAGE]
    pod.api.store_table(evolve(pod.api.table, phase=Phase.OPEN))
    await wait_for_warnings(pod, [])


async def test_event_warning_ends_when_the_api_accepts_events_again(fast_clock, pod, monkeypatch):
    monkeypatch.setattr(MemoryApiClient, "create_event", reject_api_call)
    await pod.start()
    await wait_for_warnings(pod, [ERROR_MESSAGE])
    monkeypatch.undo()
    await wait_for_warnings(pod, [])
    assert pod.api.events[-1][0] == "HandoffDone"
