"""Golden files hold the public surface. Only an explicit edit changes them.

The documents of `/report`, `/status`, the table and `state.json` are those of release 0.1.0, except for
`report-lead-storage`, which has the optional field that was added later, and those of a worker.
"""

import json
from difflib import unified_diff
from pathlib import Path

GOLDEN_DIRECTORY = Path(__file__).with_name("files")


def read_golden(name):
    return json.loads((GOLDEN_DIRECTORY / f"{name}.json").read_text())


def assert_matches_golden(name, actual):
    # Compared as text, since 1 == 1.0 == True in Python.
    actual_lines, expected_lines = (
        json.dumps(document, indent=2, sort_keys=True).splitlines()
        for document in (actual, read_golden(name))
    )
    differences = unified_diff(expected_lines, actual_lines, f"{name}.json", "actual", lineterm="")
    assert actual_lines == expected_lines, "\n".join(differences)
