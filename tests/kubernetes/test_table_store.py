import json

import pytest

from roster.core.revision import Revision
from roster.kubernetes.api import ApiClient, ApiError
from roster.kubernetes.config_map import ConfigMapStore
from roster.sharding.table_store import TableStore
from tests.daemon.test_formats import TABLE, TABLE_TEXT

TABLE_PATH = "/api/v1/namespaces/ns/configmaps/roster"


@pytest.fixture
async def store(api):
    async with ApiClient(api.build_client_config()) as client:
        yield TableStore(ConfigMapStore(client, "roster"))


@pytest.mark.parametrize(
    ("data", "table"), [({"table": TABLE_TEXT}, TABLE), ({}, None), (None, None), ({"table": "{oops"}, None)]
)
async def test_empty_or_malformed_config_map_returns_no_table(api, store, data, table):
    api.objects[TABLE_PATH] = {"metadata": {"resourceVersion": "5"}, "data": data}
    assert await store.read() == (table, Revision("5"))


async def test_newer_table_format_raises_instead_of_being_overwritten(api, store):
    api.objects[TABLE_PATH] = {"metadata": {"resourceVersion": "5"}, "data": {"table": '{"format": 2}'}}
    with pytest.raises(ApiError, match="format 2"):
        await store.read()


async def test_write_sends_resource_version_as_precondition(api, store):
    request_bodies = []
    api.reject_requests(409, predicate=lambda request: not request_bodies.append(json.loads(request.body)))
    assert await store.write(TABLE, "", "5") is None
    assert request_bodies[0]["metadata"] == {"resourceVersion": "5"}
