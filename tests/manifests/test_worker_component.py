"""The rendered worker component and its example."""

import pytest
import yaml

from roster.cli.run import run
from roster.cli.worker_flags import check_service_flags, prepare_sidecar
from tests.check.manifests import (
    build_container,
    build_deployment,
    build_exec_action,
    build_stateful_set,
    build_template,
)
from tests.manifests.rendering import REPOSITORY_ROOT, Manifests, ToolError, build_component, run_tool
from tests.manifests.test_audit import get_finding_rules

EXAMPLE_DIRECTORY = REPOSITORY_ROOT / "manifests/examples/worker"
HOOK = {"httpGet": {"path": "/drained", "port": 5200}}


def add_component(directory, *objects, **fields):
    (base := directory / "base.yaml").write_text(yaml.safe_dump_all(objects))
    return build_component(directory, "worker", base, **fields)


@pytest.fixture(scope="module")
def example():
    return Manifests(run_tool("kustomize", "build", EXAMPLE_DIRECTORY))


@pytest.mark.parametrize("build_workload", [build_deployment, build_stateful_set])
def test_component_adds_the_sidecar_and_replaces_only_the_pre_stop_hook(tmp_path, build_workload):
    lifecycle = {"postStart": build_exec_action("true"), "preStop": build_exec_action("sleep", "40")}
    ports = [{"name": "http", "containerPort": 8080}, {"name": "grpc", "containerPort": 50051}]
    worker, other = build_container(lifecycle=lifecycle, ports=ports), {"name": "logs", "image": "logs"}
    manifests = add_component(
        tmp_path, build_workload(build_template(worker, other, serviceAccountName="own"))
    )

    assert manifests.pod_spec["containers"] == [worker | {"lifecycle": lifecycle | {"preStop": HOOK}}, other]
    (sidecar,) = manifests.pod_spec["initContainers"]
    assert sidecar["restartPolicy"] == "Always"
    assert sidecar["readinessProbe"]["httpGet"] == {
        "path": "/readyz",
        "port": manifests.containers["roster"]["ports"][0]["containerPort"],
    }
    assert len(manifests.objects) == 3
    assert get_finding_rules(manifests.text) == []


def test_rights_are_bound_to_the_workloads_account(tmp_path):
    workload = build_deployment(build_template(serviceAccountName="own"), metadata={"name": "my-jobs"})
    manifests = add_component(tmp_path, workload)
    binding = manifests.get_object("RoleBinding", "roster-worker-my-jobs")
    assert binding["subjects"] == [{"kind": "ServiceAccount", "name": "own"}]
    rules = manifests.get_object("Role", binding["roleRef"]["name"])["rules"]
    assert {(*rule["resources"], *rule["verbs"]) for rule in rules} == {
        ("pods", "get", "list", "watch"),
        ("events", "create"),
    }


def test_name_prefix_keeps_the_binding_intact(tmp_path):
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "own"}}
    workload = build_deployment(build_template(serviceAccountName="own"))
    manifests = add_component(tmp_path, account, workload, namePrefix="prod-", namespace="jobs")
    (binding,), (role,) = manifests.list_objects("RoleBinding"), manifests.list_objects("Role")
    assert binding["roleRef"]["name"] == role["metadata"]["name"]
    assert binding["subjects"][0]["name"] == manifests.pod_spec["serviceAccountName"] == "prod-own"


def test_workload_with_no_service_account_is_an_error(tmp_path):
    with pytest.raises(ToolError, match="serviceAccountName"):
        add_component(tmp_path, build_deployment())


def test_second_workload_is_an_error(tmp_path):
    template = build_template(serviceAccountName="own")
    with pytest.raises(ToolError, match="multiple matches"):
        add_component(
            tmp_path, build_deployment(template), build_deployment(template, metadata={"name": "b"})
        )


def test_examples_variables_are_accepted_and_match_its_server(example, monkeypatch):
    for name, value in example.get_env("roster").items():
        monkeypatch.setenv(name, value if isinstance(value, str) else "jobs-0")
    with run.make_context("run", example.containers["roster"]["args"][1:]) as context:
        flags = context.params
        check_service_flags(flags)
        prepare_sidecar(flags)
    label, _, value = flags["selector"].partition("=")
    assert example.workload["spec"]["template"]["metadata"]["labels"][label] == value
    assert example.ports == {
        "grpc": flags["health_url"].port,
        "metrics": flags["metrics_url"].port,
        "roster": flags["http_port"],
    }
    assert example.containers["server"]["lifecycle"] == {"preStop": HOOK}
    assert example.containers["roster"]["restartPolicy"] == "Always"


def test_example_has_no_finding(example):
    assert get_finding_rules(example.text) == []
