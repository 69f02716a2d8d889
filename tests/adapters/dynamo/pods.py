"""Pods of fake Dynamo workers, each with a real daemon, and their frontends."""

from itertools import count

from attrs import evolve

from roster.adapters.dynamo.adapter import DynamoAdapter, DynamoSettings
from roster.adapters.worker.sidecar import open_sidecar
from roster.core.pods import Pod, Ports
from roster.daemon.context import DaemonContext
from roster.daemon.settings import DaemonSettings
from roster.loopback.memory_api import MemoryApi, MemoryApiClient
from roster.loopback.waiting import wait_until
from tests.adapters.dynamo.fakes import WORKER_PORT, FakeFrontend, FakeWorker
from tests.fakes.daemon import DaemonRunner, choose_loopback_subnet

PORTS = Ports(http=61520)


class FakeDynamo:
    def __init__(self, nursery):
        self.nursery, self.worker_api, self.frontend_api = nursery, MemoryApi(), MemoryApi()
        self._subnet, self._indexes = choose_loopback_subnet(), count(1)

    async def start_frontend(self, *workers, **pod_fields):
        """Start a frontend that routes to `workers`."""
        index = next(self._indexes)
        frontend = FakeFrontend(
            self.nursery, self.frontend_api, f"frontend-{index}", f"{self._subnet}.{index}"
        )
        for worker in workers:
            frontend.register_worker(worker)
        await frontend.start()
        frontend.publish_pod(**pod_fields)
        return frontend

    async def create_pod(self):
        """Start a worker, but not its daemon."""
        index = next(self._indexes)
        pod = WorkerPod(self, f"worker-{index}", f"{self._subnet}.{index}", instance_id=2**63 + index)
        await pod.worker.start()
        return pod


class WorkerPod(DaemonRunner):
    def __init__(self, dynamo, name, host, instance_id):
        super().__init__(dynamo.nursery, name, host, PORTS)
        self._dynamo, self.worker = dynamo, FakeWorker(dynamo.nursery, host, instance_id)
        self.hook_result = None
        dynamo.worker_api.put_pod(Pod(name, f"uid-{name}", self.address))

    def open_daemon(self):
        settings = DaemonSettings(service="dynamo", pod_name=self.name, ports=PORTS, bind_address=self.host)
        context = DaemonContext(settings, MemoryApiClient(self._dynamo.worker_api, self.name))
        adapter = DynamoAdapter(
            context,
            DynamoSettings(worker_port=WORKER_PORT, worker_host=self.host),
            MemoryApiClient(self._dynamo.frontend_api, self.name),
        )
        return open_sidecar(context, adapter)

    async def wait_until_ready(self):
        await wait_until(lambda: self.is_ready, describe_state=lambda: self.status)

    async def wait_for_reason(self, text):
        """Return the readiness failure that contains `text`."""
        snapshot = self.daemon.snapshot
        return await wait_until(
            lambda: next((reason for reason in snapshot.readiness_failures if text in reason.detail), None),
            describe_state=lambda: snapshot.readiness_failures,
        )

    async def fetch_probe_codes(self):
        """Return the status codes for the sidecar's probe and for the worker container's."""
        return tuple([(await self.send_get(path)).status_code for path in ("/readyz", "/readyz/worker")])

    def delete(self, grace_period=600):
        """Mark the pod as terminating and call its preStop hook, as the kubelet does."""
        api = self._dynamo.worker_api
        api.put_pod(evolve(api.pods[self.name], is_terminating=True, deletion_grace_period=grace_period))

        async def call_hook():
            self.hook_result = (await self.send_get("/drained")).text.strip()

        self.nursery.start_soon(call_hook)

    async def wait_until_drained(self):
        assert await wait_until(lambda: self.hook_result) == "DRAINED"
