"""The core is shared by all services, so it names none of their concepts."""

import re
from pathlib import Path

import pytest

import roster.core

HSDS_TERMS = {"sn", "sns", "dn", "dns", "hsds"}


def find_hsds_terms(text):
    """Split snake_case and CamelCase names into words, and return those that are HSDS's terms."""
    return HSDS_TERMS & {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)}


@pytest.mark.parametrize("text", ["sn_port", "Role.DN", "HsdsAdapter", "HSDSNode", "# two dns", '"dn0"'])
def test_term_is_found_inside_names_and_comments(text):
    assert find_hsds_terms(text)


def test_core_contains_no_hsds_term():
    paths = Path(roster.core.__file__).parent.rglob("*.py")
    terms_by_file = {path.name: find_hsds_terms(path.read_text()) for path in paths}
    assert "adapter.py" in terms_by_file
    assert {name: terms for name, terms in terms_by_file.items() if terms} == {}
