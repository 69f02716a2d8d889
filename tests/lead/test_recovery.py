"""A daemon reports a failure of its state directory, and recovers without a restart."""

import json

import pytest
from attrs import evolve

from roster.loopback.waiting import wait_until
from roster.sharding.table import Cause, Phase
from tests.fakes.daemon import send_get


async def wait_for_json(pod, path, condition, port_name="http"):
    document = None

    async def check_document():
        nonlocal document
        document = (await send_get(pod.address, path, port_name)).json()
        return condition(document)

    await wait_until(check_document, 20, poll_interval=0.05, describe_state=lambda: document)
    return document


def begin_handoff(cluster):
    """Store a table that every member must save."""
    table = cluster.api.table
    cluster.api.store_table(evolve(table, epoch=table.epoch + 1, phase=Phase.HOLD, cause=Cause.JOIN))


# Permission bits do not restrict root. The first failure also prevents unlink, as a read-only mount does.
@pytest.mark.parametrize("failure", ["directory is a file", "directory is missing"])
async def test_unsaved_table_is_not_acknowledged_until_the_directory_is_writable(
    start_cluster, logs, failure
):
    async with start_cluster(1) as cluster:
        (pod,) = cluster.pods
        state_directory, saved_epoch = pod.settings.state_directory, cluster.api.table.epoch
        moved_directory = state_directory.rename(state_directory.with_suffix(".moved"))
        if failure == "directory is a file":
            state_directory.touch()
        begin_handoff(cluster)

        status = await wait_for_json(pod, "/status", lambda status: status["warnings"])
        (warning,) = status["warnings"]
        assert warning.startswith(f"cannot save {state_directory}/state.json: ")
        assert (status["cluster_state"], status["table"]["epoch"]) == ("WAITING", saved_epoch)
        readiness = await send_get(pod.address, "/readyz")
        assert (readiness.status_code, readiness.text) == (503, f"WAITING\n{pod.name}: {warning}\n")
        await wait_for_json(pod, "/info", lambda info: info["node"]["node_number"] == -1, "dn")
        member_status = (await send_get(pod.address, "/report")).json()["standing"]
        assert (member_status["stamp"], member_status["acknowledged"]) == ([0, 0], False)
        assert cluster.api.table.phase is Phase.HOLD
        assert (await send_get(pod.address, "/livez/dn")).status_code == 200

        state_directory.unlink(missing_ok=True)
        moved_directory.rename(state_directory)
        await cluster.wait_for_convergence()
        assert (await send_get(pod.address, "/status")).json()["warnings"] == []
        saved_table = json.loads((state_directory / "state.json").read_text())["table"]
        assert (saved_table["epoch"], saved_table["phase"]) == (saved_epoch + 1, "open")
    assert [line["event"] for line in logs].count("state not saved") == 1


async def test_peers_evict_a_member_that_cannot_save_and_readmit_it(start_cluster):
    async with start_cluster(2, timeouts={"lease": 2, "drain_timeout": 1}) as cluster:
        healthy_pod, faulty_pod = cluster.pods
        state_directory = faulty_pod.settings.state_directory
        moved_directory = state_directory.rename(state_directory.with_suffix(".moved"))
        begin_handoff(cluster)
        await wait_for_json(
            healthy_pod, "/status", lambda status: status["cluster_state"] == "READY" and status["candidates"]
        )
        assert [slot.pod for slot in cluster.api.table.slots] == [healthy_pod.name]
        moved_directory.rename(state_directory)
        await cluster.wait_for_convergence()
