"""The flags of each command, and the JSON of `roster check`."""

import json

import click
from click.testing import CliRunner

from roster.cli.group import roster
from roster.sharding.formats import serialize_versioned
from roster.sharding.history import parse_history
from tests.golden.comparison import GOLDEN_DIRECTORY, assert_matches_golden, read_golden


def describe_parameter(parameter):
    info = parameter.to_info_dict()
    default = info["default"]
    description = {
        "default": f"{default.__name__}()" if callable(default) else default and str(default),
        "variable": info["envvar"],
        "takes_value": not info.get("is_flag"),
        "required": info["required"],
        "repeatable": info["multiple"] or info["nargs"] == -1,
    }
    if choices := info["type"].get("choices"):
        description["choices"] = list(choices)
    return description


def describe_command(command):
    """Leave out the help option, which click caches from whichever context an earlier test used."""
    return {
        " ".join(sorted(parameter.opts + parameter.secondary_opts))
        if isinstance(parameter, click.Option)
        else "ARGUMENT": describe_parameter(parameter)
        for parameter in command.params
    }


def test_flags():
    context = roster.make_context("roster", [], resilient_parsing=True)
    assert context.help_option_names == ["-h", "--help"]
    commands = {"roster": roster}
    commands |= {
        f"roster {name}": roster.get_command(context, name) for name in roster.list_commands(context)
    }
    assert_matches_golden("flags", {name: describe_command(command) for name, command in commands.items()})


def test_check_json(monkeypatch):
    monkeypatch.chdir(GOLDEN_DIRECTORY)
    result = CliRunner().invoke(roster, ["check", "--json", "check-input.yaml"], catch_exceptions=False)
    assert result.exit_code == 1
    assert_matches_golden("check", json.loads(result.stdout))


def test_stored_history_is_read_and_written_unchanged():
    document = read_golden("history")
    assert_matches_golden("history", json.loads(serialize_versioned(parse_history(json.dumps(document)))))
