"""Stored documents stay readable, and no received document raises an error other than DecodeError."""

import json
from collections.abc import Hashable
from functools import partial

import attrs
import pytest
from attrs import evolve
from hypothesis import example, given, settings
from hypothesis import strategies as st

from roster.adapters.hsds.adapter import HsdsAdapter
from roster.adapters.hsds.nodes import NodeState, Role, parse_info
from roster.core.pods import Address, Ports, Slot
from roster.daemon.reports import parse_report, parse_status
from roster.serialization import DecodeError, decode, encode
from roster.sharding.formats import UnsupportedFormatError, deserialize_versioned, serialize_versioned
from roster.sharding.persisted_state import PersistedState, load_state, save_state
from roster.sharding.table import Cause, Phase, Table
from tests.daemon.fuzzing import corrupt_document
from tests.golden.comparison import read_golden

TABLE_TEXT = json.dumps(read_golden("table"), separators=(",", ":"))
SLOT = Slot("u0", "hsds-0", Address("127.0.0.2", Ports(http=5200, sn=5102, dn=6101, gate=5101)))
TABLE = Table(7, Phase.OPEN, (SLOT,), "u0", Cause.JOIN, "hsds-1", "hsds-0 is still flushing")
load_table = partial(deserialize_versioned, expected_type=Table)


def test_table_of_format_1_round_trips():
    assert load_table(TABLE_TEXT) == TABLE
    assert json.loads(serialize_versioned(TABLE)) == json.loads(TABLE_TEXT)


def test_state_of_format_1_is_loaded(tmp_path):
    table = {key: value for key, value in json.loads(TABLE_TEXT).items() if key != "format"}
    (tmp_path / "state.json").write_text(json.dumps({"format": 1, "uid": "u9", "table": table}))
    assert load_state(tmp_path) == PersistedState("u9", TABLE)


@pytest.mark.parametrize("content", [b"", b'{"format": 1, "uid', b'{"format": 2}', b"\xff\x00"])
def test_unreadable_state_is_ignored(tmp_path, content):
    (tmp_path / "state.json").write_bytes(content)
    assert load_state(tmp_path) is None


def test_failed_save_raises_and_keeps_the_last_saved_table(tmp_path):
    save_state(tmp_path, PersistedState("u0", TABLE))
    (tmp_path / "state.new").mkdir()
    with pytest.raises(IsADirectoryError):
        save_state(tmp_path, PersistedState("u0", evolve(TABLE, epoch=8)))
    assert load_state(tmp_path) == PersistedState("u0", TABLE)


def test_newer_format_is_distinguished_from_corruption():
    with pytest.raises(UnsupportedFormatError, match="format 2"):
        load_table('{"format": 2}')


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"epoch":7', '"epoch":"7"'),
        ('"epoch":7', '"epoch":-7'),
        ('"open"', '"unknown"'),
        ('"127.0.0.2"', '"example.org/#"'),
        ('"dn":6101', '"dn":70000'),
        ('"dn":6101', '"other":6101'),
        ('"format":1,', ""),
        ('"hsds-1"', r'"\ud800"'),
        ('"slots":[', '"slots":"","other":['),
        ('"ports":{', '"ports":[],"other":{'),
    ],
)
def test_corrupted_table_is_rejected(old, new):
    with pytest.raises(DecodeError):
        load_table(TABLE_TEXT.replace(old, new))


NODE = {"id": "dn-1", "type": "dn", "state": "READY", "node_count": 1, "node_number": 0}
parse_hsds_report = partial(parse_report, adapter=HsdsAdapter())
parse_hsds_status = partial(parse_status, adapter=HsdsAdapter())
# The parser, a valid document, and the parser for the encoded result.
PARSERS = [
    (load_table, json.loads(TABLE_TEXT), partial(decode, expected_type=Table)),
    (
        partial(parse_info, role=Role.DN),
        {"node": NODE, "meta_cache_stats": {"dirty_count": 0}},
        partial(decode, expected_type=NodeState),
    ),
    (parse_hsds_report, read_golden("report-lead-storage"), parse_hsds_report),
    (parse_hsds_status, read_golden("status-handoff"), parse_hsds_status),
]


def assert_immutable(value):
    """No list or other mutable JSON value is left in a field. Only `components` is a mapping."""
    if attrs.has(type(value)):
        for name, item in attrs.asdict(value, recurse=False).items():
            assert_immutable(tuple(item.values()) if name == "components" else item)
    elif isinstance(value, tuple):
        for item in value:
            assert_immutable(item)
    else:
        assert isinstance(value, Hashable)


@pytest.mark.parametrize(("parse", "valid_document", "parse_encoded"), PARSERS)
@settings(max_examples=200)
@given(data=st.data())
def test_corrupted_document_is_rejected_or_round_trips(parse, valid_document, parse_encoded, data):
    parse(json.dumps(valid_document))
    corrupted_text = json.dumps(corrupt_document(data, valid_document))
    try:
        value = parse(corrupted_text)
    except DecodeError, UnsupportedFormatError:
        return
    assert parse_encoded(encode(value)) == value
    assert_immutable(value)
    json.dumps(json.loads(encode(value)), ensure_ascii=False).encode()  # raises for a lone surrogate


@pytest.mark.parametrize("parse", [parse for parse, _, _ in PARSERS])
@given(data=st.binary())
@example(data=b"[" * 100_000)
@example(data=b"1" * 10_000)
def test_random_bytes_are_rejected(parse, data):
    with pytest.raises(DecodeError):
        parse(data)
