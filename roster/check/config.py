"""The config file, which holds the settings of `--fail-on`, `--ignore` and `--exclude`."""

from pathlib import Path

from attrs import frozen

from roster.check.catalog import FAIL_ON_CHOICES, SUMMARY_BY_RULE, describe_unknown_rule, split_rule_names
from roster.check.documents import decode_text, read_documents
from roster.check.exclusions import Exclusion
from roster.check.fields import Field
from roster.check.sources import read_file

_KEYS = ("fail-on", "ignore", "exclude")


@frozen
class Config:
    fail_on: str = "warning"
    ignored_rules: tuple[str, ...] = ()
    exclusions: tuple[Exclusion, ...] = ()


def read_config(file_name: str) -> Config:
    documents = read_documents(file_name, decode_text(file_name, read_file(file_name)))
    roots = [root for origin, node in documents if (root := Field(origin, node))]
    if not roots:
        return Config()
    if len(roots) > 1:
        raise roots[1].build_error("follows another; a config file has one document")
    (root,) = roots
    for key, value in root.read_mapping().items():
        if key not in _KEYS:
            raise value.build_error(f"is not a setting; use {', '.join(_KEYS)}")
    ignored_rules = []
    for item in _read_items(root["ignore"]):
        for rule in split_rule_names(item.read_string()):
            if rule not in SUMMARY_BY_RULE:
                raise item.build_error(f"has the {describe_unknown_rule(rule)}")
            ignored_rules.append(rule)
    return Config(
        root["fail-on"].read_enum(FAIL_ON_CHOICES, Config().fail_on),
        tuple(ignored_rules),
        tuple(Exclusion(item.read_string(), Path(file_name).parent) for item in _read_items(root["exclude"])),
    )


def _read_items(field: Field) -> list[Field]:
    """Read a list, or one value in its place."""
    return [item for item in (field.read_list() if field.is_list else [field]) if item]
