"""The output of Helm itself."""

import json

import pytest

from tests.check.commands import get_findings, run_check
from tests.check.manifests import audit_text, build_deployment, get_finding_labels
from tests.manifests.rendering import ToolError, run_tool


@pytest.fixture(scope="module")
def chart(tmp_path_factory):
    directory = tmp_path_factory.mktemp("helm") / "web"
    run_tool("helm", "create", directory)
    return directory


@pytest.mark.parametrize(
    "command",
    [["template"], ["install", "--dry-run=client"], ["install", "--dry-run=client", "--debug"]],
    ids=" ".join,
)
def test_new_chart_has_only_notes(chart, command):
    text = run_tool("helm", *command, "shop", chart, "--kubeconfig=/dev/null")
    result = run_check("-", "--json", input=text)
    assert result.exit_code == 0
    findings = get_findings(result)
    assert {(finding["severity"], finding["source"]) for finding in findings} == {
        ("note", "web/templates/deployment.yaml")
    }
    assert text.splitlines()[findings[-1]["line"] - 1].strip() == "- name: web"
    assert json.loads(result.stdout)["skipped"]["Helm test hook"] == 1


def test_error_of_failed_template_is_reported(chart):
    with pytest.raises(ToolError) as caught:
        run_tool("helm", "template", chart, "--set=image=null")
    result = run_check("-", input=str(caught.value))
    assert result.exit_code == 2
    assert "is the output of a command that failed: Error: " in result.stderr


@pytest.mark.parametrize(
    ("hook", "is_skipped"),
    [("test", True), ("test-success", True), ("pre-install, test", False), ("", False)],
)
def test_only_test_hooks_are_skipped(hook, is_skipped):
    deployment = build_deployment(strategy=None, metadata={"annotations": {"helm.sh/hook": hook}})
    assert get_finding_labels(deployment) == ([] if is_skipped else ["note strategy-implicit"])


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_source_comment_applies_only_to_its_document(newline):
    document = json.dumps(build_deployment(strategy=None))
    lines = ["# Source: a.yaml", document, "---", "# Source: empty.yaml", "---", document]
    lines += ["---", "# Source: b.yaml", "# Source: https://example.org", document]
    assert [finding.location.template for finding in audit_text(newline.join(lines))] == [
        "a.yaml",
        "",
        "b.yaml",
    ]
