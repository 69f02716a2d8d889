"""The values that the chart rejects, and its error messages."""

import json

import pytest

from tests.manifests.rendering import CHART_DIRECTORY, REPOSITORY_ROOT, ToolError, render_chart

SCHEMA = json.loads((CHART_DIRECTORY / "values.schema.json").read_text())


def iter_sections(schema, path=()):
    """Yield the path and the keys of each mapping that has a fixed set of keys."""
    if "$ref" in schema:
        schema = SCHEMA["definitions"][schema["$ref"].rpartition("/")[2]]
    if schema.get("additionalProperties") is False:
        yield path, list(schema["properties"])
        for key, child_schema in schema["properties"].items():
            yield from iter_sections(child_schema, (*path, key))


SECTIONS = dict(iter_sections(SCHEMA))


@pytest.mark.parametrize("path", SECTIONS, ids=".".join)
def test_unknown_key_is_rejected_by_name(path):
    with pytest.raises(ToolError, match="tpyo"):
        render_chart(".".join([*path, "tpyo=1"]))


def test_manual_lists_every_value():
    manual = (REPOSITORY_ROOT / "docs/chart.md").read_text()
    paths = {(*path, key) for path, keys in SECTIONS.items() for key in keys}
    names = [".".join(path) for path in paths - SECTIONS.keys() - {("global",)}]
    assert [name for name in names if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ("kind=DaemonSet", "kind"),
        ("replicas=-1", "replicas"),
        ("ingress.enabled=true", "ingress.host is required"),
        ("ingress.host=https://hsds.example", "host"),
        ("service.port=0", "port"),
        ("extraContainers[0].name=dn", "already has a container named dn"),
        ("terminationGracePeriodSeconds=29", "terminationGracePeriodSeconds"),
        ("terminationGracePeriodSeconds=null", "terminationGracePeriodSeconds"),
        ("roster.deadlines.flushLimit=60", "terminationGracePeriodSeconds of 81, not 60"),
        ("roster.deadlines.drainLimit=40", "terminationGracePeriodSeconds of 65, not 60"),
        ("roster.deadlines.linger=50", "killed before it has flushed"),
        ("roster.extraArgs={--mode=observe}", "set by the chart"),
        ("roster.extraArgs={--drain-limit=99}", "roster.deadlines"),
        ("kind=StatefulSet,replicas=1", "no pod serving"),
        ("kind=StatefulSet,autoscaling.enabled=true,autoscaling.minReplicas=1", "no pod serving"),
        ("strategy.maxSurge=0", "never begin"),
        ("strategy.maxUnavailable=2", "all 2 replicas"),
        ("strategy.maxUnavailable=100%", "all 2 replicas"),
        ("replicas=1,strategy.maxUnavailable=25%,strategy.maxSurge=0", "all 1 replicas"),
        ("podDisruptionBudget.maxUnavailable=0", "block every node drain"),
        ("podDisruptionBudget.maxUnavailable=0%", "block every node drain"),
        ("podDisruptionBudget.minAvailable=2", "block every node drain"),
        ("podDisruptionBudget.minAvailable=51%", "block every node drain"),
        ("replicas=5,autoscaling.enabled=true,podDisruptionBudget.minAvailable=2", "at 2 replicas"),
        ("podDisruptionBudget.minAvailable=1,podDisruptionBudget.maxUnavailable=1", "not both"),
        ("autoscaling.enabled=true,autoscaling.maxReplicas=1", "above autoscaling.maxReplicas"),
        ("autoscaling.enabled=true,dn.resources.requests.cpu=null", "dn.resources.requests.cpu"),
        ("storage.type=s3", "storage.s3.endpoint is required"),
        ("storage.type=azure", "storage.azure.existingSecret is required"),
        ("storage.s3.endpoint=https://s3.example", "would not go there"),
        ("storage.posix.hostPath=/srv,storage.posix.existingClaim=data", "not both"),
        ("storage.bucket=../other", "bucket"),
        ("auth.users.admin=secret,auth.existingSecret=passwords", "not both"),
        ("auth.users.admin=pass:word", "admin"),
        ("hsds.settings.node_sleep_time=0", "node_sleep_time"),
        ("roster.writeMode=write-around", "writeMode"),
        ("roster.extraArgs={--write-mode=write-back}", "roster.writeMode"),
        ("hsds.settings.head_port=0", "set by the chart"),
        ("hsds.settings.bucket_name=other", "under storage and auth"),
        ("hsds.settings.aws_secret_access_key=key", "from a Secret"),
        ("roster.extraArgs={--flush-margin=1}", "no flag --flush-margin"),
        ("sn.env[0].name=SN_PORT", "must agree"),
        (r"podLabels.app\.kubernetes\.io/name=other", "pod selector"),
    ],
)
def test_unsafe_values_are_rejected_with_reason(settings, reason):
    with pytest.raises(ToolError, match=reason):
        render_chart(settings)


def test_invalid_service_name_is_rejected():
    with pytest.raises(ToolError, match="release name"):
        render_chart(release="1.hsds")


def test_zero_replicas_are_accepted():
    assert render_chart("replicas=0,podDisruptionBudget.minAvailable=1").workload["spec"]["replicas"] == 0
