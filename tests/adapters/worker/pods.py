"""A worker's pod on loopback: a job server in a child process, and its daemon as a task."""

import httpx
import trio
from attrs import evolve

from roster.adapters.worker.adapter import POD_HOST, GenericWorkerAdapter, WorkerSettings
from roster.adapters.worker.sidecar import open_sidecar
from roster.core.pods import Pod, Ports
from roster.daemon.context import DaemonContext
from roster.daemon.settings import DaemonSettings
from roster.loopback.memory_api import MemoryApiClient
from roster.loopback.waiting import wait_until
from tests.adapters.worker.processes import JobServer
from tests.fakes.daemon import DaemonRunner

# Above the ephemeral range. Each test has its own subnet.
PORTS = Ports(http=61520)
LINGER = 0.2


class Hook:
    """A request for /drained in progress."""

    def __init__(self, pod):
        self.result = None
        pod.nursery.start_soon(self._send_request, pod)

    async def wait_for_result(self):
        return await wait_until(lambda: self.result, 30)

    async def _send_request(self, pod):
        response = await pod.send_get("/drained")
        assert response.status_code == 200
        self.result = response.text.strip()


class WorkerPod(DaemonRunner):
    def __init__(self, nursery, api, name, host):
        super().__init__(nursery, name, host, PORTS)
        self.api, self.cluster = api, MemoryApiClient(api, name)
        api.put_pod(Pod(name, f"uid-{name}", self.address))

    async def start(self, protocol="http", *server_options, server_host=None, **settings):
        self.server = await JobServer().start(
            self.nursery, protocol, server_host or self.host, *server_options
        )
        await self.start_daemon(**settings)
        return self

    def open_daemon(
        self, scheme=None, path=None, port=None, metric="", metrics_path="/metrics", linger=LINGER
    ):
        scheme, port = scheme or self.server.protocol, port or self.server.port
        path = path or ("/healthz" if scheme == "http" else "")
        metrics_url = httpx.URL(f"http://{POD_HOST}:{self.server.metrics_port}{metrics_path}")
        settings = WorkerSettings(
            health_url=httpx.URL(f"{scheme}://{POD_HOST}:{port}{path}"),
            worker_port=port,
            metrics_url=metrics_url if metric else None,
            in_flight_metric=metric,
            linger=linger,
        )
        daemon_settings = DaemonSettings(
            service="worker", pod_name=self.name, ports=PORTS, bind_address=self.host, liveness_timeout=0.1
        )
        context = DaemonContext(daemon_settings, self.cluster)
        self.adapter = GenericWorkerAdapter(context, settings)
        return open_sidecar(context, self.adapter)

    async def wait_until_ready(self):
        await wait_until(lambda: self.is_ready, describe_state=lambda: self.status)
        return self

    async def wait_for_reason(self, text):
        return await wait_until(
            lambda: next((reason for reason in self.status.reasons if text in str(reason)), None),
            describe_state=lambda: self.status,
        )

    async def fetch_status_code(self, path):
        return (await self.send_get(path)).status_code

    def delete(self, grace_period=600, is_watch_notified=True):
        pod = evolve(self.api.pods[self.name], is_terminating=True, deletion_grace_period=grace_period)
        if is_watch_notified:
            self.api.put_pod(pod)
        else:
            self.api.pods[self.name] = pod

    def call_hook(self):
        return Hook(self)

    async def assert_drain_continues(self, *hooks):
        """Let the drain poll several times, from well after the linger period on."""
        await trio.sleep(2 * LINGER)
        count_in_flight, counts = self.adapter.count_in_flight, []

        async def record_count():
            counts.append(await count_in_flight())
            return counts[-1]

        self.adapter.count_in_flight = record_count
        await wait_until(lambda: len(counts) >= 3 or any(hook.result for hook in hooks))
        del self.adapter.count_in_flight
        assert [hook.result for hook in hooks] == [None] * len(hooks)
