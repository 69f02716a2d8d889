"""The rules for a sidecar beside a Dynamo worker or any other worker."""

import pytest

from tests.check.manifests import (
    audit_objects,
    build_container,
    build_deployment,
    build_env,
    build_exec_action,
    build_http_probe,
    build_rolling_strategy,
    build_service,
    build_template,
    get_finding_labels,
)

WORKER_ARGUMENTS = ["run", "--service", "worker", "--health-url=http://:8080/healthz"]
DYNAMO_ARGUMENTS = ["run", "--service=dynamo", "--frontend-selector=app=frontend"]
DYNAMO_VARIABLES = {"DYN_DISCOVERY_BACKEND": "kubernetes", "DYN_KUBE_DISCOVERY_MODE": "container"}


def build_hook(port=5200, path="/drained"):
    return {"preStop": build_http_probe(port, path)}


def build_sidecar(**fields):
    return {
        "name": "roster",
        "image": "example.org/roster:1",
        "restartPolicy": "Always",
        "args": WORKER_ARGUMENTS,
        "ports": [{"name": "roster", "containerPort": 5200}],
        "readinessProbe": build_http_probe(5200, "/readyz"),
    } | fields


def build_workers(sidecar=None, others=(), **worker_fields):
    worker = build_container(**{"lifecycle": build_hook()} | worker_fields)
    return build_deployment(build_template(*others, worker, initContainers=[sidecar or build_sidecar()]))


def build_dynamo_workers(variables=DYNAMO_VARIABLES, **worker_fields):
    defaults = {"env": build_env(**variables), "readinessProbe": build_http_probe(5200, "/readyz/worker")}
    return build_workers(build_sidecar(args=DYNAMO_ARGUMENTS), **defaults | worker_fields)


@pytest.mark.parametrize(
    ("worker_fields", "expected_labels"),
    [
        ({}, []),
        ({"lifecycle": {"preStop": build_exec_action("curl", "localhost:5200/drained")}}, []),
        ({"readinessProbe": build_http_probe(8080, "/readyz")}, []),
        ({"image": "hsds-exporter", "readinessProbe": build_http_probe(8080, "/metrics")}, []),
        ({"lifecycle": None}, ["error drain-hook"]),
        ({"lifecycle": build_hook(path="/drain")}, ["error drain-hook"]),
        ({"lifecycle": {"preStop": {"sleep": {"seconds": 5}}}}, ["error drain-hook"]),
        ({"lifecycle": {"preStop": build_exec_action("/stop.sh")}}, ["warning drain-hook"]),
        ({"lifecycle": build_hook(8080)}, ["error probe-port"]),
        ({"lifecycle": build_hook("roster")}, ["error probe-port"]),
        ({"lifecycle": {"preStop": build_exec_action("curl", "localhost:80/drained")}}, ["error probe-port"]),
        ({"readinessProbe": build_http_probe(5201, "/readyz/worker")}, ["error probe-port"]),
        ({"livenessProbe": build_http_probe("http", "/livez/worker")}, ["error probe-port"]),
    ],
)
def test_worker_container(worker_fields, expected_labels):
    assert get_finding_labels(build_workers(**worker_fields), build_service()) == expected_labels


@pytest.mark.parametrize(
    ("sidecar_fields", "expected_labels"),
    [
        ({"ports": []}, []),
        ({"readinessProbe": build_http_probe("roster", "/readyz")}, []),
        ({"readinessProbe": build_http_probe(8080, "/readyz")}, ["error probe-port"]),
        ({"readinessProbe": None}, ["warning readiness-missing"]),
        ({"env": build_env(ROSTER_HTTP_PORT="5300")}, ["error probe-port"] * 2),
        ({"env": [{"name": "ROSTER_HTTP_PORT", "valueFrom": {"configMapKeyRef": {"key": "port"}}}]}, []),
        ({"args": [*WORKER_ARGUMENTS, "--health-url=grpc://:50051"]}, ["note probe-port"]),
        ({"restartPolicy": None}, ["error sidecar-not-native"]),
    ],
)
def test_sidecar_container(sidecar_fields, expected_labels):
    assert get_finding_labels(build_workers(build_sidecar(**sidecar_fields))) == expected_labels


@pytest.mark.parametrize(
    ("sidecar_fields", "is_detected"),
    [
        ({"args": WORKER_ARGUMENTS}, True),
        ({"args": [], "env": build_env(ROSTER_SERVICE="worker")}, True),
        ({"args": ["run", "--service=worker"]}, False),
        ({"args": ["wait"], "env": build_env(ROSTER_SERVICE="worker")}, False),
    ],
)
def test_sidecar_with_another_image_name(sidecar_fields, is_detected):
    workload = build_workers(build_sidecar(image="example.org/tool:1", **sidecar_fields), lifecycle=None)
    assert get_finding_labels(workload) == ["error drain-hook"] * is_detected


def test_hook_on_another_container_is_named():
    logs = {"name": "logs", "image": "logs", "lifecycle": build_hook()}
    (finding,) = audit_objects(build_workers(others=[logs], lifecycle=None))
    assert "Container web has no preStop hook" in finding.problem
    assert "container logs delays only that container" in finding.problem
    assert finding.fix.endswith("container web to {httpGet: {path: /drained, port: 5200}}.")


def test_sidecar_among_the_regular_containers():
    template = build_template(build_container(lifecycle=build_hook()), build_sidecar(restartPolicy=None))
    assert get_finding_labels(build_deployment(template)) == ["warning sidecar-not-native"]


@pytest.mark.parametrize(
    ("fields", "expected_labels"),
    [
        ({}, []),
        ({"variables": {"DYN_DISCOVERY_BACKEND": "etcd"}, "readinessProbe": build_http_probe(8080)}, []),
        ({"variables": {}, "args": ["--discovery-backend", "etcd"]}, []),
        ({"variables": {"DYN_DISCOVERY_BACKEND": "kubernetes"}}, ["error dynamo-discovery"]),
        ({"variables": DYNAMO_VARIABLES | {"DYN_KUBE_DISCOVERY_MODE": "pod"}}, ["error dynamo-discovery"]),
        ({"variables": {}}, ["warning dynamo-discovery"]),
        ({"readinessProbe": build_http_probe(5200, "/readyz")}, ["error dynamo-discovery"]),
        ({"readinessProbe": build_http_probe(8080, "/health")}, ["warning dynamo-discovery"]),
        ({"readinessProbe": None}, ["warning dynamo-discovery"]),
        ({"lifecycle": None}, ["error drain-hook"]),
    ],
)
def test_dynamo_worker(fields, expected_labels):
    assert get_finding_labels(build_dynamo_workers(**fields)) == expected_labels


def test_admission_makes_a_rollout_with_no_surge_safe():
    workload = build_dynamo_workers()
    workload["spec"] |= {"replicas": 2, "strategy": build_rolling_strategy(1, 0)}
    assert get_finding_labels(workload) == []
    del workload["spec"]["template"]["spec"]["initContainers"][0]["readinessProbe"]
    assert sorted(get_finding_labels(workload)) == ["warning readiness-missing", "warning rollout-gap"]
