"""A fix that is applied as printed removes its finding and adds none."""

import json
import re
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.check.fixes import apply_fix
from tests.check.manifests import (
    HOSTNAME_LABEL,
    audit_text,
    build_affinity,
    build_argo_rollout,
    build_autoscaler,
    build_budget,
    build_claim,
    build_claim_volumes,
    build_container,
    build_daemon_set,
    build_deployment,
    build_graph,
    build_host_ports,
    build_http_probe,
    build_service,
    build_stateful_set,
    build_template,
)

KINDS = ["Deployment", "StatefulSet", "DaemonSet", "canary", "blueGreen", "operator", "grove"]
LIMITS = [(None, None), (0, 1), (1, 0), (1, 1), ("25%", 0), ("50%", "25%"), ("100%", 0)]


def build_random_template(random):
    container = build_container(
        name="main",
        image=random.choice(["web:1", "web:1", "hsds:1.0.0"]),
        args=random.choice([[], [], [], ["dynamo.vllm"]]),
        ports=build_host_ports(random.choice([0, 0, 0, 80])),
        readinessProbe=random.choice(
            [None, build_http_probe("htpp"), build_http_probe(81), build_http_probe("http", "/info")]
        ),
        lifecycle=random.choice([None, {"preStop": {"sleep": {"seconds": 30}}}]),
        resources=random.choice([None, None, {"limits": {"nvidia.com/gpu": 1}}]),
    )
    return build_template(
        container,
        terminationGracePeriodSeconds=random.choice([None, 0, 5, 60]),
        affinity=random.choice([None, None, None, build_affinity()]),
        nodeSelector=random.choice([None, None, None, {HOSTNAME_LABEL: "a"}]),
        volumes=random.choice([None, build_claim_volumes()]),
    )


def build_random_workload(random):
    pod_template, replicas = build_random_template(random), random.choice([None, 0, 1, 2, 2, 3, 4])
    max_unavailable, max_surge = random.choice(LIMITS)
    limits = {"maxUnavailable": max_unavailable, "maxSurge": max_surge}
    match kind := random.choice(KINDS):
        case "Deployment":
            return build_deployment(pod_template, replicas=replicas, strategy={"rollingUpdate": limits})
        case "StatefulSet":
            strategy = {"rollingUpdate": {"maxUnavailable": max_unavailable}} if max_unavailable else None
            return build_stateful_set(pod_template, replicas=replicas, updateStrategy=strategy)
        case "DaemonSet":
            return build_daemon_set(pod_template, **limits)
        case "canary" | "blueGreen":
            return build_argo_rollout(pod_template, replicas=replicas, strategy={kind: limits})
        case _:
            pod_template["metadata"]["annotations"] = {
                "nvidia.com/deployment-rolling-update-max-unavailable": max_unavailable,
                "nvidia.com/deployment-rolling-update-max-surge": max_surge,
            }
            component = {"name": "Llama", "type": "worker", "replicas": replicas, "podTemplate": pod_template}
            return build_graph(component, annotations={"nvidia.com/enable-grove": str(kind == "grove")})


def build_random_objects(random):
    workload = build_random_workload(random)
    optional_objects = [
        build_claim(random.choice(["ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany"])),
        build_service(ports=[{"port": 80, "targetPort": random.choice(["http", "https"])}]),
        build_budget(minAvailable=random.choice([1, 2, "67%"])),
        build_budget({"name": "second"}, maxUnavailable=1),
        build_autoscaler(workload["kind"], minReplicas=random.choice([1, 2, 4])),
    ]
    return [workload, *(item for item in optional_objects if random.random() < 0.6)]


def count_findings(findings):
    return Counter((finding.rule, finding.object) for finding in findings)


@settings(max_examples=300)
@given(st.randoms(use_true_random=True))
def test_fix_removes_its_finding_and_adds_none(random):
    objects = build_random_objects(random)
    text = json.dumps(objects)
    findings = audit_text(text)
    for finding in findings:
        if not re.search("hsds|dynamo", text, re.I):
            assert not re.search("hsds|roster", finding.fix, re.I)
        allowed_counts = count_findings(findings) - count_findings([finding])
        for is_condition_met in (True, False) if " Otherwise " in finding.fix else (True,):
            fixed_objects = apply_fix(objects, finding, is_condition_met)
            assert count_findings(audit_text(json.dumps(fixed_objects))) <= allowed_counts, (finding, text)
