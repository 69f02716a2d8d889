"""The chart, as the API server and Helm treat it. No pod runs."""

import json

import pytest
import yaml

from benchmarks.lab.commands import run_command
from benchmarks.lab.helm_release import HelmRelease, install_chart
from tests.manifests.rendering import CONFIGURATIONS, render_chart

pytestmark = pytest.mark.timeout(300)

UNSCHEDULABLE_SETTING = "nodeSelector.absent=node"


def test_helm_preserves_table_and_autoscaled_replicas(shared_namespace):
    namespace, release = shared_namespace, HelmRelease(shared_namespace)
    install_chart(namespace, UNSCHEDULABLE_SETTING, "autoscaling.enabled=true")
    table_patch = {"data": {"table": json.dumps({"epoch": 7})}}
    namespace.run_kubectl("patch", release.table_resource, f"--patch={json.dumps(table_patch)}")
    release.set_replicas(5)
    for change in (
        lambda: install_chart(
            namespace, UNSCHEDULABLE_SETTING, "autoscaling.enabled=true", "podLabels.new=label"
        ),
        lambda: namespace.run_helm("rollback", "hsds", "1"),
    ):
        change()
        assert release.get_table() == {"epoch": 7}
        assert namespace.get_resource("deployment", "hsds")["spec"]["replicas"] == 5


@pytest.mark.parametrize("is_server_side", ["true", "false"], ids=["helm-4", "helm-3"])
def test_upgrade_keeps_the_size_after_kubectl_scale_and_when_autoscaling_begins(namespace, is_server_side):
    def upgrade_release(*settings, replicas=3):
        options = [f"--server-side={is_server_side}"]
        install_chart(namespace, UNSCHEDULABLE_SETTING, *settings, replicas=replicas, helm_options=options)
        return namespace.get_resource("deployment", "hsds")["spec"]["replicas"]

    assert upgrade_release(replicas=2) == 2
    assert upgrade_release() == 3
    assert [upgrade_release("autoscaling.enabled=true") for _ in range(2)] == [3, 3]
    HelmRelease(namespace).set_replicas(5)
    assert [upgrade_release("autoscaling.enabled=true") for _ in range(2)] == [5, 5]
    assert upgrade_release() == 5
    HelmRelease(namespace).set_replicas(4)
    assert upgrade_release("podLabels.new=label") == 4


def test_service_account_can_create_only_its_table(shared_namespace):
    namespace = shared_namespace
    install_chart(namespace, release_name="empty", replicas=0)
    namespace.run_kubectl("delete", "configmap/empty-table")

    def apply_config_map(name):
        account = f"--as=system:serviceaccount:{namespace.name}:empty"
        body = json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
        return run_command(
            "kubectl",
            *namespace.kubectl_flags,
            account,
            "apply",
            "--server-side",
            "-f-",
            input=body,
            check=False,
        )

    assert apply_config_map("empty-table").returncode == 0
    assert "forbidden" in apply_config_map("hsds-table").stderr


def test_every_configuration_passes_restricted_pod_security(shared_namespace):
    namespace = shared_namespace
    namespace.enforce_restricted_pod_security()
    warnings = {}
    for name, settings in CONFIGURATIONS.items():
        objects = render_chart(settings, f"--namespace={namespace.name}", release="trial").objects
        # The Prometheus operator's kinds are not installed.
        text = yaml.dump_all(manifest for manifest in objects if "coreos" not in manifest["apiVersion"])
        result = run_command(
            "kubectl",
            *namespace.kubectl_flags,
            "create",
            "--dry-run=server",
            "--validate=strict",
            "-f-",
            input=text,
        )
        if result.stderr:
            warnings[name] = result.stderr
    assert "hostPath" in warnings.pop("host path")
    assert warnings == {}
