"""Scaling, rollouts, deletions and evictions fail no request and lose no write.

The tests share one release. They are ordered so that each starts at the size at which the last one ended.
"""

import json
import re

import pytest

from roster.loopback.waiting import wait_until_sync

pytestmark = pytest.mark.timeout(400)


def wait_for_new_pod(release, old_pods):
    old_names = {pod.name for pod in old_pods}
    (new_pod,) = wait_until_sync(
        lambda: [pod for pod in release.list_pods() if pod.name not in old_names and pod.ip]
    )
    return new_pod


def run_roster(release, subcommand, *options):
    return release.namespace.run_roster(subcommand, f"--selector={release.selector}", *options)


def test_rollout_of_broken_pod_stalls_and_is_explained(release, generate_checked_load):
    namespace = release.namespace
    other_volume = {
        "name": "data",
        "persistentVolumeClaim": None,
        "hostPath": {"path": f"/var/lib/roster-tests/{namespace.name}/other"},
    }
    other_bucket = [{"name": "BUCKET_NAME", "value": "other"}]
    patches_and_causes = [
        ({"containers": [{"name": "dn", "image": "localhost/missing:1"}]}, "Image"),
        (
            {"containers": [{"name": "dn", "command": ["false"]}]},
            "dn: (CrashLoopBackOff|exited with status 1)",
        ),
        ({"volumes": [other_volume]}, "other storage"),
        ({"containers": [{"name": role, "env": other_bucket} for role in ("sn", "dn")]}, "other storage"),
    ]
    old_pods = release.scale_and_wait(2)
    epoch = release.get_table()["epoch"]
    with generate_checked_load(namespace):
        for patch, cause in patches_and_causes:
            release.patch_spec({"template": {"spec": patch}})
            new_pod = wait_for_new_pod(release, old_pods)
            wait_until_sync(lambda pod=new_pod: namespace.get_node_info(pod, 5101))
            wait_until_sync(
                lambda pod=new_pod, cause=cause: any(
                    pod.name in line and re.search(cause, line)
                    for line in run_roster(release, "status").stdout.splitlines()
                ),
                describe_state=lambda: run_roster(release, "status").stdout,
            )
            assert run_roster(release, "wait", "--timeout=2").returncode == 1
            assert [pod for pod in release.list_pods() if pod.is_ready] == old_pods
            release.undo_rollout()
            assert release.wait_for_convergence(2) == old_pods
    assert release.get_table()["epoch"] == epoch


def test_pod_that_is_deleted_while_it_starts_does_not_wait_for_sigkill(release):
    namespace = release.namespace
    old_pods = release.scale_and_wait(2)
    release.set_replicas(3)
    new_pod = wait_for_new_pod(release, old_pods)
    namespace.run_kubectl("delete", "pod", new_pod.name, "--grace-period=3600", "--wait=false")
    release.set_replicas(2)
    try:
        wait_until_sync(lambda: new_pod.name not in [pod.name for pod in release.list_pods()], 90)
    finally:  # A pod that is still terminating would block the following tests.
        namespace.run_kubectl("delete", "pod", new_pod.name, "--now", "--wait=false", "--ignore-not-found")


def test_replica_count_flapping(release, generate_checked_load):
    """A third pod is removed as it starts, as its handoff begins, and as soon as it is a member."""
    old_pods = release.scale_and_wait(2)
    with generate_checked_load(release.namespace):
        release.set_replicas(3)
        wait_for_new_pod(release, old_pods)
        release.set_replicas(2)
        for phase in ("hold", "open"):
            with release.watch_table() as tables:
                release.set_replicas(3)
                assert any((table["cause"], table["phase"]) == ("join", phase) for table in tables)
                release.set_replicas(2)
        release.wait_for_convergence(2)


def test_budget_allows_eviction_of_single_replica(release):
    namespace = release.namespace
    (pod,) = release.scale_and_wait(1)
    assert wait_until_sync(lambda: namespace.get_resource("pdb", "hsds")["status"]["disruptionsAllowed"]) == 1
    namespace.evict_pod(pod)
    assert release.wait_for_convergence(1)[0].uid != pod.uid


def test_scale_from_1_to_5_and_back_is_reported(release, generate_checked_load):
    namespace = release.namespace
    release.scale_and_wait(1)
    with generate_checked_load(namespace):
        release.scale_and_wait(5)
        (pod,) = release.scale_and_wait(1)

    epoch = release.get_table()["epoch"]
    for reason in ("HandoffBegan", "HandoffDone"):
        assert any(f"epoch {epoch}" in message.lower() for message in namespace.get_event_messages(reason))
    status = json.loads(run_roster(release, "status", "--json").stdout)
    assert (status["table"]["epoch"], status["table"]["phase"]) == (epoch, "open")
    metrics = namespace.toolbox.fetch_path(f"{pod.ip}:5200", "/metrics")[1].splitlines()
    assert {f"roster_epoch {epoch}.0", "roster_storage_healthy 1.0"} <= set(metrics)


@pytest.mark.parametrize("replicas", [1, 3])
def test_wait_returns_after_rolling_update(release, generate_checked_load, replicas):
    old_names = {pod.name for pod in release.scale_and_wait(replicas)}
    with generate_checked_load(release.namespace):
        release.restart_rollout()
        wait_result = run_roster(release, "wait", "--timeout=180")
        assert wait_result.returncode == 0, wait_result.stderr
        remaining_pods = [pod for pod in release.list_pods() if not pod.is_terminating]
        assert [pod.is_ready and pod.name not in old_names for pod in remaining_pods] == [True] * replicas
        release.wait_for_convergence(replicas)


def test_pod_deletion_and_eviction(release, generate_checked_load):
    deleted_pod, evicted_pod, _ = release.scale_and_wait(3)
    with generate_checked_load(release.namespace):
        release.namespace.run_kubectl("delete", "pod", deleted_pod.name)
        release.wait_for_convergence(3)
        release.namespace.evict_pod(evicted_pod)
        assert evicted_pod.name not in [pod.name for pod in release.wait_for_convergence(3)]


def test_scale_during_rollout(release, generate_checked_load):
    release.scale_and_wait(3)
    with generate_checked_load(release.namespace):
        release.restart_rollout()
        wait_until_sync(lambda: any(pod.is_terminating for pod in release.list_pods()))
        release.set_replicas(2)
        release.wait_for_rollout()
        release.wait_for_convergence(2)


def test_scale_to_zero_and_back(release, generate_checked_load):
    """It runs last: for 2 minutes, conntrack sends a client port that went unanswered to the same old pod."""
    release.scale_and_wait(2)
    with generate_checked_load(release.namespace, "--client-timeout=5", allow_failed_requests=True):
        release.scale_and_wait(0)
        assert release.get_table()["slots"] == []
        release.scale_and_wait(1)
