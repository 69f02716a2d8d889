"""What the agents of the sn and the dn share: the daemon channel, the storage probe and the life cycle."""

from __future__ import annotations

import asyncio
import resource
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from aiohttp import web

from .channel import DaemonChannel
from .hooks import Hsds
from .protocol import AgentStatus, Assignment
from .router import Router
from .storage.client import Storage
from .storage.probe import StorageProbe

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

LISTEN_BACKLOG = 1024
KEEP_ALIVE_TIMEOUT = 3600.0
POLL_INTERVAL = 0.02


class NodeAgent(ABC):
    role: str

    def __init__(self, hsds: Hsds, app: web.Application) -> None:
        _raise_descriptor_limit()
        self._hsds, self._app = hsds, app
        self._port = int(hsds.config.get(f"{self.role}_port"))
        self._assignment = Assignment()
        self._applied_sequence = -1
        self._stop_requested = asyncio.Event()
        self._channel = DaemonChannel(int(hsds.config.get("head_port")), self._get_status, self._receive)
        self._router = Router(hsds, self._handle_attempt_finished)
        self._storage = Storage(hsds, app)
        self._probe = StorageProbe(
            self._storage, app["bucket_name"], self._router, self._channel.schedule_status, self.role == "dn"
        )

        @web.middleware
        async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
            if request.path == "/prestop":  # it would let any client end the node's service
                raise web.HTTPNotFound
            return await self._handle_request(request, handler)

        app.middlewares.append(middleware)

    async def run(self, host: str | None) -> None:
        """Serve until SIGTERM, then until the node can stop without failing a request."""
        loop = asyncio.get_running_loop()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(signal_number, self._stop_requested.set)
        runner = web.AppRunner(self._app, access_log=None, keepalive_timeout=KEEP_ALIVE_TIMEOUT)
        await runner.setup()
        assert runner.server
        create_protocol = self._wrap_protocol_factory(runner.server)
        server = await loop.create_server(create_protocol, host, self._port, backlog=LISTEN_BACKLOG)

        async def stop_on_signal() -> None:
            await self._stop_requested.wait()
            self._channel.schedule_status()
            await self._drain(server)
            self._channel.send_status()

        # A background task that raises ends the process, so that the kubelet restarts it.
        coroutines = [self._channel.run(), self._probe.run(), self._run_background_tasks(), stop_on_signal()]
        tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
        finished, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finished.pop().result()

    def _receive(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._router.apply_assignment(assignment)
        self._probe.apply_assignment(assignment)
        self._reconcile()

    def _acknowledge(self, is_applied: bool) -> None:
        sequence = self._assignment.sequence if is_applied else -1
        if sequence != self._applied_sequence:
            self._applied_sequence = sequence
            self._channel.schedule_status()

    def _build_status(self, **fields: Any) -> AgentStatus:
        return AgentStatus(
            self.role,
            self._app["id"],
            self._port,
            applied_sequence=self._applied_sequence,
            is_stopping=self._stop_requested.is_set(),
            storage=self._probe.status,
            **fields,
        )

    def _set_hsds_members(self, assignment: Assignment) -> None:
        """HSDS finds its own number by looking up its id, so pod UIDs serve as the ids of the other dns."""
        own_uid = assignment.pod_uid if self.role == "dn" else None
        members, app = assignment.members, self._app
        app["dn_urls"] = [member.dn_url for member in members]
        app["dn_ids"] = [app["id"] if member.uid == own_uid else member.uid for member in members]
        app["node_state"] = app["cluster_state"] = "READY" if members else "WAITING"

    def _wrap_protocol_factory(
        self, factory: Callable[[], asyncio.Protocol]
    ) -> Callable[[], asyncio.Protocol]:
        return factory

    def _handle_attempt_finished(self) -> None:
        return

    @abstractmethod
    def _get_status(self) -> AgentStatus: ...

    @abstractmethod
    def _reconcile(self) -> None:
        """Act on the current assignment, and acknowledge it once it is in force."""

    @abstractmethod
    async def _handle_request(self, request: web.Request, handler: Handler) -> web.StreamResponse: ...

    @abstractmethod
    async def _run_background_tasks(self) -> None: ...

    @abstractmethod
    async def _drain(self, server: asyncio.Server) -> None:
        """Return when the process may exit."""


def _raise_descriptor_limit() -> None:
    """Some container runtimes set a soft limit of 1024, and each connection and each call takes one."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


async def wait_until(condition: Callable[[], object], timeout: float = float("inf")) -> None:
    deadline = time.monotonic() + timeout
    while not condition() and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(POLL_INTERVAL)
