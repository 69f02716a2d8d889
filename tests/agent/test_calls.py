"""Which calls from an sn to a dn write, and which may be sent twice."""

import pytest

from roster.agent.calls import is_repeatable_call, is_write_call

COLLECTIONS = ("groups", "datasets", "datatypes")

READS = [
    ("GET", "/domains", {"domain": "bucket/a"}, None),
    ("GET", "/chunks/c-1", {"query": "a > 1"}, None),
    ("POST", "/chunks/c-1", {}, {"select": "[0:1]"}),
    ("POST", "/chunks/c-1", {"action": "get"}, None),
    ("POST", "/groups/g-1/links", {}, {"titles": ["a"]}),
    ("POST", "/roots/g-1", {}, {}),
    *(("POST", f"/{name}/1/attributes", {}, {"attr_names": ["a"]}) for name in COLLECTIONS),
]
REPEATABLE_WRITES = [
    ("PUT", "/chunks/c-1", {"select": "[0:1]"}, None),
    ("POST", "/chunks/c-1", {"action": "put"}, None),
    ("DELETE", "/chunks/c-1", {}, None),
    ("PUT", "/datasets/d-1/shape", {}, {"shape": [2]}),
    ("PUT", "/groups/g-1", {}, None),
    ("PUT", "/acls/user", {}, {"read": True}),
    ("PUT", "/acls/shape", {}, None),
    *((method, "/groups/g-1/links", {}, None) for method in ("PUT", "DELETE")),
    *((method, f"/{name}/1/attributes", {}, None) for method in ("PUT", "DELETE") for name in COLLECTIONS),
]
UNREPEATABLE_WRITES = [
    ("PUT", "/datasets/d-1/shape", {}, {"extend": 1}),
    ("PUT", "/chunks/c-1", {"query": "a > 1"}, {"a": 0}),
    ("PUT", "/domains", {}, {"domain": "bucket/a"}),
    ("DELETE", "/domains", {"domain": "bucket/a"}, None),
    *(("POST", f"/{name}", {}, {"id": "1"}) for name in COLLECTIONS),
    *(("DELETE", f"/{name}/1", {}, None) for name in COLLECTIONS),
]


def classify_call(method, path, params, json_body):
    return is_write_call(method, path, params), is_repeatable_call(method, path, params, json_body)


@pytest.mark.parametrize("call", READS, ids=str)
def test_read_is_repeatable(call):
    assert classify_call(*call) == (False, True)


@pytest.mark.parametrize("call", REPEATABLE_WRITES, ids=str)
def test_idempotent_write_is_repeatable(call):
    assert classify_call(*call) == (True, True)


@pytest.mark.parametrize("call", UNREPEATABLE_WRITES, ids=str)
def test_write_with_a_different_second_effect_or_result_is_not_repeatable(call):
    assert classify_call(*call) == (True, False)
