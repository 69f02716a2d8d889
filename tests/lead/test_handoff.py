"""Real HSDS and real daemons, through handoffs and the faults that can interrupt them."""

import json
from contextlib import suppress

import trio
from attrs import evolve

from roster.adapters.hsds.nodes import Role
from roster.adapters.hsds.settings import WriteMode
from roster.core.backoff import Backoff
from roster.loopback.load import generate_load
from roster.loopback.local_cluster import BUCKET_NAME
from roster.loopback.waiting import wait_until
from roster.sharding.table import Cause, Phase
from tests.agent_mutation import mutate_agent
from tests.hsds_client import (
    LIGHT_LOAD,
    NO_ERRORS,
    HsdsClient,
    RawConnection,
    get_load_errors,
    get_metric,
    wait_for_members,
    wait_for_metric,
    wait_for_requests,
)

WRITE_BACK = {"write_mode": WriteMode.WRITE_BACK}
SHORT_BACKOFF = {"handoff_backoff": Backoff(max_delay=0.5)}


async def scale_out_and_in(cluster):
    async with generate_load(cluster.get_urls, cluster.credentials, LIGHT_LOAD) as result:
        await cluster.scale(3)
        await wait_for_requests(result)
        await cluster.scale(2)
    return result


async def test_rescale_fails_no_request_and_is_reported(start_cluster, logs):
    async with start_cluster(2, timeouts={"takeover_delay": 30}) as cluster:
        first_pod, epoch = cluster.pods[0], cluster.api.table.epoch + 2
        assert get_load_errors(await scale_out_and_in(cluster)) == NO_ERRORS
        assert get_metric(first_pod, "roster_epoch") == epoch
        assert get_metric(first_pod, "roster_phase", phase="open") == 1
        assert get_metric(first_pod, "roster_handoffs_total", cause="leave", outcome="done") == 1
        assert cluster.api.events[-2:] == [
            ("HandoffBegan", f"epoch {epoch}, phase hold (leave hsds-2)"),
            ("HandoffDone", f"epoch {epoch}, phase open (leave hsds-2): 2 members"),
        ]
        turned_unready = [line for line in logs if line["event"] == "readiness" and not line["ready"]]
        assert [line["reasons"][0].split()[0].rstrip(":") for line in turned_unready] == ["hsds-2"]


async def test_without_the_fence_a_rescale_loses_writes(start_cluster, monkeypatch):
    mutate_agent(monkeypatch, "datanode.py", "self._cache.clear()", "pass")
    async with start_cluster(2) as cluster:
        assert (await scale_out_and_in(cluster)).lost_writes


async def test_daemon_that_is_killed_in_any_phase_fails_no_request(start_cluster):
    async def restart_daemon_in(pod, phase, epoch):
        api = cluster.api
        await api.changed.wait_until(lambda: api.table.epoch > epoch and api.table.phase is phase)
        interruptions.append((phase, api.table.driver == pod.pod.uid))
        await pod.kill_daemon()
        await trio.sleep(0.5)
        await pod.start_daemon()

    interruptions = []
    async with start_cluster(2, timeouts=SHORT_BACKOFF | {"takeover_delay": 5}) as cluster:
        member, driver = cluster.pods
        urls = cluster.get_urls()  # clients also reach the pod that has no daemon
        async with generate_load(lambda: urls, cluster.credentials, LIGHT_LOAD) as result:
            for phase in Phase:
                # SIGTERM makes the dn leave, and its successor joins. Their daemon drives both.
                for pod, change_dn in [(member, driver.stop_node), (driver, driver.start_node)]:
                    async with trio.open_nursery() as nursery:
                        nursery.start_soon(restart_daemon_in, pod, phase, cluster.api.table.epoch)
                        await change_dn(Role.DN)
                    await wait_for_members(cluster, member, pod)
    assert interruptions == [(phase, is_driver) for phase in Phase for is_driver in (False, True)]
    assert get_load_errors(result) == NO_ERRORS


async def test_leave_waits_for_a_slow_flush_and_restarts_nothing(start_cluster, logs):
    slow_storage = {"posix_delay": 0.25, "max_pending_write_requests": 1, "s3_age_time": 60}
    async with (
        start_cluster(2, WRITE_BACK | {"liveness_timeout": 2.5}, min_chunk_size=1, **slow_storage) as cluster,
        HsdsClient(cluster) as client,
    ):
        await client.create_domain()
        dataset_id, nodes = await client.create_dataset(64, 1), list(cluster.pods[1].nodes.values())
        (await client.write_values(dataset_id, 7, 64)).raise_for_status()
        await cluster.scale(1)
        assert list(await client.read_values(dataset_id)) == [7] * 64
        assert [node.process.returncode for node in nodes] == [0, 0]
        # A node that has not started yet, or has stopped, can exceed so short a timeout.
        assert not [line for line in logs if line["event"] == "wedged" and "not listen" not in line["reason"]]
        assert "flush" in dict(cluster.api.events)["HandoffWaiting"]


async def test_object_that_storage_refuses_aborts_a_join_and_is_not_lost(start_cluster):
    timeouts = SHORT_BACKOFF | {"drain_timeout": 2, "flush_timeout": 2}
    async with (
        start_cluster(1, WRITE_BACK, timeouts) as cluster,
        HsdsClient(cluster, cluster.pods[0]) as client,
    ):
        root_id = await client.create_domain()
        (await client.put("/?flush=1", json={})).raise_for_status()
        (stored_path,) = cluster.storage_directory.rglob(".group.json")
        moved_path = stored_path.rename(stored_path.with_suffix(".moved"))
        stored_path.mkdir()
        (await client.write_attribute(root_id, "kept", 1)).raise_for_status()
        await cluster.add_pod()
        await wait_until(
            lambda: "HandoffAbandoned" in dict(cluster.api.events), describe_state=cluster.list_reasons
        )
        assert (
            "hsds-0 still has calls in flight or writes to flush"
            in dict(cluster.api.events)["HandoffAbandoned"]
        )
        assert await client.read_attribute(root_id, "kept") == 1
        stored_path.rmdir()
        moved_path.rename(stored_path)
        await cluster.wait_for_convergence()
        assert "kept" in json.loads(stored_path.read_text())["attributes"]


async def test_read_in_flight_cannot_refill_a_fenced_cache(start_cluster):
    async def read_group():
        statuses.append((await client.get(f"{dn_url}/groups/{root_id}?bucket={BUCKET_NAME}")).status_code)

    statuses = []
    async with start_cluster(1) as cluster, HsdsClient(cluster, cluster.pods[0]) as client:
        (pod,) = cluster.pods
        root_id, dn_url = await client.create_domain(), pod.address.build_url(Role.DN)
        await pod.kill_node(Role.DN)
        await pod.start_node(Role.DN, posix_delay=3.0, log_level="INFO")
        await wait_until(lambda: not pod.is_ready)
        await cluster.wait_for_convergence()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(read_group)
            await wait_until(lambda: f"GET: /groups/{root_id}" in pod.nodes[Role.DN].log_path.read_text())
            table = cluster.api.table
            cluster.api.store_table(evolve(table, epoch=table.epoch + 1, phase=Phase.FENCE, cause=Cause.JOIN))
        await wait_for_members(cluster, pod)
        await trio.sleep(3)
        info = (await client.get(f"{dn_url}/info")).json()
        assert (statuses, info["node"]["node_number"], info["meta_cache_stats"]["count"]) == ([503], 0, 0)


async def test_leave_serves_late_connections_and_does_not_wait_for_a_stalled_client(start_cluster):
    async with start_cluster(2, {"linger": 6}, {"drain_timeout": 100}) as cluster:
        staying_pod, leaving_pod = cluster.pods
        dn_process = leaving_pod.nodes[Role.DN].process
        async with (
            HsdsClient(cluster, leaving_pod) as client,
            await RawConnection.open(cluster, staying_pod) as stalled,
            trio.open_nursery() as nursery,
        ):
            root_id = await client.create_domain()
            await stalled.send_head("POST", "/groups", "Content-Length: 2")
            await stalled.stream.send_all(b"{")
            await wait_for_metric(staying_pod, "roster_gate_in_flight", 1)

            nursery.start_soon(cluster.delete_pod, leaving_pod)
            late_responses = []
            while len(late_responses) < 10:
                response = (
                    await client.write_attribute(root_id, "a", len(late_responses))
                ).raise_for_status()
                late_responses += [response] if dn_process.returncode == 0 else []
                await trio.sleep(0.05)
            assert {response.headers["connection"] for response in late_responses} == {"close"}

            await wait_for_members(cluster, staying_pod)
            await stalled.stream.send_all(b"}")
            assert await stalled.receive_status() == 201


async def test_dn_flushes_before_it_stops_even_with_no_handoff(start_cluster):
    async with (
        start_cluster(1, WRITE_BACK, {"lease": 4}, s3_age_time=60) as cluster,
        HsdsClient(cluster, cluster.pods[0]) as client,
    ):
        (pod,) = cluster.pods
        root_id, table, dn = await client.create_domain(), cluster.api.table, pod.nodes[Role.DN]
        (await client.write_attribute(root_id, "kept", 1)).raise_for_status()
        cluster.api.disconnect_pods(pod.name)
        await pod.stop_node(Role.DN)
        assert (dn.process.returncode, cluster.api.table) == (0, table)
        (stored_path,) = cluster.storage_directory.rglob(".group.json")
        assert "kept" in json.loads(stored_path.read_text())["attributes"]


async def test_network_gives_no_orders(start_cluster):
    async with start_cluster(1) as cluster, HsdsClient(cluster, cluster.pods[0]) as client:
        (pod,) = cluster.pods
        table = cluster.api.table
        for role in Role:
            for method, path in [("DELETE", "/prestop"), ("DELETE", "/%70restop"), ("POST", "/prestop")]:
                assert (await client.request(method, pod.address.build_url(role) + path)).status_code == 404
        for line in [
            b"{",
            b" " * 20_000,
            b'{"role": "head", "node_id": "x"}',
            b'{"role": "dn", "node_id": "x"}',
        ]:
            async with await trio.open_tcp_stream("127.0.0.1", pod.settings.head_port) as stream:
                await stream.send_all(line + b"\n")
                with trio.fail_after(60), suppress(trio.BrokenResourceError):
                    assert await stream.receive_some() == b""
        await client.create_domain()
        assert (pod.is_ready, cluster.api.table) == (True, table)
