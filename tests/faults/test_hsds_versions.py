"""Each supported HSDS release works in lead mode, and one that lacks a hook point never joins."""

from functools import partial

import pytest
import trio

from roster.adapters.hsds.adapter import HsdsAdapter
from roster.adapters.hsds.nodes import Role
from roster.core.verdict import ClusterState
from roster.loopback.load import LoadOptions, generate_load
from roster.loopback.waiting import wait_until
from tests.faults.hsds_environments import PYTHON_VERSIONS, copy_installed_hsds, install_hsds_release
from tests.hsds_client import NO_ERRORS, HsdsClient, get_load_errors
from tests.storage_fixtures import skip_if_unavailable

pytestmark = pytest.mark.timeout(300)  # the first run installs HSDS

OLDEST_VERSION = min(PYTHON_VERSIONS)
LIGHT_LOAD = LoadOptions(client_count=2, request_interval=0.06)


@pytest.fixture(scope="module")
def hsds_release(request):
    """Its scope makes it run before a test enters a network namespace, which has no package index."""
    with skip_if_unavailable():
        return request.param, install_hsds_release(request.param)


async def check_rescale_and_dn_kill(start_cluster, hsds_release, **hsds_settings):
    version, python = hsds_release
    async with start_cluster(1, python=python, **hsds_settings) as cluster, HsdsClient(cluster) as client:
        assert (await client.get("/about")).json()["hsds_version"] == version
        await client.create_domain()
        dataset_id = await client.create_dataset(64, chunk_length=4)
        async with generate_load(cluster.get_urls, cluster.credentials, LIGHT_LOAD) as result:
            (await client.write_values(dataset_id, 1, 64)).raise_for_status()
            await cluster.scale(2)
            (await client.write_values(dataset_id, 2, 64)).raise_for_status()
            await cluster.pods[1].kill_node(Role.DN)
            await cluster.pods[1].start_node(Role.DN)
            await cluster.wait_for_convergence()
            await cluster.scale(1)
        assert get_load_errors(result) == NO_ERRORS
        # The first dn had cached the value 1 for the chunks that it gave away and got back.
        assert set(await client.read_values(dataset_id)) == {2}
        return cluster.pods[0].status


@pytest.mark.parametrize("hsds_release", PYTHON_VERSIONS, indirect=True)
async def test_release_loses_nothing_in_a_rescale_and_a_dn_kill(start_cluster, hsds_release):
    await check_rescale_and_dn_kill(start_cluster, hsds_release)


@pytest.mark.parametrize("hsds_release", [OLDEST_VERSION], indirect=True)
@pytest.mark.parametrize("object_store", ["s3"], indirect=True)
async def test_oldest_release_loses_nothing_on_s3(start_cluster, hsds_release, object_store):
    status = await check_rescale_and_dn_kill(start_cluster, hsds_release, **object_store.get_hsds_settings())
    assert any(key.endswith("/.dataset.json") for key in object_store.list_keys("db/"))
    # Its botocore cannot send conditions.
    assert any("conditional writes" in warning for warning in status.warnings)


async def test_version_with_a_missing_hook_point_never_joins_and_status_says_why(start_cluster, tmp_path):
    route = 'app.router.add_route("POST", "/roots/{id}", POST_Root)'
    edits_by_cause = {
        "hsds.datanode_lib.write_s3_obj is missing": ("datanode_lib", "write_s3_obj", "store_object"),
        "servicenode.start_background_tasks is missing": ("servicenode", "start_background_tasks", "start"),
        "app['deleted_links'] is missing": ("datanode", '"deleted_links"', '"removed_links"'),
        "unknown route /snapshots": (
            "datanode",
            route,
            f"{route}; {route.replace('/roots/{id}', '/snapshots')}",
        ),
    }
    async with start_cluster(1) as cluster:
        (member,), table = cluster.pods, cluster.api.table

        def is_cause_reported(pod, cause):
            report = pod.daemon.snapshot.report  # what `roster status` reads from a candidate
            return report and cause in HsdsAdapter().explain_candidate(report.components)

        async with generate_load(cluster.get_urls, cluster.credentials, LIGHT_LOAD) as result:
            for index, (cause, edit) in enumerate(edits_by_cause.items()):
                pod = await cluster.add_pod(copy_installed_hsds(tmp_path / f"environment-{index}", *edit))
                await wait_until(partial(is_cause_reported, pod, cause), describe_state=cluster.list_reasons)
            await trio.sleep(3)  # longer than a join takes
            assert cluster.get_urls() == [member.url]
            assert len(member.status.candidates) == len(edits_by_cause)
            assert member.status.cluster_state is ClusterState.READY
            await cluster.scale(1)
        assert get_load_errors(result) == NO_ERRORS
        assert cluster.api.table == table
