"""A pod is Ready only when it can be routed to, even in a rollout with maxSurge 0."""

import time

import pytest

from benchmarks.lab.helm_release import HelmRelease, install_chart
from roster.loopback.waiting import wait_until_sync

pytestmark = pytest.mark.timeout(400)

WRONG_BUCKET_PATCH = {
    "containers": [
        {"name": role, "env": [{"name": "BUCKET_NAME", "value": "other"}]} for role in ("sn", "dn")
    ]
}
LOCAL_READINESS_PATCH = {
    "initContainers": [{"name": "roster", "readinessProbe": {"httpGet": None, "tcpSocket": {"port": 5101}}}]
}


@pytest.fixture(scope="module")
def release(shared_namespace):
    install_chart(shared_namespace, "strategy.maxUnavailable=1", "strategy.maxSurge=0")
    return HelmRelease(shared_namespace)


def test_pod_is_ready_only_after_each_serving_frontend_routes_to_it(release, generate_checked_load):
    """A frozen sn cannot apply the table, so its pod must have failed readiness by then."""
    namespace = release.namespace
    serving_pod, frozen_pod = release.wait_for_convergence(2)
    old_names = {serving_pod.name, frozen_pod.name}
    with generate_checked_load(namespace):
        with namespace.toolbox.freeze_container(frozen_pod, "sn"):
            release.set_replicas(3)
            (new_pod,) = wait_until_sync(
                lambda: [pod for pod in release.list_pods() if pod.name not in old_names and pod.is_ready]
            )
            assert namespace.get_node_info(serving_pod, 5101)["node_count"] == 3
            assert namespace.toolbox.fetch_path(f"{frozen_pod.ip}:5200", "/readyz")[0] == 503
            assert namespace.is_serving(f"{new_pod.ip}:5101")
        release.scale_and_wait(2)


def test_only_admission_keeps_last_member_in_rollout_of_pod_that_cannot_join(release, generate_checked_load):
    namespace = release.namespace
    old_names = {pod.name for pod in release.scale_and_wait(2)}

    def list_old_members():
        return [pod for pod in release.list_pods() if pod.name in old_names and not pod.is_terminating]

    with generate_checked_load(namespace):
        release.patch_spec({"template": {"spec": WRONG_BUCKET_PATCH}})
        (new_pod,) = wait_until_sync(
            lambda: [pod for pod in release.list_pods() if pod.name not in old_names and pod.ip]
        )
        wait_until_sync(lambda: namespace.get_node_info(new_pod) and namespace.get_node_info(new_pod, 5101))
        time.sleep(3)  # longer than a join and a period of the readiness probe
        (last_member,) = list_old_members()
        assert [pod for pod in release.list_pods() if pod.is_ready and not pod.is_terminating] == [
            last_member
        ]

    # The control: if Ready only means that the pod's own sn listens, the rollout deletes the last member.
    release.patch_spec({"template": {"spec": LOCAL_READINESS_PATCH}})
    wait_until_sync(lambda: not list_old_members(), 120)
