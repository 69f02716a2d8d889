"""The loss of a whole node, on S3 and under load. These tests need the lab's three nodes."""

import os
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from benchmarks.lab.boot import NODE_NAMES, WORKER_TAINT_KEY
from benchmarks.lab.commands import run_command
from benchmarks.lab.helm_release import HelmRelease, install_chart
from benchmarks.lab.node import LAB_DIRECTORY_VARIABLE, list_worker_nodes
from benchmarks.lab.node_store import configure_chart_for_s3, open_node_store
from roster.loopback.waiting import wait_until_sync

pytestmark = pytest.mark.timeout(400)

ONE_POD_FOR_EACH_NODE = (
    f"tolerations[0].key={WORKER_TAINT_KEY},tolerations[0].operator=Exists",
    "topologySpreadConstraints[0].topologyKey=kubernetes.io/hostname",
    "topologySpreadConstraints[0].maxSkew=1",
    "topologySpreadConstraints[0].whenUnsatisfiable=DoNotSchedule",
    "topologySpreadConstraints[0].nodeTaintsPolicy=Honor",  # a drained node does not count
)


@pytest.fixture(scope="module")
def release(shared_namespace, tmp_path_factory):
    with open_node_store(tmp_path_factory.mktemp("s3")) as (_, endpoint):
        settings = configure_chart_for_s3(shared_namespace, endpoint)
        install_chart(shared_namespace, *settings, *ONE_POD_FOR_EACH_NODE, replicas=len(NODE_NAMES))
        yield HelmRelease(shared_namespace)


@pytest.fixture
def node(release):
    """A node with a member on it. The toolbox and the store are on another."""
    node_names = {pod.node_name for pod in release.wait_for_convergence(3)}
    workers = list_worker_nodes(Path(os.environ[LAB_DIRECTORY_VARIABLE]))
    return next(worker for worker in workers if worker.name in node_names)


@pytest.fixture
def surviving_pods(release, node):
    return [pod for pod in release.list_pods() if pod.node_name != node.name]


@pytest.fixture
def generate_loads(release, surviving_pods, generate_checked_load):
    """No request to a surviving pod may fail. The Service also sends some to the lost pod, which time out."""

    @contextmanager
    def generate_loads():
        addresses = [f"{pod.ip}:5101" for pod in surviving_pods]
        with (
            generate_checked_load(release.namespace, "--client-timeout=1", allow_failed_requests=True),
            generate_checked_load(release.namespace, addresses=addresses),
        ):
            yield
        # For two minutes, a new connection that reuses the port of an unanswered one would go to its pod.
        run_command("conntrack", "--delete", "--proto=tcp", "--state=SYN_SENT", check=False)

    return generate_loads


def wait_for_eviction(release, surviving_pods):
    wait_until_sync(lambda: release.get_member_names() == {pod.name for pod in surviving_pods})
    time.sleep(3)  # for the new owners to overwrite what the lost pod has cached or in flight


def test_partitioned_node_is_evicted_and_rejoins(release, node, surviving_pods, generate_loads):
    pods = release.list_pods()
    with generate_loads():
        with node.drop_packets():
            wait_for_eviction(release, surviving_pods)
        assert release.wait_for_convergence(3) == pods


def test_dead_node_is_evicted_and_rejoins_after_a_reboot(release, node, surviving_pods, generate_loads):
    with generate_loads():
        with node.drop_packets():  # a node that loses power closes no connection
            node.stop()
        try:
            wait_for_eviction(release, surviving_pods)
        finally:
            node.start()
        wait_until_sync(lambda: len(release.get_member_names()) == 3, 120)
        release.wait_for_convergence(3)


def test_drain_fails_no_request(release, node, generate_checked_load):
    namespace = release.namespace
    try:
        with generate_checked_load(namespace):
            flags = ["--ignore-daemonsets", "--delete-emptydir-data", "--timeout=120s"]
            namespace.run_kubectl("drain", node.name, *flags)
            assert node.name not in {pod.node_name for pod in release.wait_for_convergence(3)}
    finally:
        namespace.run_kubectl("uncordon", node.name)
