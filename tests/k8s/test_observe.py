"""The observe example, beside headless HSDS."""

import json
import signal
import time

import pytest

from benchmarks.lab.headless import OBSERVE_BASE, install_headless
from roster.loopback.waiting import wait_until_sync

pytestmark = pytest.mark.timeout(300)

SHORT_TIMEOUTS_PATCH = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: hsds}
spec:
  template:
    spec:
      terminationGracePeriodSeconds: 3
      initContainers:
        - {name: roster, env: [{name: ROSTER_WEDGE_LIMIT, value: "10"}]}
      containers:
        - {name: sn, livenessProbe: {initialDelaySeconds: 0, periodSeconds: 3}}
        - {name: dn, livenessProbe: {initialDelaySeconds: 0, periodSeconds: 3}}
"""


def install_observed(namespace, replicas, **options):
    patches = [{"patch": SHORT_TIMEOUTS_PATCH}]
    options = {"replicas": replicas, "settings": {"NODE_SLEEP_TIME": 1}, "patches": patches, **options}
    install_headless(namespace, OBSERVE_BASE, **options)


def do_all_report(namespace, pods, state):
    return all(namespace.get_daemon_status(pod).get("cluster_state") == state for pod in pods)


def install_and_wait(namespace, replicas):
    install_observed(namespace, replicas)
    pods = namespace.wait_for_ready_pods(replicas)
    wait_until_sync(lambda: do_all_report(namespace, pods, "READY"))
    return pods


def exec_in_pod(namespace, pod, *command, container="roster"):
    return namespace.run_kubectl("exec", pod.name, f"--container={container}", "--", *command)


@pytest.mark.parametrize("replicas", [1, 3])
def test_ready_implies_every_node_serves(shared_namespace, replicas):
    namespace = shared_namespace
    pods = install_and_wait(namespace, replicas)

    assert sorted(namespace.get_node_info(pod)["node_number"] for pod in pods) == list(range(replicas))
    for pod in pods:
        assert [namespace.get_node_info(pod, port)["state"] for port in (5101, 6101)] == ["READY", "READY"]
        assert len(namespace.get_daemon_status(pod)["members"]) == replicas
        assert namespace.is_serving(f"{pod.ip}:5101")
    wait_until_sync(lambda: namespace.is_serving(namespace.get_service_address()), 5)


def test_commands_work_outside_and_inside_a_pod(shared_namespace):
    namespace = shared_namespace
    pods = install_and_wait(namespace, 3)

    external_result = namespace.run_roster("status")
    assert external_result.returncode == 0
    for output in (external_result.stdout, exec_in_pod(namespace, pods[0], "roster", "status")):
        assert "READY" in output
        assert all(pod.name in output for pod in pods)
    assert "READY" in exec_in_pod(namespace, pods[0], "roster", "probe")
    assert (
        'roster_cluster_state{state="READY"} 1'
        in namespace.toolbox.fetch_path(f"{pods[0].ip}:5200", "/metrics")[1]
    )


def test_daemon_runs_as_non_root_on_read_only_filesystem(shared_namespace):
    pod = install_and_wait(shared_namespace, 3)[0]
    script = "import os; print(os.getuid() != 0, os.statvfs('/').f_flag & os.ST_RDONLY != 0)"
    assert exec_in_pod(shared_namespace, pod, "python", "-c", script).split() == ["True", "True"]


def test_liveness_restarts_only_the_frozen_dn(shared_namespace, record_property):
    namespace = shared_namespace
    frozen_pod, *other_pods = pods = install_and_wait(namespace, 3)

    namespace.toolbox.kill_container(frozen_pod, "dn", signal.SIGSTOP)
    started_at = time.monotonic()
    wait_until_sync(lambda: do_all_report(namespace, pods, "WAITING"), 10)
    record_property("detection by every daemon", f"{time.monotonic() - started_at:.1f} s")
    for pod in other_pods:
        assert ("silent", frozen_pod.name) in [
            (reason["kind"], reason["pod"]) for reason in namespace.get_reasons(pod)
        ]
    status_code, body = namespace.toolbox.fetch_path(f"{other_pods[0].ip}:5200", "/readyz")
    assert status_code == 503
    assert frozen_pod.name in body

    wait_until_sync(lambda: do_all_report(namespace, pods, "READY"))
    frozen_pod.restart_counts["dn"] += 1
    assert [pod.restart_counts for pod in namespace.wait_for_ready_pods(3)] == [
        pod.restart_counts for pod in pods
    ]


def test_node_passes_liveness_while_daemon_is_frozen(shared_namespace):
    namespace = shared_namespace
    pod = install_and_wait(namespace, 3)[0]
    sn, _ = namespace.get_resource("pod", pod.name)["spec"]["containers"]

    with namespace.toolbox.freeze_container(pod, "roster"):
        assert exec_in_pod(namespace, pod, *sn["livenessProbe"]["exec"]["command"], container="sn") == ""
    assert namespace.list_pods()[0].restart_counts == pod.restart_counts


def test_missing_permission_is_reported_and_members_are_kept(shared_namespace):
    namespace = shared_namespace
    pods = install_and_wait(namespace, 3)

    def find_pods_reporting_watch_error():
        return [pod for pod in pods if "watch pods" in json.dumps(namespace.get_daemon_status(pod))]

    # That leaves the `list` that HSDS itself needs. A watch is refused only when it is renewed.
    namespace.run_kubectl("delete", "role/roster-observe")
    pod = wait_until_sync(find_pods_reporting_watch_error)[0]
    assert len(namespace.get_daemon_status(pod)["members"]) == 3
    assert namespace.toolbox.fetch_path(f"{pod.ip}:5200", "/readyz")[0] == 200

    install_and_wait(namespace, 3)
    wait_until_sync(lambda: not find_pods_reporting_watch_error())
    assert [pod.restart_counts for pod in namespace.list_pods()] == [pod.restart_counts for pod in pods]


def test_rollout_to_hsds_1_0_0_stalls(shared_namespace):
    namespace = shared_namespace
    old_names = {pod.name for pod in install_and_wait(namespace, 3)}

    install_observed(namespace, 3, hsds_version="1.0.0")
    (new_pod,) = wait_until_sync(
        lambda: [pod for pod in namespace.list_pods() if pod.name not in old_names and pod.ip]
    )
    wait_until_sync(lambda: namespace.get_node_info(new_pod))
    assert namespace.run_roster("wait", "--timeout=5").returncode == 1
    assert ("not-ready", new_pod.name) in [
        (reason["kind"], reason["pod"]) for reason in namespace.get_reasons(new_pod)
    ]
    assert {pod.name for pod in namespace.list_pods() if not pod.is_terminating} == old_names | {new_pod.name}
    assert new_pod.name not in [pod.name for pod in namespace.list_pods() if pod.is_ready]


def test_hsds_1_0_0_answers_info_yet_is_reported_unready(namespace):
    install_observed(namespace, 1, hsds_version="1.0.0")
    (pod,) = wait_until_sync(
        lambda: [
            pod
            for pod in namespace.list_pods()
            if pod.ip and namespace.get_node_info(pod) and namespace.get_node_info(pod, 5101)
        ]
    )

    wait_until_sync(
        lambda: [reason["kind"] for reason in namespace.get_reasons(pod)] == ["not-ready", "not-ready"], 10
    )
    assert not namespace.is_serving(f"{pod.ip}:5101")
    assert not namespace.list_pods()[0].is_ready
    status = namespace.run_roster("status")
    assert status.returncode == 1
    assert f"{pod.name} dn: says WAITING" in status.stdout
