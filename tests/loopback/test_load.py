"""The load generator against an in-memory HSDS that has one fault at a time."""

import json
import subprocess
import sys
from collections import defaultdict

import pytest
import trio
from attrs import evolve

from roster.loopback.load import LoadOptions, generate_load
from roster.loopback.load_objects import KEY_COUNT
from roster.loopback.load_result import LoadResult
from roster.loopback.waiting import wait_until
from tests.fakes.server import never_respond, serve

OPTIONS = LoadOptions(client_count=2, objects_per_client=2, request_interval=0.001, retry_timeout=0)
LOAD_COMMAND = [sys.executable, "-m", "roster.loopback.load"]


class FakeHsds:
    def __init__(self):
        self.objects = {}
        self.streams = defaultdict(list)
        self.intercept_request = None
        """Called before a request is served. It returns an error status, or None."""

    async def handle_request(self, request, reply):
        self.streams[request.headers["connection"]].append(reply.stream)
        if self.intercept_request and (status := await self.intercept_request(request)):
            await reply.send({}, status)
        else:
            await reply.send(self.apply_request(request))

    def apply_request(self, request):
        match request.method, request.path.split("/")[1:]:
            case "POST", [collection]:
                object_id = f"{collection[0]}-{len(self.objects)}"
                self.objects[object_id] = {}
                return {"id": object_id}
            case "PUT", [_, object_id, "attributes", name]:
                self.objects[object_id][int(name)] = json.loads(request.body)["value"]
            case "PUT", [_, object_id, "value"]:
                body = json.loads(request.body)
                self.objects[object_id][body["start"]] = body["value"][0]
            case "GET", [_, object_id, "attributes"]:
                items = self.objects[object_id].items()
                return {"attributes": [{"name": str(index), "value": value} for index, value in items]}
            case "GET", [_, object_id, "value"]:
                return {"value": [self.objects[object_id].get(index, 0) for index in range(KEY_COUNT)]}
        return {}


@pytest.fixture
async def hsds(nursery):
    hsds = FakeHsds()
    port, _ = await nursery.start(serve, hsds.handle_request, "127.0.0.1", 0)
    hsds.urls = [f"http://127.0.0.1:{port}"]
    return hsds


def start_load(hsds, **changes):
    return generate_load(lambda: hsds.urls, ("admin", "secret"), evolve(OPTIONS, **changes))


async def wait_for_requests(result, request_count=60):
    expected_count = len(result.requests) + request_count
    await wait_until(lambda: len(result.requests) >= expected_count)


def get_loss_causes(result):
    return {write.cause for write in result.lost_writes}


async def test_correct_server_has_no_violation_and_sees_both_connection_modes(hsds):
    async with start_load(hsds) as result:
        assert all(hsds.objects.values())
        await wait_for_requests(result, 300)
    assert (result.failed_requests, result.stale_reads, result.lost_writes) == ([], [], [])
    assert result.acknowledged_count > sum(map(len, hsds.objects.values()))
    assert len(set(hsds.streams["keep-alive"])) == 1 < len(hsds.streams["keep-alive"])
    assert len(set(hsds.streams["close"])) == len(hsds.streams["close"]) > 1


async def test_rollback_is_counted_as_stale_and_lost_after_keys_are_overwritten(hsds):
    async with start_load(hsds) as result:
        await wait_for_requests(result, 20)
        snapshot = {object_id: dict(values) for object_id, values in hsds.objects.items()}
        await wait_for_requests(result)
        hsds.objects = snapshot
        await wait_for_requests(result, 300)
    assert result.stale_reads
    assert "reverted" in get_loss_causes(result)
    assert {write.object_id[0] for write in result.lost_writes} == {"g", "c"}


async def test_audit_finds_loss_after_last_request(hsds):
    async with start_load(hsds, request_interval=0.1) as result:
        for values in hsds.objects.values():
            values.clear()
    assert get_loss_causes(result) == {"missing"}
    assert len(result.lost_writes) == 4


async def test_late_effect_of_failed_write_is_counted_as_lost(hsds):
    failed_requests, later_requests = [], []

    async def apply_failed_write_after_next_write(request):
        if request.method == "PUT" and not failed_requests:
            failed_requests.append(request)
            return 503
        if request.method == "PUT":
            later_requests.append(request)
        elif later_requests:
            hsds.apply_request(failed_requests[0])
            hsds.intercept_request = None
        return None

    async with start_load(hsds, client_count=1, objects_per_client=1) as result:
        hsds.intercept_request = apply_failed_write_after_next_write
        await wait_for_requests(result)
    assert result.failures_by_cause == {"503": 1}
    assert [write.cause for write in result.lost_writes] == ["overwritten-by-failed-write"]


async def test_failures_are_counted_by_cause_and_are_not_losses(hsds):
    async with start_load(hsds, client_timeout=1) as result:
        hsds.intercept_request = never_respond
        await wait_until(lambda: result.failures_by_cause.get("timeout", 0) >= 2)
        hsds.intercept_request = None
        urls, hsds.urls = hsds.urls, []
        await wait_until(lambda: "no-endpoint" in result.failures_by_cause)
        hsds.urls = urls
    assert result.failures_by_cause.keys() == {"timeout", "no-endpoint"}
    assert (result.stale_reads, result.lost_writes) == ([], [])
    assert result.longest_wait > 0.99
    assert result.longest_gap > 0.9


async def test_unreadable_objects_are_counted_as_lost(hsds):
    async with start_load(hsds) as result:
        hsds.urls = []
    assert get_loss_causes(result) == {"unreadable"}


async def test_command_runs_until_input_closes_and_prints_result(hsds):
    command = [*LOAD_COMMAND, hsds.urls[0].removeprefix("http://"), "--objects-per-client=2"]
    process = await trio.lowlevel.open_process(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    async with process.stdout:
        async with process.stdin:
            assert await process.stdout.receive_some() == b"running\n"
        result = LoadResult.from_json(b"".join([chunk async for chunk in process.stdout]))
    assert await process.wait() == 0
    assert result.acknowledged_count >= 8
    assert (result.failed_requests, result.stale_reads, result.lost_writes) == ([], [], [])


async def test_command_reports_setup_failure(hsds):
    async def reject_credentials(_):
        return 401

    hsds.intercept_request = reject_credentials
    command = [*LOAD_COMMAND, *hsds.urls, "--retry-timeout=0"]
    process = await trio.run_process(command, capture_stderr=True, check=False)
    assert process.returncode == 1
    assert process.stderr.startswith(b"Error: setup failed at http://127.0.0.1")
    assert b"RequestError('401')" in process.stderr
