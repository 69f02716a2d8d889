"""Each format that roster reads decodes from its golden file, and encodes to the same document."""

import json

import pytest

from roster.adapters.hsds.adapter import HsdsAdapter
from roster.daemon.reports import parse_report, parse_status
from roster.serialization import encode
from roster.sharding.formats import deserialize_versioned, serialize_versioned
from roster.sharding.persisted_state import load_state, save_state
from roster.sharding.table import Table
from tests.golden.comparison import assert_matches_golden, read_golden


@pytest.mark.parametrize(
    ("name", "parse"),
    [
        ("status-observe", parse_status),
        ("status-lead", parse_status),
        ("status-handoff", parse_status),
        ("report-observe", parse_report),
        ("report-lead", parse_report),
        ("report-lead-storage", parse_report),
    ],
)
def test_endpoint_document_round_trips(name, parse):
    decoded = parse(json.dumps(read_golden(name)), HsdsAdapter())
    assert_matches_golden(name, json.loads(encode(decoded)))


def test_table_round_trips():
    decoded = deserialize_versioned(json.dumps(read_golden("table")), Table)
    assert_matches_golden("table", json.loads(serialize_versioned(decoded)))


def test_state_file_round_trips(tmp_path):
    state_path = tmp_path / "state.json"
    state_path.write_text(json.dumps(read_golden("state")))
    decoded = load_state(tmp_path)
    state_path.unlink()
    save_state(tmp_path, decoded)
    assert_matches_golden("state", json.loads(state_path.read_text()))
