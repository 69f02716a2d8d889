"""While storage fails, writes fail, status names storage, leaves complete, and nothing is lost."""

import subprocess
from contextlib import asynccontextmanager, contextmanager, suppress

import pytest
import trio

from benchmarks.lab.fault_proxy import FaultProxy
from benchmarks.lab.network_namespace import NamespaceUnavailableError
from roster.adapters.hsds.nodes import Role
from roster.loopback.load import generate_load
from roster.loopback.waiting import wait_until
from tests.hsds_client import NO_ERRORS, HsdsClient, get_load_errors, read_agent_log
from tests.storage_fixtures import skip_if_unavailable

pytestmark = pytest.mark.timeout(300)


def get_storage_reasons(pod):
    return [reason for reason in pod.status.reasons if reason.kind == "storage"]


def get_metric(pod, name):
    return pod.daemon.context.metrics.registry.get_sample_value(name)


@pytest.fixture
def tmpfs(tmp_path):
    """A 16 MiB file system at the cluster's storage directory."""
    directory = tmp_path / "data"
    directory.mkdir()
    with skip_if_unavailable():
        if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", directory]).returncode:
            raise NamespaceUnavailableError("mounting a tmpfs needs root")
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)


@contextmanager
def fill_file_system(directory):
    with suppress(OSError), (directory / "filler").open("wb", buffering=0) as file:
        for size in (2**20, 4096):
            with suppress(OSError):
                for _ in range(2**12):
                    file.write(bytes(size))
    yield
    (directory / "filler").unlink()


@contextmanager
def remount_read_only(directory):
    # The remount fails while a write has a file open.
    assert any(not subprocess.run(["mount", "-o", "remount,ro", directory]).returncode for _ in range(100))
    yield
    subprocess.run(["mount", "-o", "remount,rw", directory], check=True)


async def check_outage(cluster, outage, expected_error):
    """Run `outage` under load, and delete one of the cluster's three pods during it."""
    first, _, leaver = cluster.pods
    async with HsdsClient(cluster, first) as client:
        await client.create_domain()
        written_id, cached_id = [await client.create_group_on(cluster, first) for _ in range(2)]
        for group_id in (written_id, cached_id):
            (await client.write_attribute(group_id, "value", 1)).raise_for_status()

        async with generate_load(cluster.get_urls, cluster.credentials) as result:
            async with outage:
                response = await client.write_attribute(written_id, "value", 2)
                assert (response.status_code, "storage failed" in response.text) == (500, True)
                assert await client.read_attribute(cached_id, "value") == 1
                await wait_until(
                    lambda: len(get_storage_reasons(first)) == 3, describe_state=cluster.list_reasons
                )
                assert expected_error in get_storage_reasons(first)[0].detail
                assert get_metric(first, "roster_storage_healthy") == 0

                dn = leaver.nodes[Role.DN].process
                await cluster.delete_pod(leaver)
                assert (dn.returncode, cluster.api.table.has_member(leaver.pod.uid)) == (0, False)
                await wait_until(lambda: len(cluster.get_urls()) == 2, describe_state=cluster.list_reasons)
            await cluster.wait_for_convergence()
        assert (result.lost_writes, result.stale_reads) == ([], [])
        assert set(result.failures_by_cause) <= {"500", "503"}
        assert get_metric(first, "roster_storage_healthy") == 1
        assert "MemberEvicted" not in dict(cluster.api.events)
        failures = [line for line in read_agent_log(first, Role.SN) if line["event"] == "request failed"]
        assert ("storage", "PUT", f"/groups/{written_id}/attributes/value") in {
            (line["cause"], line["method"], line["path"]) for line in failures
        }
        return await client.read_attribute(written_id, "value")


@asynccontextmanager
async def enter_in_thread(context_manager):
    """The daemons run on this thread, so it must not block."""
    await trio.to_thread.run_sync(context_manager.__enter__)
    try:
        yield
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(context_manager.__exit__, None, None, None)


@pytest.mark.parametrize(
    ("break_storage", "expected_error"),
    [(fill_file_system, "No space left on device"), (remount_read_only, "Read-only file system")],
)
async def test_posix_storage_that_refuses_writes(tmpfs, start_cluster, break_storage, expected_error):
    async with start_cluster(3) as cluster:
        assert await check_outage(cluster, enter_in_thread(break_storage(tmpfs)), expected_error) == 1


async def test_object_store_that_stops(object_store, start_cluster):
    @contextmanager
    def stop_store():
        object_store.stop()
        yield
        object_store.start()

    async with start_cluster(3, **object_store.get_hsds_settings()) as cluster:
        assert await check_outage(cluster, enter_in_thread(stop_store()), "connect") == 1


@pytest.mark.parametrize("object_store", ["s3"], indirect=True)
async def test_object_store_that_hangs(object_store, start_cluster):
    async with start_cluster(3, **object_store.get_hsds_settings()) as cluster:
        # The write that timed out had reached the store's socket, so either value is right.
        assert await check_outage(cluster, enter_in_thread(object_store.freeze()), "did not answer") in (1, 2)


@pytest.mark.parametrize("object_store", ["s3"], indirect=True)
async def test_only_member_without_storage_is_evicted_and_rejoins(object_store, start_cluster):
    with FaultProxy(object_store) as proxy:
        timeouts = {"eviction_timeout": 3}
        async with start_cluster(1, timeouts=timeouts, **object_store.get_hsds_settings()) as cluster:
            pod = await cluster.add_pod(**object_store.get_hsds_settings(proxy.endpoint))
            await cluster.wait_for_convergence()
            async with generate_load(cluster.get_urls, cluster.credentials) as faulty_result:
                proxy.write_error_status = 403
                await wait_until(lambda: not pod.is_ready, describe_state=cluster.list_reasons)
            assert (faulty_result.lost_writes, faulty_result.stale_reads) == ([], [])
            assert dict(cluster.api.events)["MemberEvicted"].startswith("hsds-1 was evicted")
            assert "its storage fails" in dict(cluster.api.events)["MemberEvicted"]
            assert "storage" in {reason.kind for reason in pod.daemon.snapshot.readiness_failures}

            async with generate_load(cluster.get_urls, cluster.credentials) as result:
                await trio.sleep(2)
                proxy.write_error_status = None
                await cluster.wait_for_convergence()
            assert get_load_errors(result) == NO_ERRORS


@pytest.mark.parametrize("object_store", ["s3"], indirect=True)
async def test_read_does_not_see_a_write_that_storage_then_refuses(fault_proxy, object_store, start_cluster):
    async with (
        start_cluster(1, **object_store.get_hsds_settings(fault_proxy.endpoint)) as cluster,
        HsdsClient(cluster) as client,
    ):
        await client.create_domain()
        dataset_id, outcomes = await client.create_dataset(4), {}
        (await client.write_values(dataset_id, 1, 4)).raise_for_status()

        async def write():
            outcomes["write"] = (await client.write_values(dataset_id, 2, 4)).status_code

        async def read():
            outcomes["read"] = list(await client.read_values(dataset_id))

        fault_proxy.write_error_status = 403
        async with trio.open_nursery() as nursery:
            with fault_proxy.hold_requests(lambda request: request.path.endswith("/0")) as held:
                nursery.start_soon(write)
                await wait_until(lambda: held)
                nursery.start_soon(read)
                await trio.sleep(0.5)
        assert outcomes == {"write": 500, "read": [1, 1, 1, 1]}
