"""HSDS with no daemon."""

import json

import pytest

from benchmarks.lab.headless import STOCK_BASE, install_headless

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def namespace(shared_namespace):
    install_headless(shared_namespace, STOCK_BASE, replicas=2, settings={"NODE_SLEEP_TIME": 1})
    return shared_namespace


def test_status_evaluates_stock_hsds_with_only_a_kubeconfig(namespace):
    assert namespace.run_roster("wait", "--selector=app=hsds", "--timeout=90").returncode == 0
    healthy_pod, frozen_pod = namespace.list_pods()

    status = namespace.run_roster("status", "--selector=app=hsds")
    assert status.returncode == 0
    assert all(word in status.stdout for word in ("READY", healthy_pod.name, frozen_pod.name))

    with namespace.toolbox.freeze_container(frozen_pod, "dn"):
        status = namespace.run_roster("status", "--selector=app=hsds", "--json")
    assert status.returncode == 1
    verdict = json.loads(status.stdout)
    assert verdict["cluster_state"] == "WAITING"
    assert (verdict["reasons"][0]["kind"], verdict["reasons"][0]["pod"]) == ("silent", frozen_pod.name)


def test_load_detects_failures_and_lost_writes_of_stock_hsds(namespace, record_property):
    """The control for every zero that the other tests assert."""
    namespace.wait_for_ready_pods(2)
    with namespace.toolbox.generate_load(namespace.get_service_address(), "--client-timeout=5") as result:
        for replicas in (3, 2):
            namespace.run_kubectl("scale", "deployment/hsds", f"--replicas={replicas}")
            namespace.wait_for_ready_pods(replicas)
    record_property("load", repr(result))
    assert result.failed_requests
    assert result.stale_reads
    assert result.lost_writes
