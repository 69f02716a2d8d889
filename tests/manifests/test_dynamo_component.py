"""The Dynamo component, on the example's stock manifests and on a user's variations of them."""

import json
import os

import pytest

from benchmarks.lab.dynamo import EXAMPLE_DIRECTORY, FRONTEND, WORKER
from roster import defaults
from roster.cli.run import run
from roster.core.pods import Ports
from roster.kubernetes.pods import parse_pod
from tests.manifests.rendering import Manifests, build_component, run_tool


@pytest.fixture(scope="module")
def example():
    return Manifests(run_tool("kustomize", "build", EXAMPLE_DIRECTORY))


def get_template(manifests, name):
    return manifests.get_object("Deployment", name)["spec"]["template"]


def get_container(manifests, name, kind="containers"):
    (container,) = get_template(manifests, name)["spec"][kind]
    return container


def get_environment(container):
    return {item["name"]: item.get("valueFrom", item.get("value")) for item in container["env"]}


def get_rights(manifests, service_account):
    roles = [
        manifests.get_object("Role", binding["roleRef"]["name"])
        for binding in manifests.list_objects("RoleBinding")
        if service_account in [subject["name"] for subject in binding["subjects"]]
    ]
    rules = [rule for role in roles for rule in role["rules"]]
    return {(resource, verb) for rule in rules for resource in rule["resources"] for verb in rule["verbs"]}


def build_with_pod_specs(tmp_path, pod_specs):
    """Apply the component to the stock manifests, after patching each named workload's pod spec."""
    base_directory = tmp_path / "base"
    base_directory.mkdir()
    patches = [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}}
        | {"spec": {"template": {"spec": spec}}}
        for name, spec in pod_specs.items()
    ]
    kustomization = {
        "resources": [os.path.relpath(EXAMPLE_DIRECTORY / "stock", base_directory)],
        "patches": [{"patch": json.dumps(patch)} for patch in patches],
    }
    (base_directory / "kustomization.yaml").write_text(json.dumps(kustomization))
    return build_component(tmp_path, "dynamo", base_directory)


def test_only_workers_get_the_native_sidecar(example):
    sidecar = get_container(example, WORKER, "initContainers")
    assert (sidecar["restartPolicy"], sidecar["args"]) == ("Always", ["run"])
    assert sidecar["readinessProbe"]["httpGet"] == {"path": "/readyz", "port": defaults.HTTP_PORT}
    assert "initContainers" not in get_template(example, FRONTEND)["spec"]
    pod = get_template(example, WORKER) | {"metadata": {"name": "worker", "uid": "1"}}
    assert parse_pod(pod, Ports()).service == "dynamo"


def test_the_sidecars_variables_match_the_flags_and_the_workloads(example):
    environment = get_environment(get_container(example, WORKER, "initContainers"))
    assert set(environment) <= {parameter.envvar for parameter in run.params}
    for variable, name in [("ROSTER_SELECTOR", WORKER), ("ROSTER_FRONTEND_SELECTOR", FRONTEND)]:
        key, value = environment[variable].split("=")
        assert get_template(example, name)["metadata"]["labels"][key] == value
    worker_port = get_environment(get_container(example, WORKER))["DYN_SYSTEM_PORT"]
    assert int(worker_port) == defaults.DYNAMO_WORKER_PORT
    assert get_container(example, FRONTEND)["ports"][0]["containerPort"] == defaults.DYNAMO_FRONTEND_PORT


def test_discovery_follows_the_worker_container(example):
    for name in (FRONTEND, WORKER):
        container = get_container(example, name)
        environment = get_environment(container)
        assert environment["DYN_KUBE_DISCOVERY_MODE"] == "container"
        assert environment["CONTAINER_NAME"] == container["name"]
    discovery_labels = example.get_object("Service", WORKER)["metadata"]["labels"]
    assert discovery_labels.items() <= get_template(example, WORKER)["metadata"]["labels"].items()


def test_the_example_retries_within_one_namespace(example):
    assert int(get_environment(get_container(example, FRONTEND))["DYN_MIGRATION_LIMIT"]) > 0
    assert get_environment(get_container(example, WORKER))["DYN_NAMESPACE_WORKER_SUFFIX"] == "v1"


def test_the_example_cannot_replace_the_operators_definition(example):
    assert not example.list_objects("CustomResourceDefinition")


def test_the_probe_and_the_hook_replace_those_of_the_user(tmp_path):
    handler = {"exec": {"command": ["true"]}}
    container = {
        "name": "main",
        "readinessProbe": handler | {"$patch": "replace", "initialDelaySeconds": 60},
        "lifecycle": {"postStart": handler, "preStop": handler},
    }
    worker = get_container(build_with_pod_specs(tmp_path, {WORKER: {"containers": [container]}}), WORKER)
    assert worker["readinessProbe"] == {
        "httpGet": {"path": "/readyz/worker", "port": defaults.HTTP_PORT},
        "periodSeconds": 1,
        "timeoutSeconds": 3,
        "failureThreshold": 10,
    }
    hook = {"httpGet": {"path": "/drained", "port": defaults.HTTP_PORT}}
    assert worker["lifecycle"] == {"postStart": handler, "preStop": hook}
    assert worker["livenessProbe"]["httpGet"]["path"] == "/live"


def test_rights_go_to_each_workloads_service_account(tmp_path):
    pod_specs = {WORKER: {"serviceAccountName": "engine"}, FRONTEND: {"serviceAccountName": "router"}}
    manifests = build_with_pod_specs(tmp_path, pod_specs)
    discovery_rights = {
        ("pods", "get"),
        ("pods", "list"),
        ("pods", "watch"),
        ("dynamoworkermetadatas", "delete"),
    }
    assert get_rights(manifests, "router") == discovery_rights
    assert get_rights(manifests, "engine") == discovery_rights | {("events", "create")}
