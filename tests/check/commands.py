"""Runs `roster check` in this process."""

import json

import yaml
from click.testing import CliRunner

from roster.cli.group import roster


def run_check(*arguments, **options):
    return CliRunner().invoke(roster, ["check", *map(str, arguments)], catch_exceptions=False, **options)


def write_manifest(path, *objects):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.dump_all(objects, Dumper=yaml.CSafeDumper))


def get_findings(result):
    return json.loads(result.stdout)["findings"]
