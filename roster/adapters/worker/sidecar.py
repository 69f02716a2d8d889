"""The daemon beside a worker: the probe loop, the drain and their endpoints."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import inf

import trio
from prometheus_client import Gauge
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from roster.adapters.worker.state import WorkerAdapter, WorkerState, WorkerStatus
from roster.core.probes import ProbeError, ProbeErrorKind, ProbeResult
from roster.daemon.context import DaemonContext
from roster.daemon.daemon import Daemon, open_daemon
from roster.daemon.drain import Drain
from roster.daemon.endpoints import create_text_response
from roster.synchronization import sleep_until_tick

HEALTHY_PROBE_INTERVAL = 2.0
UNHEALTHY_PROBE_INTERVAL = 0.25
FAST_PROBE_DURATION = 60.0
"""A worker that stays unhealthy for longer, as while it loads a model, is probed at the slower rate."""
HOOK_RESPONSE_DELAY = 0.1
"""Lets the response to `/drained` leave before a daemon that is not a native sidecar exits."""


class WorkerSidecar(WorkerAdapter, ABC):
    """A subclass supplies the health check and both conditions of the drain."""

    def __init__(self, context: DaemonContext) -> None:
        super().__init__()
        self._context = context
        self.drain = Drain(context, self)
        self.worker_probed_at = -inf
        """When `/readyz/worker` was last requested."""
        draining = Gauge("roster_draining", "1 from the pod's deletion on", registry=context.metrics.registry)
        draining.set_function(lambda: self.drain.has_started)

    @property
    def is_worker_healthy(self) -> bool:
        return isinstance(self.result, WorkerState) and self.result.state is not WorkerStatus.NOT_SERVING

    @property
    def is_worker_stopped(self) -> bool:
        return isinstance(self.result, ProbeError) and self.result.kind is ProbeErrorKind.REFUSED

    @abstractmethod
    async def probe_worker(self) -> ProbeResult: ...

    @abstractmethod
    async def wait_until_unrouted(self) -> None: ...

    @abstractmethod
    async def count_in_flight(self) -> tuple[int, str] | None: ...

    def can_receive_work(self, started_at: float) -> bool:
        return False

    async def run(self) -> None:
        healthy_at = trio.current_time()
        while True:
            self.set_result(await self.probe_worker())
            healthy_at = trio.current_time() if self.is_worker_healthy else healthy_at
            is_urgent = not self.is_worker_healthy and trio.current_time() < healthy_at + FAST_PROBE_DURATION
            await sleep_until_tick(UNHEALTHY_PROBE_INTERVAL if is_urgent else HEALTHY_PROBE_INTERVAL)

    def set_result(self, result: ProbeResult) -> None:
        if result != self.result:
            self.result = result
            self.has_responded = self.is_worker_healthy or (self.has_responded and not self.is_worker_stopped)
            self._context.inputs_changed.set()

    async def wait_until_drained(self) -> None:
        """A sidecar that is not native gets SIGTERM with the deletion, perhaps before its watch shows it."""
        if not self.is_worker_stopped:
            await self.drain.wait()
            await trio.sleep(HOOK_RESPONSE_DELAY)

    async def get_drained(self, request: Request) -> Response:
        is_drained, is_connected = False, True

        async def cancel_on_disconnect() -> None:
            nonlocal is_connected
            while is_connected:
                is_connected = (await request.receive())["type"] != "http.disconnect"
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(cancel_on_disconnect)
            is_drained = await self.drain.wait()
            nursery.cancel_scope.cancel()
        if not is_connected:  # a client that has closed only its sending side still reads this
            return create_text_response(503, "DISCONNECTED")
        return create_text_response(200, "DRAINED" if is_drained else "NOT TERMINATING")

    async def get_worker_readiness(self, _: Request) -> Response:
        """For the worker container's own probe. It does not depend on admission, nor on the API."""
        self.worker_probed_at = trio.current_time()
        if self.drain.has_started:
            return create_text_response(503, "WAITING", ["the pod is draining"])
        if self.is_worker_healthy:
            return create_text_response(200, "READY")
        return create_text_response(503, "WAITING", self._context.snapshot.readiness_failures)


@asynccontextmanager
async def open_sidecar(context: DaemonContext, sidecar: WorkerSidecar) -> AsyncIterator[Daemon]:
    """Run a daemon with `sidecar` as its adapter during the block."""
    routes = [Route("/drained", sidecar.get_drained), Route("/readyz/worker", sidecar.get_worker_readiness)]
    async with trio.open_nursery() as nursery:
        nursery.start_soon(sidecar.run)
        nursery.start_soon(sidecar.drain.run)
        async with open_daemon(context, sidecar, extra_routes=routes) as daemon:
            yield daemon
        nursery.cancel_scope.cancel()
