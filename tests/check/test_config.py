"""`--ignore`, `--exclude`, the config file and the pre-commit hook."""

import shlex
from pathlib import Path

import pytest
import yaml

from tests.check.commands import get_findings, run_check, write_manifest
from tests.check.manifests import build_deployment

FILE_NAMES = ["a.yaml", "deploy/a.yaml", "deploy/old/b.json", "old/c.yaml"]
CONFIG_PATH = Path(".roster-check.yaml")


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    """Each file has one warning."""
    monkeypatch.chdir(tmp_path)
    for index, file_name in enumerate(FILE_NAMES):
        write_manifest(
            Path(file_name), build_deployment(replicas=4, strategy=None, metadata={"name": f"w{index}"})
        )


def get_file_names(*arguments):
    return [finding["file"] for finding in get_findings(run_check("--json", *arguments))]


@pytest.mark.parametrize(
    ("pattern", "excluded_indexes"),
    [
        ("a.yaml", [0, 1]),
        ("./a.yaml", [0]),
        ("*.json", [2]),
        ("old", [2, 3]),
        ("old/", [2, 3]),
        ("old/*", [2, 3]),
        ("./old", [3]),
        ("deploy/**", [1, 2]),
        ("deploy/*.yaml", [1]),
        ("**/old/**", [2, 3]),
        ("{cwd}/deploy", [1, 2]),
        (".*", []),
        ("[", []),
        ("", []),
    ],
)
def test_exclude(pattern, excluded_indexes):
    flag = f"--exclude={pattern.format(cwd=Path.cwd())}"
    expected = [name for index, name in enumerate(FILE_NAMES) if index not in excluded_indexes]
    assert get_file_names(".", flag) == get_file_names(*FILE_NAMES, flag) == expected


def test_excluded_chart_is_no_error_but_excluding_all_input_is():
    write_manifest(Path("chart/Chart.yaml"), {"name": "chart"})
    assert run_check(".").exit_code == 2
    assert run_check(".", "--exclude=chart").exit_code == 1
    result = run_check(".", "--exclude=*")
    assert result.exit_code == 2
    assert "no Kubernetes object that is not excluded" in result.stderr


def test_ignore():
    assert run_check(".", "--ignore=probe-port").exit_code == 1
    assert get_file_names(".", "--ignore=probe-port,strategy-implicit") == []
    assert run_check(".", "--ignore=strategy-implicit", "--ignore=probe-port").exit_code == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_add_to_config_lists_and_override_fail_on(encoding):
    CONFIG_PATH.write_text("fail-on: error\r\nexclude:\r\n  - old\r\n", encoding)
    assert get_file_names(".", "--exclude=deploy") == ["a.yaml"]
    assert run_check(".").exit_code == 0
    assert run_check(".", "--fail-on=warning").exit_code == 1


@pytest.mark.parametrize(
    ("text", "exit_code"),
    [
        ("ignore: [strategy-implicit]", 0),
        ("ignore: probe-port, strategy-implicit", 0),
        ("ignore:", 1),
        ("", 1),
    ],
)
def test_config_ignore(text, exit_code):
    CONFIG_PATH.write_text(text)
    assert run_check(".").exit_code == exit_code


def test_config_patterns_are_relative_to_its_directory():
    Path("deploy/check.yaml").write_text("exclude: [./old]")
    assert get_file_names(".", "--config=deploy/check.yaml") == ["a.yaml", "deploy/a.yaml", "old/c.yaml"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nfail_on: error", ":2: fail_on is not a setting; use fail-on, ignore, exclude"),
        ("fail-on: note", ":1: fail-on must be one of error, warning, not 'note'"),
        ("ignore:\n- probe-prot", ":2: ignore[0] has the unknown rule 'probe-prot'; try probe-port"),
        ("exclude: [{a: b}]", ":1: exclude[0] must be a string, not a mapping"),
        ("exclude: [*.json]", ":1: is not valid YAML"),
        ("- ignore", ":1: the document must be a mapping, not a list"),
        ("ignore: []\n---\nexclude: []", ":3: the document follows another"),
    ],
)
def test_invalid_config_exits_2(text, message):
    CONFIG_PATH.write_text(text)
    result = run_check(".")
    assert (result.exit_code, result.stdout) == (2, "")
    assert f"{CONFIG_PATH}{message}" in result.stderr


def test_pre_commit_hook_checks_whole_repository():
    (hook,) = yaml.safe_load((Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text())
    program, command, *arguments = shlex.split(hook["entry"])
    assert (program, command, hook["pass_filenames"]) == ("roster", "check", False)
    assert get_file_names(*arguments, *hook["args"]) == FILE_NAMES
