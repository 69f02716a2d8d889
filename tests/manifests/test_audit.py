"""`roster check` has no error and no warning for this project's manifests."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.manifests.rendering import CONFIGURATIONS, REPOSITORY_ROOT, build_component, render_chart, run_tool

# A note: nothing drains stock HSDS in observe mode, or Dynamo's frontend.
NO_DRAIN = ["prestop-missing"]


def get_finding_rules(text):
    command = [Path(sys.executable).with_name("roster"), "check", "--json", "-"]
    process = subprocess.run(command, input=text, capture_output=True, text=True)
    assert process.returncode in (0, 1), process.stderr
    return [finding["rule"] for finding in json.loads(process.stdout)["findings"]]


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_chart_has_no_finding(name):
    assert get_finding_rules(render_chart(CONFIGURATIONS[name]).text) == []


@pytest.mark.parametrize(("mode", "remaining_rules"), [("observe", NO_DRAIN), ("lead", [])])
def test_component_fixes_probes_and_adds_no_finding(tmp_path, mode, remaining_rules):
    user_manifests = Path(shutil.copy(Path(__file__).with_name("user-manifests.yaml"), tmp_path))
    assert {"probe-ungated", *remaining_rules} <= set(get_finding_rules(user_manifests.read_text()))
    assert get_finding_rules(build_component(tmp_path, mode, user_manifests).text) == remaining_rules


@pytest.mark.parametrize(
    ("example", "expected_rules"),
    [
        ("observe", NO_DRAIN),
        ("observe/hsds", NO_DRAIN),
        ("examples/dynamo", NO_DRAIN),
        ("examples/worker", []),
    ],
)
def test_example_has_no_error_or_warning(example, expected_rules):
    text = run_tool("kustomize", "build", REPOSITORY_ROOT / "manifests" / example)
    assert get_finding_rules(text) == expected_rules
