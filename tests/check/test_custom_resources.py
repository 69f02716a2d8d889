"""Argo Rollouts and DynamoGraphDeployments."""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.check.commands import run_check
from tests.check.manifests import (
    audit_objects,
    build_argo_rollout,
    build_autoscaler,
    build_budget,
    build_container,
    build_deployment,
    build_graph,
    build_host_ports,
    build_http_probe,
    build_resource,
    build_rolling_strategy,
    build_service,
    build_template,
    get_finding_labels,
)

GAP_ERROR, GAP_WARNING = ["error rollout-gap"], ["warning rollout-gap"]
NO_GROVE = {"nvidia.com/enable-grove": "false"}


@pytest.mark.parametrize(
    ("strategy", "labels", "host_port_labels"),
    [
        ({"canary": {}}, [], ["warning rollout-stuck"]),
        ({"canary": {"maxUnavailable": 1, "maxSurge": 0}}, GAP_ERROR, []),
        ({"canary": {"maxUnavailable": 1, "trafficRouting": {"nginx": {}}}}, [], ["warning rollout-stuck"]),
        ({"blueGreen": {"activeService": "web", "maxUnavailable": 1}}, [], ["warning rollout-stuck"]),
    ],
)
def test_argo_strategy(strategy, labels, host_port_labels):
    pod_template = build_template(build_container(ports=build_host_ports()))
    assert get_finding_labels(build_argo_rollout(replicas=1, strategy=strategy)) == labels
    assert (
        get_finding_labels(build_argo_rollout(pod_template, replicas=1, strategy=strategy))
        == host_port_labels
    )


def build_referencing_rollout(replicas, **reference):
    reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"} | reference
    return build_argo_rollout(replicas=replicas, template=None, workloadRef=reference)


@pytest.mark.parametrize(
    ("rollout", "deployment_replicas", "is_blocked"),
    [
        (build_referencing_rollout(3), None, False),
        (build_referencing_rollout(2), None, True),
        (build_referencing_rollout(2), 0, True),
        (build_referencing_rollout(2), 1, False),
        (build_referencing_rollout(2, scaleDown="onsuccess"), 1, True),
    ],
)
def test_workload_ref_sets_pod_count(rollout, deployment_replicas, is_blocked):
    labels = get_finding_labels(
        rollout, build_deployment(replicas=deployment_replicas), build_budget(minAvailable=2)
    )
    assert labels == ["error pdb-blocks-drain"] * is_blocked


def test_workload_ref_takes_template_but_not_strategy():
    pod_template = build_template(build_container(readinessProbe=build_http_probe("htpp")))
    deployment = build_deployment(pod_template, replicas=None, strategy=build_rolling_strategy(1, 0))
    findings = audit_objects(build_referencing_rollout(1), deployment, build_autoscaler("Rollout"))
    assert [(finding.object, finding.rule) for finding in findings] == [
        ("Rollout/web", "replicas-with-autoscaler"),
        ("Rollout/web", "probe-port"),
    ]


def test_unresolved_workload_ref_is_named_in_summary():
    result = run_check("-", input=json.dumps(build_referencing_rollout(1)))
    assert "Skipped: Rollout whose workloadRef is not in the input (1)." in result.stdout


def build_limit_annotations(max_unavailable, max_surge):
    prefix = "nvidia.com/deployment-rolling-update-max-"
    return {f"{prefix}unavailable": max_unavailable, f"{prefix}surge": max_surge}


def build_graphs(graph_annotations=None, annotations=None, main=None, component_type="worker", **fields):
    """Return one graph in both API versions."""
    main = {"image": "example.org/vllm:1"} | (main or {})
    pod_template = {
        "metadata": {"annotations": annotations},
        "spec": {"containers": [main | {"name": "main"}]},
    }
    component = {"name": "Llama", "type": component_type, "podTemplate": pod_template} | fields
    service = {
        "componentType": component_type,
        "annotations": annotations,
        "extraPodSpec": {"mainContainer": main},
    }
    graph = build_graph(component, annotations=graph_annotations)
    return graph, graph | {
        "apiVersion": "nvidia.com/v1alpha1",
        "spec": {"services": {"Llama": service | fields}},
    }


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"replicas": 0}, []),
        ({}, GAP_WARNING),
        ({"replicas": 2}, GAP_WARNING),
        ({"replicas": 3}, []),
        ({"replicas": 2, "graph_annotations": {"nvidia.com/grove-update-strategy": "OnDelete"}}, []),
        ({"replicas": 2, "graph_annotations": NO_GROVE}, []),
        ({"replicas": 1, "graph_annotations": NO_GROVE}, GAP_WARNING),
        ({"replicas": 2, "graph_annotations": NO_GROVE, "multinode": {"nodeCount": 2}}, GAP_WARNING),
        ({"replicas": 2, "annotations": build_limit_annotations("0", "1")}, []),
        ({"replicas": 2, "annotations": build_limit_annotations("25%", "0")}, []),
        ({"replicas": 2, "annotations": build_limit_annotations("1", "0")}, GAP_WARNING),
        ({"replicas": 2, "annotations": build_limit_annotations("100%", "0")}, GAP_ERROR),
        (
            {
                "replicas": 2,
                "annotations": build_limit_annotations("0", "1"),
                "graph_annotations": {"nvidia.com/enable-grove": "true"},
            },
            GAP_WARNING,
        ),
        ({"annotations": {"nvidia.com/deployment-strategy": "Recreate"}}, []),
        ({"component_type": "frontend"}, ["note rollout-gap"]),
        ({"component_type": "frontend", "replicas": 2}, []),
        ({"component_type": "planner"}, []),
        ({"component_type": None, "main": {"args": ["python3 -m dynamo.vllm"]}}, GAP_WARNING),
        ({"replicas": 3, "main": {"startupProbe": {"failureThreshold": 500}}}, []),
        ({"replicas": 3, "main": {"livenessProbe": build_http_probe("system")}}, []),
        ({"replicas": 3, "main": {"livenessProbe": build_http_probe("http")}}, ["error probe-port"]),
    ],
)
def test_graph_component(fields, expected):
    assert [get_finding_labels(graph) for graph in build_graphs(**fields)] == [expected, expected]


@pytest.mark.parametrize(("component_type", "has_sidecar_fix"), [("decode", True), ("prefill", False)])
def test_finding_names_component(component_type, has_sidecar_fix):
    (finding,) = audit_objects(build_graphs(replicas=2, component_type=component_type)[0])
    assert finding.object == "DynamoGraphDeployment/llm"
    assert finding.problem.startswith("Component Llama: ")
    assert ("sidecar" in finding.fix) == has_sidecar_fix


def test_selectors_match_operator_labels():
    labels = {"nvidia.com/dynamo-component": "Llama"}
    graph, _ = build_graphs(replicas=3, multinode={"nodeCount": 2})
    service = build_service(selector=labels, ports=[{"port": 1, "targetPort": "system"}])
    assert get_finding_labels(
        graph, service, build_budget(selector={"matchLabels": labels}, minAvailable=5)
    ) == ["note prestop-missing"]
    budget = build_budget(selector={"matchLabels": labels}, minAvailable=6)
    assert get_finding_labels(graph, budget) == ["error pdb-blocks-drain"]


def test_claim_that_graph_creates():
    spec = {
        "pvcs": [{"name": "cache", "create": True, "volumeAccessMode": "ReadWriteOnce"}],
        "services": {
            "Llama": {"componentType": "worker", "replicas": 3, "volumeMounts": [{"name": "cache"}]}
        },
    }
    graph = build_resource("nvidia.com/v1alpha1", "DynamoGraphDeployment", spec)
    assert get_finding_labels(graph) == ["warning rollout-stuck"]


def test_documented_graph_closes_gap_and_requires_container_mode():
    page = (Path(__file__).parents[2] / "docs/dynamo.md").read_text()
    graph = yaml.safe_load(re.search(r"```yaml\n(apiVersion: nvidia.com/.*?)```", page, re.S)[1])
    for component in graph["spec"]["components"]:
        component["replicas"] = 2
    assert get_finding_labels(graph) == []
    del graph["metadata"]["annotations"]
    (finding,) = audit_objects(graph)
    assert finding.rule == "dynamo-discovery"
    assert "nvidia.com/dynamo-kube-discovery-mode" in finding.fix
