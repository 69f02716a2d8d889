"""pause, resume, cordon, uncordon and history, against the fake API. No daemon acts on the orders."""

import json

import pytest
from attrs import evolve

from roster.sharding.formats import serialize_versioned
from tests.fakes.api import build_pod_object
from tests.golden.comparison import read_golden
from tests.sharding.test_machine import TABLE

TABLE_PATH = "/api/v1/namespaces/ns/configmaps/blue-table"


def add_lead_pod(api, index, table_name="blue-table", **options):
    pod = build_pod_object(f"hsds-{index}", f"127.0.0.{index + 2}", uid=f"u{index}", **options)
    pod["spec"]["initContainers"] = [{"name": "roster", "args": ["--mode=lead", f"--table={table_name}"]}]
    api.put_pod(pod)
    return pod


@pytest.fixture
def config_map(api):
    """Its table has the members hsds-0 and hsds-1."""
    add_lead_pod(api, 0)
    add_lead_pod(api, 1)
    data = {"table": serialize_versioned(TABLE)}
    api.objects[TABLE_PATH] = {"metadata": {"resourceVersion": "5"}, "data": data}
    return api.objects[TABLE_PATH]


async def test_pause_and_resume_change_only_an_annotation(config_map, invoke_roster):
    assert await invoke_roster("resume") == (0, "Not paused\n")
    exit_code, output = await invoke_roster("pause", "--reason", "disk\x1b[2J")
    note = config_map["metadata"]["annotations"]["roster/paused"]
    assert (exit_code, note.endswith(r"Z: disk\x1b[2J"), "\x1b" in output) == (0, True, False)
    assert f"Already paused {note}" in (await invoke_roster("pause"))[1]
    assert await invoke_roster("resume") == (0, f"Resumed. It was paused {note}\n")
    assert (config_map["metadata"]["annotations"], config_map["data"]) == (
        {},
        {"table": serialize_versioned(TABLE)},
    )


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["pause", "-l", "app=typo"], "no pod matches app=typo in namespace ns"),
        (["pause", "--table", "typo"], "there is no ConfigMap typo in namespace ns"),
        (["pause", "--reason", "x" * 401], "'--reason': it has 401 characters"),
        (["history", "-l", "app=worker"], "has --mode lead"),
        (["resume", "-l", "app=mixed"], "use the tables blue-table, green-table"),
        (["cordon", "hsds-9"], "no pod hsds-9 matches app=hsds"),
        (["cordon", "../secrets/x"], "is not a valid name"),
        (["cordon", "job", "-l", "app=worker"], "has --mode lead"),
    ],
)
async def test_wrong_target_is_named_and_nothing_is_changed(
    api, config_map, invoke_roster, arguments, expected_text
):
    api.put_pod(build_pod_object("job", "127.0.0.9", labels={"app": "worker"}))
    add_lead_pod(api, 2, labels={"app": "mixed"})
    add_lead_pod(api, 3, "green-table", labels={"app": "mixed"})
    exit_code, output = await invoke_roster(*arguments)
    assert (exit_code, expected_text in output, api.request_counts["patch"]) == (2, True, 0), output


@pytest.mark.parametrize(
    ("arguments", "action"),
    [(["pause"], "patch configmaps/blue-table"), (["cordon", "hsds-1"], "patch pods/hsds-1")],
)
async def test_missing_permission_is_named(api, config_map, invoke_roster, arguments, action):
    api.reject_requests(403, predicate=lambda request: request.method == "PATCH")
    exit_code, output = await invoke_roster(*arguments)
    assert (exit_code, f"cannot {action}: permission denied" in output) == (2, True)


async def test_only_ready_member_is_not_cordoned(api, config_map, invoke_roster):
    add_lead_pod(api, 0, is_ready=False)
    exit_code, output = await invoke_roster("cordon", "hsds-1")
    assert (exit_code, "only Ready member" in output, api.request_counts["patch"]) == (1, True, 0)


async def test_cordon_succeeds_only_once_the_pod_is_out_of_table_and_service(api, config_map, invoke_roster):
    async def cordon_pod():
        return await invoke_roster("cordon", "hsds-1", "--timeout=0.1")

    exit_code, output = await cordon_pod()
    assert (exit_code, "hsds-1 has not left the table" in output) == (1, True)
    assert "roster/cordoned" in api.pods["hsds-1"]["metadata"]["annotations"]
    config_map["data"]["table"] = serialize_versioned(evolve(TABLE, slots=TABLE.slots[:1]))
    assert "hsds-1 is still Ready" in (await cordon_pod())[1]
    api.pods["hsds-1"]["status"]["conditions"] = []
    assert (await cordon_pod())[0] == 0

    await invoke_roster("pause")
    exit_code, output = await invoke_roster("uncordon", "hsds-1")
    assert (exit_code, "will join after: roster resume" in output) == (1, True)
    assert api.pods["hsds-1"]["metadata"]["annotations"] == {}


async def test_history(config_map, invoke_roster):
    assert await invoke_roster("history") == (0, "No handoff has been recorded.\n")
    document = read_golden("history")
    config_map["data"]["history"] = json.dumps(document)
    assert (await invoke_roster("history"))[1].splitlines() == [
        "2027-01-02T03:04:05Z  epoch 8  evict hsds-1: its daemon does not answer",
        "  hold     1.003 s  waited: hsds-1 has not acknowledged",
        "  fence    9.012 s  waited: hsds-1 has not fenced; its lease is expiring",
        "  commit   0.014 s",
        "  evicted hsds-1: its daemon does not answer",
        "  ended with 2 members",
    ]
    assert json.loads((await invoke_roster("history", "--json"))[1]) == {"handoffs": document["handoffs"]}
    config_map["data"]["history"] = '{"format": 2}'
    exit_code, output = await invoke_roster("history")
    assert (exit_code, "it has format 2" in output) == (2, True)
