"""Values that the previous release's chart accepted are valid for this chart."""

import shutil

import pytest

from benchmarks.lab.sources import extract_previous_chart
from tests.manifests.rendering import CHART_DIRECTORY, CONFIGURATIONS, render_chart

PREVIOUS_CONFIGURATIONS = {
    name: text for name, text in CONFIGURATIONS.items() if name not in ("write-back", "exposed")
} | {
    "timing": "hsds.settings.node_sleep_time=1,hsds.settings.s3_sync_interval=1,hsds.settings.s3_age_time=0",
    "flags": "roster.extraArgs={--hold-limit=90},roster.deadlines.flushLimit=35,roster.deadlines.linger=2",
}


@pytest.fixture(scope="module")
def previous_chart(tmp_path_factory):
    return extract_previous_chart(tmp_path_factory.mktemp("previous-release"))


@pytest.fixture(scope="module")
def reused_values_chart(previous_chart, tmp_path_factory):
    """`helm upgrade --reuse-values` replaces the chart's defaults with those of the installed chart."""
    directory = shutil.copytree(CHART_DIRECTORY, tmp_path_factory.mktemp("reused-values") / "chart")
    shutil.copy(previous_chart / "values.yaml", directory)
    return directory


@pytest.mark.parametrize("settings", PREVIOUS_CONFIGURATIONS.values(), ids=PREVIOUS_CONFIGURATIONS)
def test_reused_values_change_only_the_pod_template(previous_chart, reused_values_chart, settings):
    previous = render_chart(settings, directory=previous_chart)
    current = render_chart(settings, directory=reused_values_chart)

    assert current.flags == {name: value for name, value in previous.flags.items() if name != "flush-margin"}
    assert current.get_settings("dn") == previous.get_settings("dn")
    assert list(current.containers) == list(previous.containers)
    # Port 5102 was internal to the pod.
    assert current.ports == {name: port for name, port in previous.ports.items() if port != 5102}
    previous_template, current_template = (
        item.workload["spec"].pop("template") for item in (previous, current)
    )
    del current_template["metadata"]["annotations"][
        "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
    ]
    assert current_template["metadata"] == previous_template["metadata"]
    if update_strategy := previous.workload["spec"].get("updateStrategy"):
        assert update_strategy["rollingUpdate"].pop("maxUnavailable") == 1  # the default
    previous_specs, current_specs = (
        {
            (item["kind"], item["metadata"]["name"]): item.get("spec")
            for item in manifests.objects
            if item["kind"] != "PrometheusRule"
        }
        for manifests in (previous, current)
    )
    assert current_specs == previous_specs
