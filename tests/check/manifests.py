"""Builders for minimal manifests with no finding. A test overrides the field that it is about."""

import yaml

from roster.check.audit import run_audit
from roster.check.inventory import Inventory
from roster.check.objects import SkippedObject
from roster.check.sources import read_manifest

LABELS = {"app": "web"}
HOSTNAME_LABEL = "kubernetes.io/hostname"


def build_http_probe(port, path="/healthz", **fields):
    return {"httpGet": {"port": port, "path": path, **fields}}


def build_exec_action(*command):
    return {"exec": {"command": list(command)}}


def build_env(**variables):
    return [{"name": name, "value": value} for name, value in variables.items()]


def build_container(**fields):
    return {
        "name": "web",
        "image": "example.org/web:1",
        "ports": [{"name": "http", "containerPort": 8080}],
        "readinessProbe": build_http_probe("http"),
        "lifecycle": {"preStop": build_exec_action("drain")},
    } | fields


def build_template(*containers, labels=LABELS, **spec):
    pod_spec = {
        "containers": list(containers) or [build_container()],
        "terminationGracePeriodSeconds": 60,
    } | spec
    return {"metadata": {"labels": labels}, "spec": pod_spec}


def build_resource(api_version, kind, spec, name="web", **metadata):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name} | metadata, "spec": spec}


def build_workload(kind, pod_template=None, metadata=None, **spec):
    pod_template = pod_template or build_template()
    defaults = {
        "replicas": 3,
        "selector": {"matchLabels": pod_template["metadata"]["labels"]},
        "template": pod_template,
    }
    return build_resource("apps/v1", kind, defaults | spec, **metadata or {})


def build_rolling_strategy(max_unavailable, max_surge):
    return {"rollingUpdate": {"maxUnavailable": max_unavailable, "maxSurge": max_surge}}


def build_deployment(pod_template=None, **spec):
    return build_workload("Deployment", pod_template, **{"strategy": build_rolling_strategy(0, 1)} | spec)


def build_stateful_set(pod_template=None, **spec):
    return build_workload("StatefulSet", pod_template, **{"updateStrategy": {"type": "RollingUpdate"}} | spec)


def build_bare_pod(name="web", pod_template=None, **metadata):
    pod_template = pod_template or build_template()
    return build_resource("v1", "Pod", pod_template["spec"], name, **pod_template["metadata"] | metadata)


def build_service(metadata=None, **spec):
    return build_resource(
        "v1", "Service", {"selector": LABELS, "ports": [{"port": 80}]} | spec, **metadata or {}
    )


def build_budget(metadata=None, **spec):
    spec = {"selector": {"matchLabels": LABELS}} | spec
    return build_resource("policy/v1", "PodDisruptionBudget", spec, **metadata or {})


def build_autoscaler(kind="Deployment", metadata=None, **spec):
    spec = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": kind, "name": "web"}, "maxReplicas": 9} | spec
    return build_resource("autoscaling/v2", "HorizontalPodAutoscaler", spec, **metadata or {})


def build_claim(*access_modes, name="data"):
    spec = {"accessModes": list(access_modes), "resources": {"requests": {"storage": "1Mi"}}}
    return build_resource("v1", "PersistentVolumeClaim", spec, name)


def build_claim_volumes(name="data"):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]


def build_host_ports(host_port=18080):
    return [{"name": "http", "containerPort": 8080, "hostPort": host_port}]


def build_affinity(kind="podAntiAffinity", labels=LABELS, **fields):
    term = {"topologyKey": HOSTNAME_LABEL, "labelSelector": {"matchLabels": labels}} | fields
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def build_daemon_set(pod_template=None, **rolling_update):
    workload = build_workload("DaemonSet", pod_template, updateStrategy={"rollingUpdate": rolling_update})
    del workload["spec"]["replicas"]
    return workload


def build_argo_rollout(pod_template=None, **spec):
    workload = build_workload("Rollout", pod_template, **{"strategy": {"canary": {}}} | spec)
    return workload | {"apiVersion": "argoproj.io/v1alpha1"}


def build_graph(*components, annotations=None, **spec):
    spec = {"components": list(components)} | spec
    return build_resource("nvidia.com/v1beta1", "DynamoGraphDeployment", spec, "llm", annotations=annotations)


def build_roster_container(*args, **fields):
    return {
        "name": "roster",
        "image": "example.org/roster:1",
        "args": ["run", *args],
        "restartPolicy": "Always",
        "ports": [{"name": "roster", "containerPort": 5200}],
    } | fields


def read_inventory(text, namespace="default"):
    data = text if isinstance(text, bytes) else text.encode()
    items = read_manifest("manifest.yaml", data, namespace)
    return Inventory([item for item in items if not isinstance(item, SkippedObject)])


def audit_text(text, namespace="default"):
    return run_audit([read_inventory(text, namespace)]).findings


def audit_objects(*objects, namespace="default"):
    return audit_text(yaml.dump_all(objects, Dumper=yaml.CSafeDumper), namespace)


def get_finding_labels(*objects, **options):
    return [f"{finding.severity} {finding.rule}" for finding in audit_objects(*objects, **options)]
