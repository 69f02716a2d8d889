import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from roster.check.audit import RULES
from tests.check.commands import get_findings, run_check, write_manifest
from tests.check.manifests import (
    build_budget,
    build_container,
    build_deployment,
    build_http_probe,
    build_resource,
    build_template,
)

FAULTY_MANIFEST_PATH = Path(__file__).with_name("faulty.yaml")
REPOSITORY_ROOT = Path(__file__).parents[2]


def test_valid_manifest_exits_0():
    result = run_check("-", input=json.dumps(build_deployment()))
    assert (result.exit_code, result.output) == (0, "No findings in 1 workload and 0 budgets.\n")
    assert json.loads(run_check("-", "--json", input=json.dumps(build_deployment())).stdout) == {
        "findings": []
    }


def test_text_and_json_output_have_same_findings():
    text_result, json_result = run_check(FAULTY_MANIFEST_PATH), run_check(FAULTY_MANIFEST_PATH, "--json")
    assert text_result.exit_code == json_result.exit_code == 1
    findings = json.loads(json_result.stdout)["findings"]
    assert {finding["rule"] for finding in findings} == RULES.keys()
    line_format = "{file}:{line}: {severity}: {object} [{rule}]\n  {problem}\n  Fix: {fix}\n\n"
    summary = "7 errors, 6 warnings and 3 notes in 4 workloads and 1 budget.\n"
    assert text_result.stdout == "".join(line_format.format(**finding) for finding in findings) + summary


@pytest.mark.parametrize(
    ("workload", "exit_codes"),
    [
        (build_deployment(strategy=None), [0, 0, 0]),
        (build_deployment(strategy=None, replicas=4), [1, 1, 0]),
        (build_deployment(strategy={"rollingUpdate": {"maxUnavailable": 3}}), [1, 1, 1]),
    ],
    ids=["note", "warning", "error"],
)
def test_exit_code_follows_severity_and_fail_on(workload, exit_codes):
    flag_sets = [], ["--fail-on=warning"], ["--fail-on=error"]
    results = [run_check("-", *flags, input=json.dumps(workload)) for flags in flag_sets]
    assert [result.exit_code for result in results] == exit_codes
    assert all("Fix: " in result.stdout for result in results)


@pytest.mark.parametrize(
    "text",
    [
        "\n",
        "---\n# Source: web/templates/empty.yaml\n",
        "replicaCount: 1\n",
        '{"apiVersion": "v1", "kind": "List", "items": []}',
        "Error: Chart.yaml file is missing\n",
        "Error: template: web/a.yaml:3:4: nil pointer\n\nUse --debug flag to render out invalid YAML\n",
    ],
)
def test_input_with_no_object_exits_2(tmp_path, text):
    (tmp_path / "out.yaml").write_text(text)
    for result in run_check("-", input=text), run_check(tmp_path), run_check(tmp_path / "out.yaml"):
        assert (result.exit_code, result.stdout) == (2, "")
        assert re.search("no Kubernetes object|is empty|a command that failed", result.stderr)


def test_valid_file_does_not_hide_failed_command(tmp_path):
    write_manifest(tmp_path / "web.yaml", build_deployment())
    write_manifest(tmp_path / "values.yaml", {"replicaCount": 1})
    (tmp_path / "out.yaml").write_text("\n")
    assert run_check(tmp_path).exit_code == 0
    assert run_check(tmp_path / "web.yaml", tmp_path / "values.yaml").exit_code == 0
    assert run_check(tmp_path / "web.yaml", tmp_path / "out.yaml").exit_code == 2
    assert run_check(tmp_path / "web.yaml", "-", input="\n").exit_code == 2


def test_summary_names_skipped_kinds():
    others = [build_resource("example.org/v1", kind, {}) for kind in ("Widget", "Deployment", "Widget")]
    result = run_check("-", input=json.dumps(others))
    assert result.exit_code == 0
    assert (
        result.stdout == "No findings in 0 workloads and 0 budgets.\nSkipped: Deployment (1), Widget (2).\n"
    )
    document = json.loads(run_check("-", "--json", input=json.dumps(others)).stdout)
    assert document["skipped"] == {"Deployment": 1, "Widget": 2}


def test_unreadable_files_are_reported_and_others_are_checked(tmp_path):
    (tmp_path / "a.yaml").write_text("a: [")
    (tmp_path / "b.yaml").symlink_to("missing")
    write_manifest(tmp_path / "c.yaml", build_deployment(metadata={"annotations": {"roster/ignore": "typo"}}))
    write_manifest(tmp_path / "chart/Chart.yaml", {"name": "chart"})
    write_manifest(tmp_path / "d.yaml", build_deployment(strategy=None))
    result = run_check(tmp_path, "--json", "--fail-on=error")
    assert result.exit_code == 2
    assert [finding["file"] for finding in get_findings(result)] == [f"{tmp_path}/d.yaml"]
    errors = json.loads(result.stdout)["errors"]
    assert sorted(Path(error.partition(":")[0]).name for error in errors) == [
        "a.yaml",
        "b.yaml",
        "c.yaml",
        "chart",
    ]
    assert result.stderr.splitlines() == [f"Error: {error}" for error in errors]
    assert run_check(tmp_path).stdout.endswith("Incomplete: 4 inputs could not be read.\n")


def test_directories_files_and_stdin_are_merged_and_deduplicated(tmp_path):
    write_manifest(tmp_path / "deep/er/budget.YML", build_budget(minAvailable=3))
    write_manifest(tmp_path / ".git/hidden.yaml", "not a manifest")
    write_manifest(tmp_path / "README.md", "not a manifest")
    (tmp_path / "loop").symlink_to(tmp_path)
    result = run_check(tmp_path, tmp_path / "deep", "-", "--json", input=json.dumps(build_deployment()))
    assert [finding["file"] for finding in json.loads(result.stdout)["findings"]] == [
        f"{tmp_path}/deep/er/budget.YML"
    ]


def test_namespace_option_sets_default_namespace():
    stream = yaml.safe_dump_all([build_deployment(), build_budget({"namespace": "prod"}, maxUnavailable=0)])
    assert [run_check("-", *flags, input=stream).exit_code for flags in ([], ["-n", "prod"])] == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Specify either paths"),
        (["--live", "chart"], "Specify either paths"),
        (["-", "--json", "--format=sarif"], "--json contradicts --format sarif"),
        (["-", "--ignore=grace-implict"], "unknown rule 'grace-implict'; try grace-implicit"),
        (["-", "--config=missing"], "missing: No such file"),
        ([""], "Is a directory"),
        (["missing.yaml"], "missing.yaml: No such file"),
        (["-"], "<stdin>: is empty; did the command before the pipe fail?"),
        (["empty"], "empty: contains no .yaml, .yml, .json file"),
        (["."], "chart: is an unrendered Helm chart. Render it first"),
        (["chart/pod.yaml", "--json"], "pod.yaml: looks like an unrendered Helm template. Render it first"),
        (["/dev/zero"], "exceeds the size limit of 64 MiB"),
        (["--live", "--kubeconfig=missing"], "cannot use the kubeconfig missing"),
    ],
)
def test_unreadable_input_exits_2(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    write_manifest(tmp_path / "chart/Chart.yaml", {"name": "chart"})
    (tmp_path / "chart/pod.yaml").write_text("kind: {{ .Values.kind }}")
    result = run_check(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_control_characters_in_input_are_escaped(tmp_path):
    control_sequence = "\x1b]0;x\x07\u202e"
    pod_template = build_template(
        build_container(
            name=control_sequence,
            ports=[{"name": control_sequence, "containerPort": 1}],
            readinessProbe=build_http_probe("x"),
        )
    )
    write_manifest(
        tmp_path / f"{control_sequence}.yaml",
        build_deployment(pod_template, metadata={"name": control_sequence}),
    )
    for result in run_check(tmp_path), run_check(tmp_path / control_sequence):
        assert r"\x1b]0;x" in result.output
        assert result.output.replace("\n", "").isprintable()


def test_help_and_docs_list_every_rule():
    assert re.findall(r"^ {4}([a-z]+-[a-z-]+)  ", run_check("--help").output, re.M) == list(RULES)
    assert re.findall(r"^### `(.*)`", (REPOSITORY_ROOT / "docs/check.md").read_text(), re.M) == list(RULES)


def test_command_module_defers_slow_imports():
    script = "import sys, roster.cli.check; print(*{'yaml', 'attrs', 'trio', 'httpx'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"
