"""Pods that cannot run beside their predecessor."""

import pytest

from tests.check.manifests import (
    HOSTNAME_LABEL,
    audit_objects,
    build_affinity,
    build_autoscaler,
    build_claim,
    build_claim_volumes,
    build_container,
    build_daemon_set,
    build_deployment,
    build_host_ports,
    build_rolling_strategy,
    build_stateful_set,
    build_template,
    get_finding_labels,
)

ERROR, WARNING = ["error rollout-stuck"], ["warning rollout-stuck"]
PINNED = {"nodeSelector": {HOSTNAME_LABEL: "a"}}
HOST_PORT = {"containers": [build_container(ports=build_host_ports())]}


def build_node_affinity(*hostnames):
    terms = [{"matchExpressions": [{"key": HOSTNAME_LABEL, "operator": "In", "values": hostnames}]}]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


@pytest.mark.parametrize(
    ("pod_spec", "expected"),
    [
        (HOST_PORT, WARNING),
        (HOST_PORT | PINNED, ERROR),
        (HOST_PORT | {"nodeName": "a"}, ERROR),
        (HOST_PORT | {"affinity": build_node_affinity("a")}, ERROR),
        (HOST_PORT | {"affinity": build_node_affinity("a", "b")}, WARNING),
        ({"containers": [build_container(ports=build_host_ports(0))]}, []),
        ({"hostNetwork": True}, WARNING),
        ({"hostNetwork": True, "containers": [build_container(ports=None, readinessProbe=None)]}, []),
        (
            {
                "hostNetwork": True,
                "containers": [build_container(ports=None, readinessProbe={"grpc": {"port": 1}})],
            },
            WARNING,
        ),
        ({"affinity": build_affinity()}, WARNING),
        ({"affinity": build_affinity()} | PINNED, ERROR),
        ({"affinity": build_affinity(topologyKey="topology.kubernetes.io/zone")}, WARNING),
        ({"affinity": build_affinity(labels={"app": "other"})}, []),
        ({"affinity": build_affinity(labelSelector=None)}, []),
        ({"affinity": build_affinity(namespaces=["other"])}, []),
        ({"affinity": build_affinity(namespaces=["other"], namespaceSelector={})}, WARNING),
        ({"affinity": build_affinity(matchLabelKeys=["pod-template-hash"])}, []),
        ({"affinity": build_affinity(mismatchLabelKeys=["pod-template-hash"])}, WARNING),
        ({"affinity": build_affinity(labels={}, mismatchLabelKeys=["app"])}, []),
        ({"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}}}, []),
        ({"volumes": [{"name": "data", "gcePersistentDisk": {"pdName": "data"}}]}, WARNING),
        ({"volumes": [{"name": "data", "gcePersistentDisk": {"pdName": "data", "readOnly": True}}]}, []),
        ({"volumes": [{"name": "data", "emptyDir": {}}]}, []),
    ],
)
def test_pod_spec(pod_spec, expected):
    assert get_finding_labels(build_deployment(build_template(**pod_spec), replicas=1)) == expected


@pytest.mark.parametrize(
    ("claim", "pod_spec", "expected"),
    [
        (build_claim("ReadWriteOnce"), {}, WARNING),
        (build_claim("ReadWriteOnce"), PINNED, []),
        (build_claim("ReadWriteOnce"), {"affinity": build_affinity("podAffinity")}, []),
        (build_claim("ReadWriteOncePod"), PINNED, ERROR),
        (build_claim("ReadWriteOnce", "ReadWriteMany"), {}, []),
        (build_claim("ReadOnlyMany"), {}, []),
        (build_claim("ReadWriteOnce", name="other"), {}, []),
    ],
)
def test_claim(claim, pod_spec, expected):
    pod_template = build_template(volumes=build_claim_volumes(), **pod_spec)
    assert get_finding_labels(build_deployment(pod_template, replicas=1), claim) == expected


@pytest.mark.parametrize(
    ("replicas", "strategy", "host_port_labels", "claim_labels"),
    [
        (0, build_rolling_strategy(0, 1), [], []),
        (1, None, WARNING, WARNING),
        (1, build_rolling_strategy(1, 1), [], []),
        (1, build_rolling_strategy("25%", 0), [], []),
        (1, {"type": "Recreate"}, [], []),
        (2, build_rolling_strategy(1, 0), [], ["warning rollout-gap", *WARNING]),
        (2, build_rolling_strategy(2, 0), ["error rollout-gap"], []),
        (3, None, WARNING, WARNING),
        (4, None, ["note strategy-implicit"], WARNING),
    ],
)
def test_strategy(replicas, strategy, host_port_labels, claim_labels):
    for pod_spec, expected in (
        (HOST_PORT, host_port_labels),
        ({"volumes": build_claim_volumes()}, claim_labels),
    ):
        deployment = build_deployment(build_template(**pod_spec), replicas=replicas, strategy=strategy)
        assert get_finding_labels(deployment, build_claim("ReadWriteOnce")) == expected


@pytest.mark.parametrize(("replicas", "has_downtime"), [(1, True), (2, False)])
def test_fix_states_its_downtime(replicas, has_downtime):
    (finding,) = audit_objects(build_deployment(build_template(**HOST_PORT), replicas=replicas))
    assert finding.fix.startswith("Set spec.strategy.rollingUpdate to {maxUnavailable: 1, maxSurge: 0}.")
    assert ("downtime" in finding.fix) == has_downtime


def test_percentage_is_rounded_at_autoscaler_minimum():
    strategy = build_rolling_strategy("25%", 1)
    deployment = build_deployment(build_template(**HOST_PORT), replicas=None, strategy=strategy)
    assert get_finding_labels(deployment, build_autoscaler(minReplicas=3)) == WARNING
    assert get_finding_labels(deployment, build_autoscaler(minReplicas=4)) == []


@pytest.mark.parametrize(
    ("pod_spec", "max_surge", "expected"),
    [
        (HOST_PORT, 1, ERROR),
        (HOST_PORT, "1%", ERROR),
        (HOST_PORT, "0%", []),
        (HOST_PORT, None, []),
        ({"affinity": build_affinity()}, 1, ERROR),
        ({"volumes": build_claim_volumes()}, 1, []),
    ],
)
def test_daemon_set(pod_spec, max_surge, expected):
    daemon_set = build_daemon_set(build_template(**pod_spec), maxSurge=max_surge)
    assert get_finding_labels(daemon_set, build_claim("ReadWriteOnce")) == expected


def test_stateful_set_stops_old_pod_first():
    assert (
        get_finding_labels(build_stateful_set(build_template(affinity=build_affinity(), **HOST_PORT))) == []
    )


@pytest.mark.parametrize(
    ("pod_spec", "severity", "condition"),
    [
        ({"volumes": build_claim_volumes()}, "warning", "two pods can mount PersistentVolumeClaim/data"),
        (
            {"containers": [build_container(resources={"limits": {"cpu": 1, "nvidia.com/gpu": 1}})]},
            "error",
            "the cluster has a spare nvidia.com/gpu",
        ),
    ],
)
def test_surge_that_may_not_fit_is_recommended_with_its_condition(pod_spec, severity, condition):
    deployment = build_deployment(
        build_template(**pod_spec), replicas=1, strategy=build_rolling_strategy(1, 0)
    )
    (finding,) = audit_objects(deployment)
    assert (finding.rule, finding.severity) == ("rollout-gap", severity)
    assert finding.fix.startswith(f"If {condition}, set ")
    assert "Otherwise accept the downtime" in finding.fix


def test_recreate_is_not_recommended_over_a_defaulted_strategy():
    (finding,) = audit_objects(
        build_deployment(build_template(volumes=build_claim_volumes()), replicas=1, strategy=None)
    )
    assert finding.fix.startswith("If two pods can mount PersistentVolumeClaim/data, set ")
    assert "Recreate" not in finding.fix


@pytest.mark.parametrize(("seconds", "expected"), [(4, ["warning rollout-gap"]), (5, [])])
def test_min_ready_seconds_covers_a_rollout_with_no_surge(seconds, expected):
    assert get_finding_labels(build_stateful_set(replicas=2, minReadySeconds=seconds)) == expected
