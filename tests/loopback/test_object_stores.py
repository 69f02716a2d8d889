"""Starting a store takes seconds of CPU, so each test runs several checks on one store."""

import time
from functools import partial

import httpx
import pytest
import trio
from botocore.exceptions import ClientError

from benchmarks.lab.network_namespace import NotIsolatedError, _enter_new_namespace
from benchmarks.lab.object_stores import BUCKET, SeaweedFs
from roster.loopback.load import generate_load
from roster.loopback.local_cluster import open_local_cluster
from roster.loopback.waiting import wait_until_sync

WRONG_ETAG = '"0123"'


def create_s3_client(hsds_settings):
    from botocore.config import Config
    from botocore.session import Session

    return Session().create_client(
        "s3",
        region_name=hsds_settings["aws_region"],
        endpoint_url=hsds_settings["aws_s3_gateway"],
        aws_access_key_id=hsds_settings["aws_access_key_id"],
        aws_secret_access_key=hsds_settings["aws_secret_access_key"],
        config=Config(proxies={}),
    )


def assert_store_keeps_data_through_freeze_and_restart(object_store):
    assert object_store.list_keys() == []
    object_store.send_request("PUT", "a/b c", b"first").raise_for_status()
    with object_store.freeze(), pytest.raises(httpx.ReadTimeout):
        wait_until_sync(lambda: object_store.send_request("GET", "a/b c", timeout=0.3).is_error, 5)
    object_store.send_request("PUT", "a/b c", b"second").raise_for_status()

    object_store.stop()
    with pytest.raises(httpx.ConnectError):
        object_store.send_request("GET", "a/b c")
    object_store.start()

    assert object_store.send_request("GET", "a/b c").content == b"second"
    object_store.send_request("PUT", "d", b"third", timeout=5).raise_for_status()
    assert (object_store.list_keys(), object_store.list_keys("a/")) == (["a/b c", "d"], ["a/b c"])


def assert_store_refuses_other_hosts_and_namespaces(object_store):
    with pytest.raises(ValueError, match=r"endpoint must be on 127\.0\.0\.1"):
        object_store.get_hsds_settings("http://127.0.0.2:1")
    with _enter_new_namespace():
        for function in (object_store.start, object_store.get_hsds_settings):
            with pytest.raises(NotIsolatedError):
                function()


def assert_store_enforces_conditions(object_store):
    # Method, whether the key exists, header, value or None for the current ETag: status on S3, on Azure.
    expected_statuses = {
        ("PUT", True, "If-Match", None): (200, 201),
        ("PUT", True, "If-Match", WRONG_ETAG): (412, 412),
        ("PUT", False, "If-Match", None): (412, 412),
        ("PUT", True, "If-None-Match", "*"): (412, 409),
        ("PUT", False, "If-None-Match", "*"): (200, 201),
        ("DELETE", True, "If-Match", None): (204, 202),
        ("DELETE", True, "If-Match", WRONG_ETAG): (412, 412),
        ("DELETE", False, "If-Match", None): (412, 412),
        ("DELETE", True, "If-None-Match", "*"): (204, 202),
        ("DELETE", True, "If-None-Match", None): (204, 412),
    }
    for case, (s3_status, azure_status) in expected_statuses.items():
        method, exists, header, value = case
        etag = object_store.send_request("PUT", "key", b"old").headers["ETag"]
        if not exists:
            object_store.send_request("DELETE", "key").raise_for_status()
        body = b"new" if method == "PUT" else b""
        response = object_store.send_request(method, "key", body, headers={header: value or etag})
        assert response.status_code == (s3_status if type(object_store) is SeaweedFs else azure_status), case
        stored = object_store.send_request("GET", "key")
        is_unchanged = stored.content == b"old" if exists else stored.status_code == 404
        assert is_unchanged == response.is_error, case


def assert_proxy_injects_each_fault(object_store, fault_proxy):
    send_request = partial(object_store.send_request, endpoint=fault_proxy.endpoint)
    send_request("PUT", "a b", b"first").raise_for_status()
    assert send_request("HEAD", "a b").headers["Content-Length"] == "5"

    fault_proxy.latency, started_at = 0.2, time.monotonic()
    assert send_request("GET", "a b").content == b"first"
    assert time.monotonic() - started_at >= 0.2
    fault_proxy.latency = 0

    fault_proxy.write_error_status = 507
    assert [send_request(method, "a b").status_code for method in ("PUT", "DELETE")] == [507, 507]
    assert send_request("GET", "a b").content == b"first"
    fault_proxy.write_error_status = None

    for conditions in ({"If-Match": WRONG_ETAG}, {"If-None-Match": "*"}):
        for fault_proxy.strip_conditions in (False, True):
            response = send_request("PUT", "a b", b"second", headers=conditions)
            assert response.is_success == fault_proxy.strip_conditions
            assert fault_proxy.requests[-1].conditions == conditions

    with fault_proxy.hold_requests() as held_requests:
        with pytest.raises(httpx.ReadTimeout):
            send_request("PUT", "a b", b"late", timeout=0.2)
        (held,) = wait_until_sync(lambda: held_requests)
        assert held.path.endswith("/bucket/a b")
        assert send_request("GET", "a b").content == b"second"
        object_store.send_request("PUT", "a b", b"third").raise_for_status()
    wait_until_sync(lambda: held.status, poll_interval=0.01)
    assert send_request("GET", "a b").content == b"late"


def assert_proxy_strips_conditions_from_s3_sdk_request_and_keeps_its_identity(object_store, fault_proxy):
    def put_if_absent(identity):
        client = create_s3_client(object_store.get_hsds_settings(fault_proxy.endpoint, identity))
        client.put_object(Bucket=BUCKET, Key="key", Body=b"new", IfNoneMatch="*")

    object_store.send_request("PUT", "key", b"old").raise_for_status()
    fault_proxy.strip_conditions = True
    with pytest.raises(ClientError, match="AccessDenied"):
        put_if_absent(SeaweedFs.READ_ONLY)
    put_if_absent(SeaweedFs.READ_WRITE)
    assert object_store.send_request("GET", "key").content == b"new"


def assert_proxy_strips_conditions_from_azure_sdk_request(object_store, fault_proxy):
    from azure.storage.blob import BlobClient

    object_store.send_request("PUT", "key", b"old").raise_for_status()
    fault_proxy.strip_conditions = True
    connection_string = object_store.get_hsds_settings(fault_proxy.endpoint)["azure_connection_string"]
    with BlobClient.from_connection_string(connection_string, BUCKET, "key", use_env_settings=False) as blob:
        blob.upload_blob(b"new", overwrite=False)
    assert fault_proxy.requests[-1].conditions == {"If-None-Match": "*"}
    assert object_store.send_request("GET", "key").content == b"new"


def assert_read_only_identity_reads_and_cannot_write(object_store):
    object_store.send_request("PUT", "key", b"old").raise_for_status()
    client = create_s3_client(object_store.get_hsds_settings(identity=SeaweedFs.READ_ONLY))
    assert client.get_object(Bucket=BUCKET, Key="key")["Body"].read() == b"old"
    assert client.list_objects_v2(Bucket=BUCKET)["KeyCount"] == len(object_store.list_keys()) > 0
    for write in (client.put_object, client.delete_object):
        with pytest.raises(ClientError, match="AccessDenied"):
            write(Bucket=BUCKET, Key="key")


def test_store_and_fault_proxy(object_store, fault_proxy):
    assert_store_keeps_data_through_freeze_and_restart(object_store)
    assert_store_enforces_conditions(object_store)
    assert_proxy_injects_each_fault(object_store, fault_proxy)
    if type(object_store) is SeaweedFs:
        assert_read_only_identity_reads_and_cannot_write(object_store)
        assert_proxy_strips_conditions_from_s3_sdk_request_and_keeps_its_identity(object_store, fault_proxy)
    else:
        assert_proxy_strips_conditions_from_azure_sdk_request(object_store, fault_proxy)

    object_store.stop()
    with pytest.raises(httpx.RemoteProtocolError):
        object_store.send_request("GET", "a b", endpoint=fault_proxy.endpoint)
    assert_store_refuses_other_hosts_and_namespaces(object_store)


@pytest.mark.hsds
async def test_hsds_writes_to_store_and_reads_from_it(object_store, fault_proxy, tmp_path, logs):
    async with open_local_cluster(
        tmp_path, **object_store.get_hsds_settings(fault_proxy.endpoint)
    ) as cluster:
        await cluster.scale(1)
        async with generate_load(cluster.get_urls, cluster.credentials) as result:
            # The handoff empties the caches, so the reads after it come from the store.
            await cluster.scale(2)
    assert result.acknowledged_count > 20
    assert (result.failed_requests, result.stale_reads, result.lost_writes) == ([], [], [])
    assert not list(cluster.storage_directory.rglob("*.json"))
    assert any(key.endswith("/.domain.json") for key in await trio.to_thread.run_sync(object_store.list_keys))
    served_requests = [request for request in fault_proxy.requests if request.status in range(200, 300)]
    assert {"GET", "PUT"} <= {request.method for request in served_requests if request.path.endswith("/0")}
