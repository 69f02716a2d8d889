"""A rolling upgrade from the previous release, and a rollback to it, fail no request and lose no write."""

import json

import pytest

from benchmarks.lab.headless import STOCK_BASE, install_headless
from benchmarks.lab.helm_release import HelmRelease, install_chart
from benchmarks.lab.sources import MANIFESTS_DIRECTORY, extract_previous_release

pytestmark = pytest.mark.timeout(600)

HSDS_USER_ID, ROSTER_USER_ID = 10001, 65532
NON_ROOT_PATCH = f"""
apiVersion: apps/v1
kind: Deployment
metadata: {{name: hsds}}
spec:
  template:
    spec:
      containers:
        - {{name: sn, securityContext: {{runAsUser: {HSDS_USER_ID}}}}}
        - {{name: dn, securityContext: {{runAsUser: {HSDS_USER_ID}}}}}
"""


class ComponentRelease(HelmRelease):
    """The component's workload and table have the same names as the chart's."""

    @property
    def selector(self):
        return "app=hsds"


def wait_for_image(release, roster_image):
    """Wait for the rollout, and assert that each pod runs `roster_image` and has not restarted."""
    release.wait_for_rollout()
    pods = release.wait_for_convergence(2)
    for pod in pods:
        (daemon,) = release.namespace.get_resource("pod", pod.name)["spec"]["initContainers"]
        assert daemon["image"] == roster_image
        assert not any(pod.restart_counts.values())
    return pods


def test_chart_upgrade_and_rollback(namespace, previous_chart, generate_checked_load):
    release, images = HelmRelease(namespace), namespace.images
    namespace.enforce_restricted_pod_security()
    settings = ["hsds.settings.greeting=customized"]
    install_chart(namespace, *settings, chart_directory=previous_chart, roster_image=images.previous_roster)
    wait_for_image(release, images.previous_roster)

    with generate_checked_load(namespace):
        options = ["--reuse-values", f"--set=roster.image={images.roster}"]
        namespace.run_helm("upgrade", "hsds", MANIFESTS_DIRECTORY / "chart", *options)
        wait_for_image(release, images.roster)
        _, body = namespace.toolbox.fetch_path(namespace.get_service_address(), "/about")
        assert json.loads(body)["greeting"] == "customized"

        namespace.run_helm("rollback", "hsds", "1")
        wait_for_image(release, images.previous_roster)
    assert namespace.get_event_messages("MemberEvicted") == []


def test_component_upgrade_and_rollback(namespace, generate_checked_load, tmp_path):
    release, images = ComponentRelease(namespace), namespace.images
    extract_previous_release(tmp_path, "manifests/kustomize")

    def apply_component(manifests_directory, roster_image):
        # kustomize accepts only relative paths, and the build runs in a temporary directory.
        components = [f"{'../' * 20}{manifests_directory}/kustomize/lead"]
        overlay = {"components": components, "patches": [{"patch": NON_ROOT_PATCH}]}
        install_headless(namespace, STOCK_BASE, replicas=2, roster_image=roster_image, **overlay)
        return wait_for_image(release, roster_image)

    def get_user_id(pod, container):
        return int(namespace.run_kubectl("exec", pod.name, f"--container={container}", "--", "id", "-u"))

    apply_component(tmp_path / "manifests", images.previous_roster)
    with generate_checked_load(namespace):
        pod, _ = apply_component(MANIFESTS_DIRECTORY, images.roster)
        # The nodes have read the agent from a file that another user owns.
        assert [get_user_id(pod, name) for name in ("roster", "dn")] == [ROSTER_USER_ID, HSDS_USER_ID]
        apply_component(tmp_path / "manifests", images.previous_roster)
    assert namespace.get_event_messages("MemberEvicted") == []
