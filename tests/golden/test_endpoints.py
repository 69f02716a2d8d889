"""What running daemons serve and store, in both modes."""

import json
from collections import defaultdict
from functools import partial
from importlib.metadata import version

import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.routing import Router

from roster.loopback.waiting import wait_until
from tests.fakes.api import build_pod_object
from tests.fakes.daemon import send_get
from tests.golden.comparison import assert_matches_golden, read_golden

pytestmark = pytest.mark.usefixtures("logs")

# Fields whose values differ between runs, with the value that the golden files hold.
PLACEHOLDERS = {
    "uid": "uid-0",
    "driver": "uid-0",
    "id": "node-0",
    "host": "127.0.0.1",
    "version": "0123456789abcdef",
    "identity": "0123456789abcdef",
    "alarm": 2,
    "dirty": False,
    "http": 5200,
    "sn": 5102,
    "dn": 6101,
    "gate": 5101,
}


def normalize_document(value, key=None):
    """Replace each variable value with its placeholder, if it is of the placeholder's type."""
    if isinstance(value, dict):
        return {name: normalize_document(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [normalize_document(item) for item in value]
    return PLACEHOLDERS[key] if key in PLACEHOLDERS and type(value) is type(PLACEHOLDERS[key]) else value


def normalize_report(report):
    """The golden reports have no relay, like those of release 0.1.0."""
    assert isinstance(report.pop("collector"), str)
    assert isinstance(report.pop("poll_requested"), bool)
    return normalize_document(report)


def describe_metrics(text):
    metrics = {}
    for family in text_string_to_metric_families(text):
        if not family.name.startswith("roster_") or family.name.endswith("_created"):
            continue  # prometheus-client's own
        labels = defaultdict(set)
        for sample in family.samples:
            for name, value in sample.labels.items():
                labels[name].add("VERSION" if value == version("roster") else value)
        name = f"{family.name}_total" if family.type == "counter" else family.name
        metrics[name] = {"type": family.type, "labels": {key: sorted(labels[key]) for key in labels}}
    return metrics


@pytest.fixture
def list_routes(monkeypatch):
    """Returns the routes of each app created so far, which also reveals a route that no test requests."""
    apps, initialize = [], Router.__init__

    def record_app(app, *arguments, **options):
        initialize(app, *arguments, **options)
        apps.append(app)

    def describe_app(app):
        routes = (f"{method} {route.path}" for route in app.routes for method in route.methods)
        # The name of a path parameter is not part of the URL.
        return sorted(route.replace("{component}", "{role}") for route in routes)

    monkeypatch.setattr(Router, "__init__", record_app)
    return lambda: sorted(map(describe_app, apps))


async def test_observe_mode(fast_clock, fake_hsds, api, list_routes):
    pod, faulty_pod = await fake_hsds.start(2)
    faulty_pod.dn.stop()
    api.put_pod(build_pod_object("pending"))
    api.put_pod(build_pod_object("evicted", pod.host, phase="Failed"))
    # A poll that was in flight reports a closed connection first.
    await wait_until(lambda: any("does not listen" in r.detail for r in faulty_pod.status.reasons), 10)
    await wait_until(lambda: pod.status.warnings and pod.status.reasons == faulty_pod.status.reasons, 10)

    assert_matches_golden("status-observe", normalize_document((await pod.send_get("/status")).json()))
    assert_matches_golden("report-observe", normalize_report((await faulty_pod.send_get("/report")).json()))
    assert_matches_golden("metrics-observe", describe_metrics((await pod.send_get("/metrics")).text))
    assert list_routes() == [read_golden("routes")["--http-port"]] * 2


async def test_lead_mode(start_cluster, list_routes):
    async with start_cluster(1) as cluster:
        (pod,) = cluster.pods
        fetch_path = partial(send_get, pod.address)
        assert_matches_golden("status-lead", normalize_document((await fetch_path("/status")).json()))
        report = normalize_report((await fetch_path("/report")).json())
        assert_matches_golden("report-lead-storage", report)
        del report["standing"]["storage"]
        assert_matches_golden("report-lead", report)
        assert_matches_golden("metrics-lead", describe_metrics((await fetch_path("/metrics")).text))
        state = json.loads((pod.settings.state_directory / "state.json").read_text())
        assert_matches_golden("state", normalize_document(state))

        assert list_routes() == [read_golden("routes")["--http-port"]]
        for path in ("/readyz", "/livez", "/livez/sn", "/livez/dn", "/report?after=0"):
            assert (path, (await fetch_path(path)).status_code) == (path, 200)
