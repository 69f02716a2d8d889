"""A dn records what it has deleted. That record is false once the key was recreated on another dn."""

import base64

import pytest

from tests.agent_mutation import mutate_agent
from tests.hsds_client import INTEGER_TYPE, HsdsClient

KEY_COUNT = 14
"""Each key moves to a second dn with probability 1/2."""
ATTRIBUTE = {"type": INTEGER_TYPE, "value": 1}
NAMES = ["plain", "one é", "a", "b/c", "encoded"]


async def find_false_tombstones(cluster, client):
    """Delete keys on one dn, recreate them beside a second, move them back, and return the wrong kinds."""

    async def send_request(method, path, body=None, **params):
        return (await client.request(method, path, json=body, params=params)).raise_for_status().json()

    async def create_attributes_and_links():
        for group in groups:
            await send_request("PUT", f"{group}/attributes", {"attributes": dict.fromkeys(NAMES, ATTRIBUTE)})
            await send_request("PUT", f"{group}/links/link", {"h5path": "/"})

    await client.create_domain()
    domains = [f"/domain{index}" for index in range(KEY_COUNT)]
    groups = [f"/groups/{await client.create_group()}" for _ in range(KEY_COUNT)]
    reused_ids = [await client.create_group() for _ in range(KEY_COUNT)]
    await create_attributes_and_links()
    for domain, group, reused_id in zip(domains, groups, reused_ids, strict=True):
        await send_request("PUT", "/", domain=domain)
        await send_request("DELETE", "/", domain=domain)
        await send_request("DELETE", f"{group}/attributes", attr_names="|".join(NAMES), separator="|")
        await send_request("DELETE", f"{group}/links/link")
        await send_request("DELETE", f"/groups/{reused_id}")

    await cluster.scale(2)
    root_ids = [(await send_request("PUT", "/", domain=domain))["root"] for domain in domains]
    await create_attributes_and_links()
    for reused_id in reused_ids:
        await send_request("POST", "/groups", {"id": reused_id, "attributes": {"kept": ATTRIBUTE}})
    await cluster.scale(1)

    wrong_kinds, encoded_name = set(), base64.b64encode(b"encoded").decode()
    for domain, root_id, group, reused_id in zip(domains, root_ids, groups, reused_ids, strict=True):
        create_status = (await client.put("/", params={"domain": domain})).status_code
        await send_request("DELETE", f"{group}/attributes/plain")
        await send_request("DELETE", f"{group}/attributes/one é")
        await send_request("DELETE", f"{group}/attributes", attr_names="a|b/c", separator="|")
        await send_request("DELETE", f"{group}/attributes", attr_names=encoded_name, encoding="base64")
        await send_request("DELETE", f"{group}/links/link")
        is_correct = {
            "domain": (create_status, (await send_request("GET", "/", domain=domain))["root"])
            == (409, root_id),
            "attribute": not (await send_request("GET", f"{group}/attributes"))["attributes"],
            "link": not (await send_request("GET", f"{group}/links"))["links"],
            "object": (await client.get(f"/groups/{reused_id}")).is_success,
        }
        wrong_kinds |= {kind for kind in is_correct if not is_correct[kind]}
        if is_correct["object"]:
            assert await client.read_attribute(reused_id, "kept") == 1
    return wrong_kinds


@pytest.mark.parametrize("is_record_dropped", [True, False], ids=["fenced", "control"])
async def test_key_that_moves_back_has_no_false_tombstone(start_cluster, monkeypatch, is_record_dropped):
    if not is_record_dropped:
        mutate_agent(monkeypatch, "cache.py", '"deleted_ids", "deleted_attrs", "deleted_links", ', "")
    async with start_cluster(1) as cluster, HsdsClient(cluster, cluster.pods[0]) as client:
        wrong_kinds = await find_false_tombstones(cluster, client)
    assert wrong_kinds == (set() if is_record_dropped else {"domain", "attribute", "object"})
