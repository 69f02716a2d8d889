"""The ServiceMonitor, the alerts and the dashboard."""

import json
import re
import shutil
from types import SimpleNamespace

import pytest
import trio
import yaml

from roster.adapters.hsds.metrics import AgentCollector
from roster.daemon.metrics import Metrics
from tests.manifests.rendering import MONITORING_SETTINGS, REPOSITORY_ROOT, render_chart, run_tool

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")

POD_LABELS = 'namespace="default",service="hsds-pods",pod="a"'
# For each alert: a series, and its values for each minute without and with an incident.
INCIDENTS = {
    "RosterNoPodReady": (f"roster_ready{{{POD_LABELS}}}", "1x20", "0x20"),
    "RosterClusterWaiting": (f'roster_cluster_state{{{POD_LABELS},state="WAITING"}}', "0x19 1", "1x20"),
    "RosterAbsent": (f"roster_ready{{{POD_LABELS}}}", "0x20", "1 stale"),
    "RosterStorageUnhealthy": (f"roster_storage_healthy{{{POD_LABELS}}}", "1x19 0", "1x15 0x4"),
    "RosterWritesLost": (f"roster_write_back_lost_objects_total{{{POD_LABELS}}}", "3x20", "0x19 1"),
    "RosterHandoffStuck": (f"roster_handoff_pending{{{POD_LABELS}}}", "0x19 1", "1x20"),
    "RosterHandoffsAbandoned": (
        f'roster_handoffs_total{{{POD_LABELS},outcome="abandoned"}}',
        "0x19 1",
        "0+1x20",
    ),
    "RosterMemberEvicted": (
        f'roster_handoffs_total{{{POD_LABELS},cause="evict",outcome="done"}}',
        "1x20",
        "0x19 1",
    ),
    "RosterPodNotReady": (f"roster_ready{{{POD_LABELS}}}", "1x15 0x4", "0x20"),
    "RosterPaused": (f"roster_paused{{{POD_LABELS}}}", "0x10 1x9", "1x20"),
    "RosterWatchBroken": (f'roster_watch_healthy{{{POD_LABELS},resource="pods"}}', "1x18 0 0", "0x20"),
    "RosterGateFailingRequests": (
        f'roster_gate_refusals_total{{{POD_LABELS},cause="cut"}}',
        "3x20",
        "0x19 1",
    ),
}


@pytest.fixture(scope="module")
def manifests():
    return render_chart(MONITORING_SETTINGS, "--namespace=default")


@pytest.fixture(scope="module")
def alerts(manifests):
    (group,) = manifests.get_object("PrometheusRule")["spec"]["groups"]
    return {rule["alert"]: rule for rule in group["rules"]}


@pytest.fixture(scope="module")
def queries(manifests, alerts):
    (dashboard,) = manifests.get_object("ConfigMap", "hsds-dashboard")["data"].values()
    targets = [target for panel in json.loads(dashboard)["panels"] for target in panel["targets"]]
    return [item["expr"] for item in [*alerts.values(), *targets]]


@pytest.fixture(scope="module")
def families():
    """The metric families of a daemon at startup."""

    async def collect_families():
        registry = Metrics().registry
        disconnected_nodes = SimpleNamespace(
            get_agent_status=lambda _: None, get_result=lambda _: None, lost_object_count=0
        )
        registry.register(AgentCollector(disconnected_nodes))
        return list(registry.collect())

    return trio.run(collect_families)


def test_each_queried_metric_exists(queries, families):
    suffixes = {"gauge": "", "counter": "_total", "histogram": "_bucket", "info": "_info"}
    exposed = {family.name + suffixes[family.type] for family in families}
    assert set(re.findall(r"roster_\w+", " ".join(queries))) - exposed == set()


def test_each_alert_counter_starts_at_zero(alerts, families):
    """`increase` cannot see the first event in a series that begins with it."""
    samples = [sample for family in families for sample in family.samples]
    expressions = " ".join(alert["expr"] for alert in alerts.values())
    watched = re.findall(r'increase\((\w+)\{namespace="default",service="hsds-pods",?(.*?)\}', expressions)
    assert len(watched) == expressions.count("increase")
    for name, matchers in watched:
        assert {sample.value for sample in samples if sample.name == name} == {0}, name
        for label, values in re.findall(r'(\w+)=~?"(.*?)"', matchers):
            present = {sample.labels[label] for sample in samples if sample.name == name}
            assert set(values.split("|")) <= present, name


def test_service_monitor_scrapes_unready_pods(manifests):
    monitor, service = (
        manifests.get_object("ServiceMonitor")["spec"],
        manifests.get_object("Service", "hsds-pods"),
    )
    assert service["metadata"]["labels"].items() >= monitor["selector"]["matchLabels"].items()
    assert [endpoint["port"] for endpoint in monitor["endpoints"]] == [
        port["name"] for port in service["spec"]["ports"]
    ]
    assert service["spec"]["publishNotReadyAddresses"]


def test_each_alert_links_to_its_runbook_entry(alerts):
    assert re.findall(r"^## (.*)", (REPOSITORY_ROOT / "docs/runbook.md").read_text(), re.MULTILINE) == list(
        alerts
    )
    for name, alert in alerts.items():
        assert alert["annotations"]["runbook_url"] == f"docs/runbook.md#{name.lower()}"


def test_each_query_selects_only_this_release(queries):
    for query in queries:
        assert query.count("roster_") == query.count('{namespace="default",service="hsds-pods"') == 1


@needs_promtool
def test_prometheus_parses_each_query(queries, tmp_path):
    rules = [
        {"record": f"query{index}", "expr": query.replace("$__rate_interval", "1m")}
        for index, query in enumerate(queries)
    ]
    (tmp_path / "rules.yaml").write_text(yaml.dump({"groups": [{"name": "all", "rules": rules}]}))
    assert f"{len(queries)} rules found" in run_tool("promtool", "check", "rules", tmp_path / "rules.yaml")


@needs_promtool
def test_each_alert_fires_in_its_incident_and_not_before(manifests, alerts, tmp_path):
    def build_case(name, series, values, is_firing):
        count = f'count(ALERTS{{alertname="{name}",alertstate="firing"}})'
        samples = [{"labels": "{}", "value": 1}] if is_firing else []
        return {
            "input_series": [{"series": series, "values": values}],
            "interval": "1m",
            "promql_expr_test": [{"expr": count, "eval_time": "20m", "exp_samples": samples}],
        }

    cases = []
    for name in alerts:
        series, healthy_values, incident_values = INCIDENTS[name]
        cases += [
            build_case(name, series, healthy_values, is_firing=False),
            build_case(name, series, incident_values, is_firing=True),
        ]
    (tmp_path / "rules.yaml").write_text(yaml.dump(manifests.get_object("PrometheusRule")["spec"]))
    (tmp_path / "cases.yaml").write_text(yaml.dump({"rule_files": ["rules.yaml"], "tests": cases}))
    assert "SUCCESS" in run_tool("promtool", "test", "rules", tmp_path / "cases.yaml")
