"""Crashes, partitions and a damaged table. No write is lost, and HSDS recovers without intervention."""

import json
import time
from contextlib import ExitStack

import pytest

from roster.loopback.waiting import wait_until_sync

pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def api_ip(release):
    return release.namespace.get_resource("service/kubernetes", "--namespace=default")["spec"]["clusterIP"]


def kill_daemon_in_phase(release, replicas, phase, *, kill_coordinator):
    """Scale, and kill the daemon of the handoff coordinator, or of another member, in `phase`."""
    with release.watch_table() as tables:
        release.set_replicas(replicas)
        # Every pod must be known beforehand: looking one up takes longer than some phases.
        pods = wait_until_sync(lambda: len(pods := release.list_pods()) == 3 and pods)
        table = next(table for table in tables if table["phase"] == phase)
        members = [slot["uid"] for slot in table["slots"]]
        uid = table["driver"] if kill_coordinator else next(uid for uid in members if uid != table["driver"])
        release.namespace.toolbox.kill_container(next(pod for pod in pods if pod.uid == uid), "roster")
    release.wait_for_convergence(replicas)


@pytest.mark.parametrize("phase", ["hold", "fence", "commit", "open"])
@pytest.mark.parametrize("coordinator_killed_in", ["join", "leave"])
def test_daemon_kill_during_handoff_fails_no_request(
    release, generate_checked_load, coordinator_killed_in, phase
):
    release.scale_and_wait(2)
    with generate_checked_load(release.namespace):
        kill_daemon_in_phase(release, 3, phase, kill_coordinator=coordinator_killed_in == "join")
        kill_daemon_in_phase(release, 2, phase, kill_coordinator=coordinator_killed_in == "leave")


@pytest.mark.parametrize("damage", ["rolled back", "deleted", "emptied"])
def test_damaged_table_is_rebuilt(release, generate_checked_load, damage):
    namespace = release.namespace
    release.scale_and_wait(2 if damage == "rolled back" else 3)
    stale_patch = {"data": {"table": json.dumps(release.get_table())}}
    with generate_checked_load(namespace, allow_failed_requests=True):
        release.scale_and_wait(3)
        epoch = release.get_table()["epoch"]
        if damage == "deleted":
            namespace.run_kubectl("delete", release.table_resource, "--wait=false")
        else:
            patch = stale_patch if damage == "rolled back" else {"data": None}
            namespace.run_kubectl(
                "patch", release.table_resource, "--type=merge", f"--patch={json.dumps(patch)}"
            )
        wait_until_sync(lambda: release.get_table().get("epoch", 0) > epoch)
        release.wait_for_convergence(3)


def wait_for_restart(release, pod, container):
    def has_restarted():
        (current_pod,) = [candidate for candidate in release.list_pods() if candidate.uid == pod.uid]
        return current_pod.restart_counts[container] > pod.restart_counts[container]

    wait_until_sync(has_restarted)
    return release.wait_for_convergence(3)


def test_killed_dn_and_killed_daemon_fail_no_request(release, generate_checked_load):
    """Every call of this load is repeatable, so none may fail."""
    namespace = release.namespace
    pods = release.scale_and_wait(3)
    dn_id = namespace.get_node_info(pods[0])["id"]
    with generate_checked_load(namespace):
        for index, container in enumerate(["dn", "dn", "roster"]):
            namespace.toolbox.kill_container(pods[index], container)
            pods = wait_for_restart(release, pods[index], container)
    wait_until_sync(lambda: dn_id in str(namespace.get_event_messages("DataNodeRestarted")))
    assert namespace.get_event_messages("WritesLost") == []


def test_frozen_dn_is_evicted_and_fails_no_request(release, generate_checked_load):
    namespace = release.namespace
    frozen_pod, *other_pods = release.scale_and_wait(3)
    with generate_checked_load(namespace):
        with namespace.toolbox.freeze_container(frozen_pod, "dn"):
            wait_until_sync(lambda: release.get_member_names() == {pod.name for pod in other_pods})
            time.sleep(3)  # for the new owners to overwrite what the frozen dn has cached or in flight
        release.wait_for_convergence(3)
    wait_until_sync(
        lambda: f"{frozen_pod.name} was evicted" in str(namespace.get_event_messages("MemberEvicted"))
    )


def test_45_second_api_outage_fails_no_request(release, generate_checked_load, api_ip):
    pods = release.scale_and_wait(3)
    with generate_checked_load(release.namespace):
        with ExitStack() as outage:
            for pod in pods:
                outage.enter_context(release.namespace.toolbox.block_traffic(pod, [api_ip]))
            time.sleep(45)
            for pod in pods:
                metrics = release.namespace.toolbox.fetch_path(f"{pod.ip}:5200", "/metrics")[1]
                assert 'roster_watch_healthy{resource="pods"} 0' in metrics
        assert release.wait_for_convergence(3) == pods


def assert_consistent_numbering(namespace, pods):
    """Two READY dns own a key in common unless they share a count and differ in number."""
    serving = [node for pod in pods if (node := namespace.get_node_info(pod)).get("state") == "READY"]
    assert len({node["node_count"] for node in serving}) <= 1, serving
    assert len({node["node_number"] for node in serving}) == len(serving), serving


@pytest.mark.parametrize("partitioned_from", ["peers", "api", "peers and api"])
def test_partitioned_pod_is_never_a_second_owner(release, generate_checked_load, api_ip, partitioned_from):
    namespace = release.namespace
    target_pod, *other_pods = pods = release.scale_and_wait(3)
    peer_ips = [pod.ip for pod in other_pods]
    ips = {"peers": peer_ips, "api": [api_ip], "peers and api": [api_ip, *peer_ips]}[partitioned_from]

    def is_target_evicted():
        assert_consistent_numbering(namespace, pods)
        members = release.get_member_names()
        return members and target_pod.name not in members

    # Each client uses both sides, so a second owner would show as a stale read or a lost write.
    addresses = [f"{pod.ip}:5101" for pod in (target_pod, other_pods[0])]
    with generate_checked_load(
        namespace, "--client-timeout=1", addresses=addresses, allow_failed_requests=True
    ):
        with namespace.toolbox.block_traffic(target_pod, ips):
            if partitioned_from == "api":
                # Its peers renew its lease while the table is unchanged, so force a change.
                namespace.run_kubectl("delete", "pod", other_pods[1].name, "--wait=false")
            wait_until_sync(is_target_evicted, 90)
            wait_until_sync(lambda: namespace.is_serving(f"{other_pods[0].ip}:5101"))
            time.sleep(3)  # for the new owners to receive writes
            assert_consistent_numbering(namespace, pods)
        release.wait_for_convergence(3)
