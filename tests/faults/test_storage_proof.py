"""A pod joins only if it sees the members' storage, with the same access."""

import shutil

import pytest
import trio

from benchmarks.lab.object_stores import SeaweedFs
from roster.loopback.load import generate_load
from roster.loopback.local_cluster import BUCKET_NAME
from roster.loopback.waiting import wait_until
from tests.hsds_client import NO_ERRORS, HsdsClient, get_load_errors

pytestmark = pytest.mark.timeout(300)


def get_storage_failure(pod):
    failures = pod.daemon.snapshot.readiness_failures
    return " ".join(str(reason) for reason in failures if reason.kind == "storage")


async def check_never_joins(cluster, expected_error, **hsds_settings):
    version = cluster.api.resource_version
    pod = await cluster.add_pod(**hsds_settings)
    await wait_until(lambda: expected_error in get_storage_failure(pod), describe_state=cluster.list_reasons)
    await trio.sleep(1.5)  # three times as long as a join takes to begin
    assert (pod.is_ready, cluster.api.resource_version) == (False, version)
    assert cluster.pods[0].status.cluster_state == "READY"
    await cluster.delete_pod(pod)


async def test_pod_with_other_posix_storage_never_joins(start_cluster, tmp_path):
    async with start_cluster(1) as cluster:
        shutil.copytree(cluster.storage_directory, tmp_path / "copy")
        (tmp_path / "empty" / BUCKET_NAME).mkdir(parents=True)
        shutil.copytree(cluster.storage_directory / BUCKET_NAME, cluster.storage_directory / "renamed")
        async with generate_load(cluster.get_urls, cluster.credentials) as result:
            await check_never_joins(cluster, "other storage", root_dir=str(tmp_path / "empty"))
            await check_never_joins(cluster, "other storage", root_dir=str(tmp_path / "copy"))
            await check_never_joins(cluster, "other storage than hsds-0", bucket_name="renamed")
            await check_never_joins(cluster, "No such file or directory", bucket_name="mistyped")
            await check_never_joins(cluster, "storage settings are not usable", root_dir="")
        assert get_load_errors(result) == NO_ERRORS


async def test_pod_with_wrong_object_store_settings_never_joins(object_store, start_cluster):
    settings = object_store.get_hsds_settings()
    if isinstance(object_store, SeaweedFs):
        cases = [
            ("SignatureDoesNotMatch", {"aws_secret_access_key": "mistyped"}),
            ("NoSuchBucket", {"bucket_name": "mistyped"}),
            ("no write access", object_store.get_hsds_settings(identity=SeaweedFs.READ_ONLY)),
        ]
    else:
        connection_string = settings["azure_connection_string"].replace(object_store.ACCOUNT_KEY, "AAAA")
        cases = [
            ("AuthorizationFailure", {"azure_connection_string": connection_string}),
            ("ContainerNotFound", {"bucket_name": "mistyped"}),
        ]
    async with start_cluster(1, **settings) as cluster:
        async with generate_load(cluster.get_urls, cluster.credentials) as result:
            for expected_error, wrong_settings in cases:
                await check_never_joins(cluster, expected_error, **wrong_settings)
            await cluster.scale(2)
        assert get_load_errors(result) == NO_ERRORS
        assert [pod.status.warnings for pod in cluster.pods] == [(), ()]


async def test_pods_that_start_together_on_different_storage_never_share_a_table(start_cluster, tmp_path):
    (tmp_path / "other" / BUCKET_NAME).mkdir(parents=True)
    async with start_cluster(0) as cluster:
        cluster.api.disconnect_pods("hsds-0", "hsds-1")
        pods = [await cluster.add_pod(), await cluster.add_pod(root_dir=str(tmp_path / "other"))]
        for pod in pods:
            nodes = pod.daemon.adapter.nodes
            await wait_until(lambda nodes=nodes: nodes.get_state(is_save_failed=False).is_storage_verified)
        cluster.api.disconnect_pods()
        await wait_until(lambda: any("other storage" in get_storage_failure(pod) for pod in pods))
        assert len(cluster.api.table.slots) == 1


@pytest.mark.parametrize("object_store", ["s3"], indirect=True)
async def test_install_that_is_read_only_by_design_serves_and_scales(object_store, start_cluster):
    async with start_cluster(1, **object_store.get_hsds_settings()) as cluster:
        async with HsdsClient(cluster) as client:
            root_id = await client.create_domain()
            (await client.write_attribute(root_id, "value", 1)).raise_for_status()
        await cluster.scale(0)
        for key in object_store.list_keys("db/.roster"):  # as in a bucket that roster has never written
            object_store.send_request("DELETE", key).raise_for_status()

        cluster.hsds_settings |= object_store.get_hsds_settings(identity=SeaweedFs.READ_ONLY)
        await cluster.scale(1)
        await cluster.scale(2)
        async with HsdsClient(cluster) as client:
            assert (await client.write_attribute(root_id, "value", 2)).status_code == 500
            assert await client.read_attribute(root_id, "value") == 1
        for pod in cluster.pods:
            assert pod.status.cluster_state == "READY"
            assert "storage is read-only" in pod.status.warnings[0]


@pytest.mark.parametrize("object_store", ["s3"], indirect=True)
async def test_pod_with_a_working_key_replaces_members_whose_key_fails(
    fault_proxy, object_store, start_cluster
):
    async with start_cluster(1, **object_store.get_hsds_settings(fault_proxy.endpoint)) as cluster:
        old_pod = cluster.pods[0]
        with fault_proxy.hold_requests(lambda request: True):
            await wait_until(lambda: old_pod.status.cluster_state == "WAITING")
            new_pod = await cluster.add_pod(**object_store.get_hsds_settings())
            await wait_until(lambda: new_pod.is_ready, describe_state=cluster.list_reasons)
            await cluster.delete_pod(old_pod)
            await cluster.wait_for_convergence()
