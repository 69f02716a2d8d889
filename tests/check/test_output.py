"""SARIF, GitHub annotations, and text from the input in every format."""

import json
import re
from pathlib import Path
from urllib.parse import unquote

import pytest

from tests.check.commands import get_findings, run_check, write_manifest
from tests.check.manifests import build_deployment, build_resource

FAULTY_MANIFEST = Path(__file__).with_name("faulty.yaml").read_text()
RENDERED_MANIFEST = "---\n# Source: web/templates/app.yaml\n" + json.dumps(build_deployment(strategy=None))
MARKUP = "::error::a,b%0A\n::warning::##[error][link](https://example.org){0}\\\x1b[2J"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def get_sarif_run(*arguments, **options):
    document = json.loads(run_check("--format=sarif", *arguments, **options).stdout)
    assert document["version"] == "2.1.0"
    (run,) = document["runs"]
    return run


def get_sarif_position(result):
    location = result["locations"][0]["physicalLocation"]
    return unquote(location["artifactLocation"]["uri"]), location["region"]["startLine"]


def get_annotations(*arguments, **options):
    """Parse the output as the runner does, into each command's name, properties and message."""
    lines = run_check("--format=github", *arguments, **options).stdout.splitlines()
    matches = filter(None, (re.fullmatch(r"\s*::(\w+) (.*?)::(.*)", line) for line in lines))
    return [
        (match[1], dict(unquote(pair).split("=", 1) for pair in match[2].split(",")), unquote(match[3]))
        for match in matches
    ]


def test_all_formats_have_same_findings():
    path = Path("my app.yaml")
    path.write_text(FAULTY_MANIFEST)
    findings = get_findings(run_check("--format=json", path))
    run = get_sarif_run(path.absolute())
    assert [(item["ruleId"], item["level"], *get_sarif_position(item)) for item in run["results"]] == [
        (item["rule"], item["severity"], item["file"], item["line"]) for item in findings
    ]
    assert {rule["id"] for rule in run["tool"]["driver"]["rules"]} == {item["rule"] for item in findings}
    assert get_annotations(path) == [
        (
            item["severity"].replace("note", "notice"),
            {"file": item["file"], "line": str(item["line"]), "title": item["rule"]},
            f"{item['object']}: {item['problem']}\nFix: {item['fix']}",
        )
        for item in findings
    ]


@pytest.mark.parametrize(
    ("flags", "expected_path"),
    [([], "web/templates/app.yaml"), (["--chart=./charts/shop/"], "charts/shop/templates/app.yaml")],
)
def test_rendered_chart_is_annotated_at_its_template(flags, expected_path):
    (result,) = get_sarif_run("-", *flags, input=RENDERED_MANIFEST)["results"]
    ((_, properties, _),) = get_annotations("-", *flags, input=RENDERED_MANIFEST)
    assert get_sarif_position(result) == (properties["file"], 1) == (expected_path, 1)
    assert f"\n  Source: {expected_path}\n" in run_check("-", *flags, input=RENDERED_MANIFEST).stdout


def test_standard_input_has_no_file_to_annotate():
    text = json.dumps(build_deployment(strategy=None))
    assert [properties for _, properties, _ in get_annotations("-", input=text)] == [
        {"title": "strategy-implicit"}
    ]
    assert list(map(get_sarif_position, get_sarif_run("-", input=text)["results"])) == [("stdin", 1)]


def test_unreadable_file_is_reported_in_each_format():
    write_manifest(Path("a.yaml"), build_deployment())
    Path("b.yaml").write_text("\n*a")
    (invocation,) = get_sarif_run(".")["invocations"]
    ((command, properties, message),) = get_annotations(".")
    assert (command, properties["file"], properties["line"]) == ("error", "b.yaml", "2")
    assert invocation == {
        "executionSuccessful": False,
        "toolExecutionNotifications": [{"level": "error", "message": {"text": message}}],
    }


def test_text_from_input_stays_text():
    path = Path(MARKUP.replace("/", "") + ".yaml")
    workload = build_deployment(strategy=None, metadata={"name": MARKUP})
    write_manifest(path, workload, build_resource("example.org/v1", MARKUP, {}))
    for output_format in "text", "json", "sarif", "github":
        output = run_check(".", MARKUP, f"--format={output_format}").output
        assert output.replace("\n", "").isprintable()
        assert "##[" not in output
        assert len(re.findall(r"^\s*::", output, re.M)) == (2 if output_format == "github" else 0)

    (finding,) = get_findings(run_check(".", "--json"))
    assert (finding["file"], finding["object"]) == (str(path), f"Deployment/{MARKUP}")
    (result,) = get_sarif_run(".")["results"]
    assert get_sarif_position(result)[0] == str(path)
    assert re.fullmatch(r"[\w%.-]+", result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"])
    assert r"\[link\](https://example.org){{0}}\\" in result["message"]["text"]
    ((_, properties, message),) = get_annotations(".")
    assert properties.keys() == {"file", "line", "title"}
    assert message.startswith(r"Deployment/::error::a,b%0A\n::warning::")
