"""Other kinds of install in `lead` mode."""

import time

import pytest
from hsds.util.nodeUtil import getObjPartition

from benchmarks.lab.headless import STOCK_BASE, install_headless
from benchmarks.lab.helm_release import HelmRelease, install_chart
from roster.loopback.waiting import wait_until_sync

pytestmark = pytest.mark.timeout(400)

SHORT_GRACE_PERIOD_PATCH = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: hsds}
spec: {template: {spec: {terminationGracePeriodSeconds: 1}}}
"""


@pytest.mark.parametrize("version", ["1.0.0", "0.9.4"])
def test_older_hsds_rescales(namespace, generate_checked_load, version):
    install_chart(namespace, hsds_version=version)
    release = HelmRelease(namespace)
    release.wait_for_convergence(2)
    assert version in namespace.toolbox.fetch_path(f"{release.list_pods()[0].ip}:5101", "/about")[1]
    with generate_checked_load(namespace):
        release.scale_and_wait(3)
        release.scale_and_wait(2)


def test_write_back_loses_writes_only_in_a_crash_and_reports_them(
    namespace, generate_checked_load, record_property
):
    install_chart(namespace, "roster.writeMode=write-back")
    release = HelmRelease(namespace)
    release.wait_for_convergence(2)
    with generate_checked_load(namespace):
        release.scale_and_wait(3)
        target_pod, _ = release.scale_and_wait(2)
    assert namespace.get_event_messages("WritesLost") == []

    initial_info = namespace.get_node_info(target_pod)
    with namespace.toolbox.generate_load(namespace.get_service_address()) as result:
        namespace.toolbox.kill_container(target_pod, "dn")
        wait_until_sync(
            lambda: namespace.get_node_info(target_pod).get("id") not in (None, initial_info["id"])
        )
        release.wait_for_convergence(2)
    record_property("load", repr(result))
    owner_numbers = {getObjPartition(write.object_id, 2) for write in result.lost_writes}
    assert owner_numbers == {initial_info["node_number"]}
    wait_until_sync(lambda: namespace.get_event_messages("WritesLost"))


def test_statefulset_rollout_does_not_affect_another_release(namespace, generate_checked_load):
    install_chart(namespace, "kind=StatefulSet")
    install_chart(namespace, "storage.bucket=other", release_name="other", replicas=1)
    release = HelmRelease(namespace, workload_kind="statefulset")
    other_release = HelmRelease(namespace, "other")
    old_uids = {pod.uid for pod in release.wait_for_convergence(2)}
    other_release.wait_for_convergence(1)
    table = other_release.get_table()

    with generate_checked_load(namespace):
        release.restart_rollout()
        release.wait_for_rollout()
        assert old_uids.isdisjoint(pod.uid for pod in release.wait_for_convergence(2))
    assert other_release.get_table() == table
    assert namespace.is_serving(namespace.get_service_address("other"))


def test_unmanaged_pod_blocks_first_handoff(namespace):
    release = HelmRelease(namespace)
    labels = {"app.kubernetes.io/name": "hsds", "app.kubernetes.io/instance": "hsds"}
    overlay = {
        "namePrefix": "old-",
        "labels": [{"pairs": labels, "includeTemplates": True}],
        "patches": [{"patch": SHORT_GRACE_PERIOD_PATCH}],
    }
    install_headless(namespace, STOCK_BASE, **overlay)
    (unmanaged_pod,) = wait_until_sync(lambda: [pod for pod in release.list_pods() if pod.ip])

    install_chart(namespace, replicas=1)
    (managed_pod,) = wait_until_sync(
        lambda: [pod for pod in release.list_pods() if pod.ip and pod.name != unmanaged_pod.name]
    )
    wait_until_sync(
        lambda: namespace.get_node_info(managed_pod) and namespace.get_node_info(managed_pod, 5101)
    )
    time.sleep(3)  # longer than a first handoff takes
    assert ("not-led", unmanaged_pod.name) in [
        (reason["kind"], reason["pod"]) for reason in namespace.get_reasons(managed_pod)
    ]
    assert namespace.toolbox.fetch_path(f"{managed_pod.ip}:5200", "/readyz")[0] == 503
    assert namespace.get_node_info(managed_pod)["state"] != "READY"

    namespace.run_kubectl("delete", "deployment/old-hsds")
    release.wait_for_convergence(1)
    assert namespace.is_serving(f"{managed_pod.ip}:5101")
