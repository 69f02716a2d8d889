"""The adapter for a Dynamo worker."""

import random
from collections.abc import Collection, Iterable
from math import inf

import httpx
import structlog
import trio
from attrs import frozen

from roster import defaults
from roster.adapters.dynamo.admission import Admission, FrontendKey
from roster.adapters.dynamo.frontend import FrontendClient
from roster.adapters.dynamo.worker import DEFAULT_ENDPOINT, WorkerClient, WorkerIdentity, parse_uptime
from roster.adapters.worker.sidecar import WorkerSidecar
from roster.adapters.worker.sockets import describe_listening_ports
from roster.adapters.worker.state import WorkerState, WorkerStatus
from roster.core.backoff import Backoff
from roster.core.pods import Pod
from roster.core.probes import NOT_PROBED, ProbeError, ProbeErrorKind, ProbeResult
from roster.daemon.context import DaemonContext
from roster.daemon.settings import PodSource
from roster.synchronization import AutoResetEvent, map_concurrently

log = structlog.get_logger()

FRONTEND_PORT_NAME = "frontend"
ADMISSION_CHECK_INTERVAL = 0.5
UNROUTED_POLL_INTERVAL = 0.1
DISPATCH_DELAY = 0.5
"""How long a request that a frontend has already routed may take to reach the worker."""
WORKER_PROBE_WINDOW = 30.0
"""If `/readyz/worker` has not been requested for this long, no probe uses it to withdraw the worker."""
# It grows slowly, because most of a rollout's time would otherwise be spent in this delay.
_ROUTING_BACKOFF, _FAILURES_PER_DOUBLING = Backoff(initial_delay=0.1, max_delay=2.0), 20


@frozen(kw_only=True)
class DynamoSettings:
    worker_port: int = defaults.DYNAMO_WORKER_PORT
    worker_host: str = defaults.LOOPBACK


class DynamoAdapter(WorkerSidecar):
    def __init__(self, context: DaemonContext, settings: DynamoSettings, frontend_source: PodSource) -> None:
        """The addresses of `frontend_source`'s pods have a port named FRONTEND_PORT_NAME."""
        super().__init__(context)
        self._worker = WorkerClient(
            httpx.URL(scheme="http", host=settings.worker_host, port=settings.worker_port)
        )
        self._frontend_source = frontend_source
        self._frontends: list[Pod] | None = None
        self._identity: WorkerIdentity | None = None
        self._uptime = 0
        self._started_at = trio.current_time()
        self._is_drain_skipped = False
        self._admission = Admission(trio.current_time())
        self._admission_changed = AutoResetEvent()

    async def run(self) -> None:
        def set_watch_error(error: str) -> None:
            self._context.discovery.set_watch_error("frontends", error)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(super().run)
            nursery.start_soon(self._frontend_source.watch_pods, self._handle_frontends, set_watch_error)
            nursery.start_soon(self._run_admission_loop)

    async def probe_worker(self) -> ProbeResult:
        health = await self._worker.fetch_health()
        if isinstance(health, ProbeError):
            if health.kind is not ProbeErrorKind.REFUSED:
                return health
            self._identity = None
            return ProbeError(
                health.kind, f"{health.detail}, its DYN_SYSTEM_PORT; {describe_listening_ports()}"
            )
        uptime = parse_uptime(health.body)
        if uptime is not None:
            # With Kubernetes discovery a restarted worker keeps its id, but frontends register it anew.
            self._identity, self._uptime = (self._identity if uptime >= self._uptime else None), uptime
        if health.status != 200:
            return WorkerState(WorkerStatus.NOT_SERVING, note=f"answers /health with HTTP {health.status}")
        if self._identity is None or not (self._identity.model or self._admission.is_granted):
            identity = await self._worker.fetch_identity()
            if isinstance(identity, ProbeError):
                return identity
            if self._identity is None:
                self._admission = Admission(trio.current_time())
            self._identity = identity
            self._admission_changed.set()
        return self._evaluate_admission(self._identity)

    def get_warnings(self, pods: Collection[Pod]) -> Iterable[str]:
        if self._admission.is_granted and (cause := self._explain_skipped_drain()):
            yield f"a drain cannot withdraw the worker, and will be skipped: {cause}"

    async def wait_until_unrouted(self) -> None:
        """Wait until the failing probe of the worker's container has made every frontend drop the worker."""
        while not self.is_worker_stopped:
            if cause := self._explain_skipped_drain():
                # A worker that is still routed may never be idle, and would get SIGTERM too late to finish.
                log.warning("drain skipped", cause=cause)
                self._is_drain_skipped = True
                return
            if not await self._is_routable():
                await trio.sleep(DISPATCH_DELAY)
                return
            await trio.sleep(UNROUTED_POLL_INTERVAL)

    async def count_in_flight(self) -> tuple[int, str] | None:
        if self._is_drain_skipped:
            return 0, "requests"
        count = await self._worker.count_requests(
            self._identity.endpoint if self._identity else DEFAULT_ENDPOINT
        )
        if isinstance(count, ProbeError):
            return (0, "requests") if count.kind is ProbeErrorKind.REFUSED else None
        return count, "requests"

    def _explain_skipped_drain(self) -> str:
        """Return why a failure of `/readyz/worker` would not make the frontends drop the worker, or ""."""
        if self._identity and not self._identity.has_kubernetes_discovery:
            return "only DYN_DISCOVERY_BACKEND=kubernetes follows the readiness of its container"
        if trio.current_time() > max(self.worker_probed_at, self._started_at) + WORKER_PROBE_WINDOW:
            return "point the readiness probe of its container at /readyz/worker"
        return ""

    async def _is_routable(self) -> bool:
        """Return whether a frontend may route to the worker. A daemon that has just started cannot tell."""
        identity = self._identity
        if identity is None:
            return self.result is NOT_PROBED
        if self._frontends is None:
            return True

        async def may_route(frontend: Pod) -> bool:
            instances = await _create_client(frontend).list_instances()
            if isinstance(instances, ProbeError):
                return frontend.is_ready and instances.kind is not ProbeErrorKind.REFUSED
            return any(instance.instance_id == identity.instance_id for instance in instances)

        return any((await map_concurrently(may_route, self._frontends)).values())

    def _handle_frontends(self, pods: list[Pod], _listed_at: float) -> None:
        self._frontends = [pod for pod in pods if pod.is_addressable]
        self._admission_changed.set()

    def _evaluate_admission(self, identity: WorkerIdentity) -> WorkerState:
        if not identity.is_text_model:
            cause = (
                f"has the model type {identity.model_type!r}, but admission needs Chat or Completions: "
                "run this worker without the sidecar"
            )
        elif self._frontends is None:
            cause = self._context.discovery.api_errors.get(
                "frontends", "the frontends have not been listed yet"
            )
        else:
            cause = self._admission.evaluate(
                self._frontends, self._frontend_source.description, trio.current_time()
            )
        return WorkerState(
            WorkerStatus.NOT_ROUTED if cause else WorkerStatus.READY, str(identity.instance_id), cause
        )

    async def _run_admission_loop(self) -> None:
        """Check each frontend in a task of its own, so that a slow one delays no other."""
        checks: dict[tuple[FrontendKey, Admission], trio.CancelScope] = {}
        async with trio.open_nursery() as nursery:
            while True:
                if self._identity and self.is_worker_healthy:
                    self.set_result(self._evaluate_admission(self._identity))
                admission = self._admission
                can_check = self._identity is not None and self._identity.is_text_model
                is_pending = can_check and not admission.is_granted and not self.drain.has_started
                frontends = [pod for pod in self._frontends or [] if is_pending and not pod.is_terminating]
                required = {(FrontendKey.from_pod(pod), admission): pod for pod in frontends}
                for key in checks.keys() - required.keys():
                    checks.pop(key).cancel()
                for key in required.keys() - checks.keys():
                    checks[key] = trio.CancelScope()
                    nursery.start_soon(self._check_frontend, required[key], admission, checks[key])
                await self._admission_changed.wait_and_clear(ADMISSION_CHECK_INTERVAL if is_pending else inf)

    async def _check_frontend(
        self, frontend: Pod, admission: Admission, cancel_scope: trio.CancelScope
    ) -> None:
        client, failure_count = _create_client(frontend), 0
        with cancel_scope:
            while self._identity and not admission.is_routed_by(frontend):
                if failure_count:
                    await trio.sleep(
                        _ROUTING_BACKOFF.compute_delay(
                            failure_count // _FAILURES_PER_DOUBLING, random.random()
                        )
                    )
                if identity := self._identity:
                    admission.record_result(frontend, await client.check_routing(identity))
                failure_count += 1
            self._admission_changed.set()


def _create_client(frontend: Pod) -> FrontendClient:
    assert frontend.address
    return FrontendClient(httpx.URL(frontend.address.build_url(FRONTEND_PORT_NAME)))
