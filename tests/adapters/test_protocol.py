"""The daemon serves a service with one component and no table, given only its adapter."""

from contextlib import asynccontextmanager

import pytest
import trio
from attrs import evolve

from roster.core.pods import Pod, Ports
from roster.daemon.context import DaemonContext
from roster.daemon.daemon import open_daemon
from roster.daemon.settings import DaemonSettings
from roster.loopback.memory_api import MemoryApi, MemoryApiClient
from roster.loopback.waiting import wait_until
from tests.adapters.example_adapter import WorkerAdapter
from tests.fakes.daemon import DaemonRunner, choose_loopback_subnet
from tests.fakes.server import serve

PORTS = Ports(http=15200, worker=18080)


class WorkerPod(DaemonRunner):
    def __init__(self, nursery, api, name, host):
        super().__init__(nursery, name, host, PORTS)
        self.api, self.pod = api, Pod(name, f"uid-{name}", self.address)
        self.state = {"id": name, "is_stalled": False, "job_count": 0, "routes": ["w0", "w1"]}

    @asynccontextmanager
    async def open_daemon(self):
        settings = DaemonSettings(
            pod_name=self.name, ports=PORTS, bind_address=self.host, liveness_timeout=10
        )
        context = DaemonContext(settings, MemoryApiClient(self.api, self.name))
        async with open_daemon(context, WorkerAdapter(context.snapshot)) as daemon:
            yield daemon

    async def start(self):
        _, self.worker_scope = await self.nursery.start(
            serve, lambda _, reply: reply.send(self.state), self.host, PORTS["worker"]
        )
        self.api.put_pod(self.pod)
        await self.start_daemon()


@pytest.fixture
def pods(nursery, logs):
    api, subnet = MemoryApi(), choose_loopback_subnet()
    return [WorkerPod(nursery, api, f"w{index}", f"{subnet}.{index + 1}") for index in range(2)]


async def start_pods(pods):
    for pod in pods:
        await pod.start()
    await wait_for_all(
        pods, lambda pod: pod.is_ready and len(pod.status.members) == len(pods) and not pod.reasons
    )


async def wait_for_all(pods, condition):
    await wait_until(lambda: all(map(condition, pods)), 10, poll_interval=0.1)


async def test_verdict_has_adapter_reasons_and_probe_errors(fast_clock, pods):
    await start_pods(pods)
    status = (await pods[0].send_get("/status")).json()
    assert (status["cluster_state"], status["table"]) == ("READY", None)
    assert [member["worker"] for member in status["members"]] == [pod.state for pod in pods]

    pods[1].state["is_stalled"] = True
    await wait_for_all(pods, lambda pod: pod.reasons == {("stalled", "w1", "worker")})
    metrics = await pods[0].fetch_metrics()
    assert metrics["roster_reasons", "stalled"] == metrics["roster_cluster_state", "WAITING"] == 1
    assert metrics["roster_poll_errors_total", "worker"] == 0
    assert [pod.is_ready for pod in pods] == [True, False]

    pods[1].worker_scope.cancel()
    await wait_for_all(pods, lambda pod: pod.reasons == {("silent", "w1", "worker")})


async def test_pod_is_admitted_once_every_member_routes_to_it(fast_clock, pods):
    old_pod, new_pod = pods
    old_pod.state["routes"] = ["w0"]
    await start_pods([old_pod])
    await new_pod.start()
    await trio.sleep(10)
    response = await new_pod.send_get("/readyz")
    assert (response.status_code, response.text) == (503, "WAITING\nw0 worker: has no route to this pod\n")

    old_pod.state["routes"] = ["w0", "w1"]
    await wait_for_all(pods, lambda pod: pod.is_ready)
    old_pod.state["routes"] = ["w0"]
    await trio.sleep(10)
    assert (await new_pod.send_get("/readyz")).status_code == 200


async def test_admission_follows_a_member_that_is_not_the_successor(fast_clock, nursery, logs):
    api, subnet, names = MemoryApi(), choose_loopback_subnet(), ["w0", "w1", "w2", "w3"]
    pods = [WorkerPod(nursery, api, name, f"{subnet}.{index + 1}") for index, name in enumerate(names)]
    for pod in pods:
        pod.state["routes"] = names[:3] if pod is pods[1] else names
    await start_pods(pods[:3])
    await pods[3].start()
    await trio.sleep(10)
    assert not pods[3].is_ready
    pods[1].state["routes"] = names
    await wait_for_all(pods, lambda pod: pod.is_ready)


async def test_liveness_fails_after_timeout_until_the_component_restarts(fast_clock, pods):
    async def fetch_liveness_statuses():
        return [(await pod.send_get("/livez/worker")).status_code for pod in pods]

    await start_pods(pods)
    pods[1].state["is_stalled"] = True
    await trio.sleep(9)
    assert await fetch_liveness_statuses() == [200, 200]
    await trio.sleep(6)
    assert await fetch_liveness_statuses() == [200, 503]
    pods[1].state["id"] = "restarted"
    await trio.sleep(3)
    assert await fetch_liveness_statuses() == [200, 200]
    assert (await pods[1].send_get("/livez/dn")).status_code == 404


async def test_terminating_pod_is_unready_and_its_daemon_runs_until_drained(fast_clock, pods):
    remaining_pod, terminating_pod = pods
    terminating_pod.state["job_count"] = 2
    await start_pods(pods)
    terminating_pod.api.put_pod(evolve(terminating_pod.pod, is_terminating=True))
    terminating_pod.request_daemon_stop()
    await trio.sleep(20)
    assert (await terminating_pod.send_get("/readyz")).text == "WAITING\nw1: is not a member\n"
    assert [member.pod for member in remaining_pod.status.members] == ["w0"]
    assert not terminating_pod.daemon_exited.is_set()
    terminating_pod.state["job_count"] = 0
    await wait_until(terminating_pod.daemon_exited.is_set, 5, poll_interval=0.1)
