from datetime import UTC, datetime, timedelta

import pytest

from roster.check.live import API_GROUP_BY_RESOURCE, MAX_SAMPLED_PODS, NamespaceSnapshot, PodPort
from tests.check.manifests import (
    build_bare_pod,
    build_container,
    build_deployment,
    build_http_probe,
    build_template,
    build_workload,
)

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def build_owner_metadata(kind):
    return {"ownerReferences": [{"kind": kind, "name": "web", "controller": True}]}


def build_pod(name, pod_template=None, uptime=600, metadata=None, **status):
    state = {"running": {"startedAt": f"{NOW - timedelta(seconds=uptime):%Y-%m-%dT%H:%M:%SZ}"}}
    status = {"name": "web", "ready": False, "restartCount": 0, "state": state} | status
    item = build_bare_pod(name, pod_template, **build_owner_metadata("ReplicaSet"), **metadata or {})
    return item | {"status": {"containerStatuses": [status]}}


def build_snapshot(*items, pod_template=None):
    lists = dict.fromkeys(API_GROUP_BY_RESOURCE, ()) | {
        "deployments": [build_deployment(pod_template)],
        "replicasets": [build_workload("ReplicaSet", pod_template, build_owner_metadata("Deployment"))],
        "pods": items,
    }
    return NamespaceSnapshot(
        "default", {name: {"kind": "List", "items": resources} for name, resources in lists.items()}, NOW
    )


@pytest.mark.parametrize(
    ("item", "severity"),
    [
        (build_pod("a"), "error"),
        (build_pod("a", uptime=5), "warning"),
        (build_pod("a", uptime=5, restartCount=1), "error"),
    ],
)
def test_refused_connection_is_error_after_startup_timeout_or_restart(item, severity):
    (violation,) = build_snapshot(item).find_violations({PodPort("a", 8080)})
    assert (str(violation.subject.metadata.reference), violation.severity) == ("Deployment/web", severity)


def test_no_violation_if_one_pod_accepts_connections():
    assert list(build_snapshot(build_pod("a"), build_pod("b")).find_violations({PodPort("a", 8080)})) == []
    assert build_snapshot(build_pod("a"), build_pod("b", ready=True)).get_ports_to_test() == set()


def test_sample_is_bounded_and_prefers_pods_past_startup():
    pod_ports = build_snapshot(
        *(build_pod(f"new-{index}", uptime=1) for index in range(9)), build_pod("old")
    ).get_ports_to_test()
    assert len(pod_ports) == MAX_SAMPLED_PODS
    assert PodPort("old", 8080) in pod_ports


@pytest.mark.parametrize(
    "item",
    [
        build_pod("stopped", state={"waiting": {"reason": "CrashLoopBackOff"}}),
        build_pod("terminating", metadata={"deletionTimestamp": "2030-01-01T00:00:00Z"}),
        build_pod("older", build_template(build_container(readinessProbe=build_http_probe(9090)))),
        build_pod("pending") | {"status": {}},
    ],
)
def test_stopped_terminating_outdated_and_pending_pods_are_not_sampled(item):
    assert build_snapshot(item).get_ports_to_test() == set()


def test_readiness_probe_verifies_only_its_own_port():
    ports = [{"name": "http", "containerPort": 8080}, {"containerPort": 9090}]
    probes = {"livenessProbe": {"tcpSocket": {"port": 9090}}, "startupProbe": build_http_probe(8080)}
    pod_template = build_template(build_container(ports=ports, **probes))
    snapshot = build_snapshot(build_pod("a", pod_template, ready=True), pod_template=pod_template)
    assert snapshot.get_ports_to_test() == {PodPort("a", 9090)}
