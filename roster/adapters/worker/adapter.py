"""The adapter for any worker that has a health URL."""

from collections.abc import Collection, Iterable
from math import inf

import httpx
import trio
from attrs import evolve, frozen

from roster import defaults
from roster.adapters.worker.health import check_health
from roster.adapters.worker.in_flight_metric import InFlightMetric
from roster.adapters.worker.sidecar import WorkerSidecar
from roster.adapters.worker.sockets import describe_listening_ports, list_client_idle_seconds, list_clients
from roster.core.pods import Pod
from roster.core.probes import ProbeError, ProbeErrorKind, ProbeResult
from roster.daemon.context import DaemonContext

POD_HOST = "pod.invalid"
"""Stands for the pod's own address in a URL that was given without a host."""
METRIC_CHECK_INTERVAL = 60.0
FAILING_METRIC_CHECK_INTERVAL = 5.0


@frozen(kw_only=True)
class WorkerSettings:
    health_url: httpx.URL
    worker_port: int
    """The port on which work arrives. Its connections count as work if there is no metric."""
    metrics_url: httpx.URL | None = None
    in_flight_metric: str = ""
    linger: float = defaults.WORKER_LINGER


class GenericWorkerAdapter(WorkerSidecar):
    def __init__(self, context: DaemonContext, settings: WorkerSettings) -> None:
        super().__init__(context)
        self._settings = settings
        self._metric = InFlightMetric(settings.in_flight_metric)
        self._pod_host = ""
        self._busy_at = -inf

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(super().run)
            if self._settings.metrics_url:
                nursery.start_soon(self._run_metric_check_loop, self._settings.metrics_url)

    async def probe_worker(self) -> ProbeResult:
        url = self._settings.health_url
        # Clients use the pod's address, so a worker that listens on loopback alone must not pass.
        if url.host == POD_HOST and not self._find_pod_host():
            return ProbeError(
                ProbeErrorKind.NO_RESPONSE, "is not probed until the API shows the pod's address"
            )
        result = await check_health(self._resolve_host(url))
        if isinstance(result, ProbeError) and result.kind is ProbeErrorKind.REFUSED:
            return evolve(result, detail=f"{result.detail}; {describe_listening_ports()}")
        return result

    def get_warnings(self, pods: Collection[Pod]) -> Iterable[str]:
        if self._metric.error:
            effect = "counts connections" if self._metric.is_misconfigured else "waits for it"
            yield f"--in-flight-metric cannot be read, so a drain {effect}: {self._metric.error}"

    async def wait_until_unrouted(self) -> None:
        """Nothing that the daemon may read shows that, so `can_receive_work` applies the linger period."""
        await trio.lowlevel.checkpoint()

    def can_receive_work(self, started_at: float) -> bool:
        """A connection outlives the pod's endpoint, so its client must be idle for the linger period too."""
        now, linger = trio.current_time(), self._settings.linger
        if now < started_at + linger:
            return True
        idle_seconds = list_client_idle_seconds(self._settings.worker_port, default=now - self._busy_at)
        return any(seconds < linger for seconds in idle_seconds)

    async def count_in_flight(self) -> tuple[int, str] | None:
        if url := self._settings.metrics_url:
            job_count = await self._read_metric(url)
            if job_count != 0:
                self._busy_at = trio.current_time()
            if job_count is not None:
                return job_count, "jobs"
            if not (self._metric.is_misconfigured or self.is_worker_stopped):
                return None  # a job needs no connection, so their absence proves nothing
        return len(list_clients(self._settings.worker_port)), "connections"

    async def _run_metric_check_loop(self, url: httpx.URL) -> None:
        """A mistyped metric should show in status before a drain depends on it."""
        while True:
            await self._context.snapshot.updated.wait_until(lambda: self.is_worker_healthy)
            await self._read_metric(url)
            await trio.sleep(FAILING_METRIC_CHECK_INTERVAL if self._metric.error else METRIC_CHECK_INTERVAL)

    async def _read_metric(self, url: httpx.URL) -> int | None:
        previous_error = self._metric.error
        job_count = await self._metric.read_job_count(self._resolve_host(url))
        if self._metric.error != previous_error:
            self._context.inputs_changed.set()
        return job_count

    def _find_pod_host(self) -> str:
        """The address is kept, because the pod can leave the selector while its worker still runs."""
        if (own_pod := self._context.discovery.own_pod) and own_pod.address:
            self._pod_host = own_pod.address.host
        return self._pod_host

    def _resolve_host(self, url: httpx.URL) -> httpx.URL:
        if url.host != POD_HOST:
            return url
        return url.copy_with(host=self._find_pod_host() or defaults.LOOPBACK)
