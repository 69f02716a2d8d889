"""Named target ports, and the delay before SIGTERM."""

import pytest

from tests.check.manifests import (
    LABELS,
    audit_objects,
    build_container,
    build_deployment,
    build_env,
    build_resource,
    build_roster_container,
    build_service,
    build_template,
    get_finding_labels,
)

PORT_ERROR, HOOK_NOTE = ["error service-port"], ["note prestop-missing"]


def build_targeting_service(target_port, protocol=None, **spec):
    return build_service(ports=[{"port": 80, "targetPort": target_port, "protocol": protocol}], **spec)


@pytest.mark.parametrize(
    ("service", "expected"),
    [
        (build_targeting_service("http"), []),
        (build_targeting_service(9999), []),
        (build_targeting_service(""), []),
        (build_targeting_service("roster"), []),
        (build_targeting_service("https"), PORT_ERROR),
        (build_targeting_service("8080"), PORT_ERROR),
        (build_targeting_service("setup"), PORT_ERROR),
        (build_targeting_service("http", "UDP"), PORT_ERROR),
        (build_targeting_service("https", publishNotReadyAddresses=True), PORT_ERROR),
        (build_targeting_service("https", type="ExternalName"), []),
        (build_targeting_service("https", selector=None), []),
        (build_targeting_service("https", selector={"app": "other"}), []),
    ],
)
def test_service_port(service, expected):
    setup = {"name": "setup", "image": "setup", "ports": [{"name": "setup", "containerPort": 1}]}
    pod_template = build_template(initContainers=[setup, build_roster_container()])
    assert get_finding_labels(build_deployment(pod_template), service) == expected


def test_service_port_may_exist_in_only_one_selected_workload():
    container = build_container(
        ports=[{"name": "https", "containerPort": 1}], readinessProbe={"grpc": {"port": 1}}
    )
    second = build_deployment(build_template(container), metadata={"name": "second"})
    assert get_finding_labels(build_deployment(), second, build_targeting_service("https")) == []


def test_service_port_is_warning_if_a_webhook_may_add_the_port():
    pod_template = build_template(labels=LABELS | {"sidecar.istio.io/inject": "true"})
    labels = get_finding_labels(build_deployment(pod_template), build_targeting_service("http-envoy-prom"))
    assert labels == ["warning service-port"]


@pytest.mark.parametrize(
    ("container_fields", "sidecars", "expected"),
    [
        ({}, [], HOOK_NOTE),
        ({"lifecycle": {"preStop": {"sleep": {"seconds": 5}}}}, [], []),
        ({"args": ["--shutdown-delay-duration=10s"]}, [], []),
        ({"env": build_env(APP_SHUTDOWN_DELAY="10")}, [], []),
        ({}, [build_roster_container("--mode=lead")], []),
        ({}, [build_roster_container(lifecycle={"preStop": {"sleep": {"seconds": 5}}})], HOOK_NOTE),
    ],
)
def test_prestop_missing(container_fields, sidecars, expected):
    pod_template = build_template(
        build_container(**{"lifecycle": None} | container_fields), initContainers=sidecars
    )
    assert get_finding_labels(build_deployment(pod_template), build_service()) == expected


def test_prestop_missing_requires_service_and_long_running_pod():
    pod_template = build_template(build_container(lifecycle=None))
    job = build_resource("batch/v1", "Job", {"template": pod_template})
    assert get_finding_labels(build_deployment(pod_template)) == []
    assert (
        get_finding_labels(build_deployment(pod_template), build_service(publishNotReadyAddresses=True)) == []
    )
    assert get_finding_labels(job, build_service()) == []


def test_hook_counts_only_on_container_that_serves_target_port():
    logs = build_container(name="logs", ports=None, readinessProbe=None)
    deployment = build_deployment(build_template(logs, build_container(lifecycle=None)))
    (finding,) = audit_objects(deployment, build_targeting_service("http"))
    assert finding.problem.startswith("Container web gets SIGTERM")
