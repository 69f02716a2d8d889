"""The agent of the sn: the gate. It queues requests, ties their calls to them, and drains at termination."""

from __future__ import annotations

import asyncio
import math
import random
import time
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from typing import cast

from aiohttp import web

from .calls import INFO_PATHS
from .connections import ClientConnection, ConnectionSet
from .failures import record_failure
from .hooks import Hsds
from .node import POLL_INTERVAL, Handler, NodeAgent, wait_until
from .protocol import HOLD_BUCKETS, AgentStatus, GateStatistics
from .request_queue import RequestQueue
from .router import RequestScope, current_scope

IDLE_TIMEOUT = 1.0
"""A terminating sn stops once no request has arrived for this long."""
MAX_EXTRA_LINGER = 10.0
"""How long after the linger new requests can keep a terminating sn listening."""
CHECK_INTERVAL = 0.5
SLOW_CALL_THRESHOLD = 2.0
"""A call that takes longer may be routed by a table that the daemon has failed to update."""
TABLE_SOURCE_COUNT = 3


class FrontendAgent(NodeAgent):
    role = "sn"

    def __init__(self, hsds: Hsds, app: web.Application) -> None:
        super().__init__(hsds, app)
        self._statistics = GateStatistics()
        self._clients = ConnectionSet(self._statistics)
        self._scopes: set[RequestScope] = set()
        self._request_arrived_at = -math.inf
        self._queue = RequestQueue(int(app["max_task_count"] or 2**31))
        app["max_task_count"] = 0
        # The chunk crawler would repeat any failed call. The router repeats those for which that is safe.
        hsds.config.cfg["dn_max_retries"] = 1
        app.on_response_prepare.append(self._prepare_response)

    def _get_status(self) -> AgentStatus:
        statistics = self._statistics
        statistics.connection_count = len(self._clients.connections)
        statistics.queued_count = len(self._queue)
        statistics.in_flight_count = len(self._scopes) - statistics.queued_count
        statistics.held_count = sum(scope.waiting_call_count > 0 for scope in self._scopes)
        return self._build_status(gate=statistics)

    def _reconcile(self) -> None:
        # With no member, requests still enter HSDS, so that their calls wait for one.
        if self._router.assignment.members:
            self._set_hsds_members(self._router.assignment)
        self._acknowledge(self._assignment.phase != "hold" or self._router.is_drained)

    def _handle_attempt_finished(self) -> None:
        if self._assignment.phase == "hold":
            self._acknowledge(self._router.is_drained)

    def _wrap_protocol_factory(
        self, factory: Callable[[], asyncio.Protocol]
    ) -> Callable[[], asyncio.Protocol]:
        return lambda: ClientConnection(factory, self._clients)

    async def _handle_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in INFO_PATHS:
            return await handler(request)
        if (connection := _get_connection(request)) is None:
            raise web.HTTPServiceUnavailable  # the client has gone
        scope = RequestScope(self._router.max_concurrent_calls, connection.is_client_connected)
        connection.begin_request(request, scope)
        current_scope.set(scope)
        self._scopes.add(scope)
        self._statistics.request_count += 1
        self._request_arrived_at = time.monotonic()
        try:
            await self._queue.acquire_slot(scope, self._assignment.hold_timeout)
            if not self._app["dn_urls"]:  # HSDS answers 503 until it has had a table
                await self._router.wait_for_members(scope)
            if scope.is_closed:
                raise web.HTTPServiceUnavailable
            response = await handler(request)
            # Some handlers ignore a failed call, so their response cannot be trusted.
            if not scope.failure_cause:
                return response
        except Exception:
            if not scope.failure_cause:
                raise
        finally:
            scope.close()
            self._scopes.discard(scope)
            self._queue.release_slot(scope)
            connection.end_request()
            self._record_hold(scope.longest_hold)
        return record_failure(
            self._statistics, scope.failure_cause, request.method, request.path, request.remote
        )

    def _record_hold(self, seconds: float) -> None:
        if seconds:
            self._statistics.hold_bucket_counts[bisect_left(HOLD_BUCKETS, seconds)] += 1
            self._statistics.hold_seconds += seconds

    async def _prepare_response(self, request: web.Request, response: web.StreamResponse) -> None:
        if self._assignment.is_leaving or self._stop_requested.is_set():
            response.force_close()
            response.headers["Connection"] = "close"
        if connection := _get_connection(request):
            connection.begin_response()

    async def _run_background_tasks(self) -> None:
        await asyncio.gather(self._run_timeout_loop(), self._run_table_fallback_loop())

    async def _run_timeout_loop(self) -> None:
        while True:
            await asyncio.sleep(CHECK_INTERVAL)
            self._clients.enforce_timeouts()

    async def _run_table_fallback_loop(self) -> None:
        """Follow handoffs while the daemon is down, frozen or cut off from the API."""
        while True:
            await asyncio.sleep(CHECK_INTERVAL)
            is_call_slow = self._router.longest_call_duration > SLOW_CALL_THRESHOLD
            if is_call_slow or (self._scopes and not self._channel.is_connected):
                await self._fetch_table_from_members()

    async def _fetch_table_from_members(self) -> None:
        """This only finds a dn: each dn decides what it serves."""
        router = self._router
        members = router.assignment.members
        sources = random.sample(members, min(len(members), TABLE_SOURCE_COUNT))
        for table in await asyncio.gather(*map(router.fetch_table, sources)):
            current = router.assignment
            # A dn serves under an epoch only after the fence of that epoch.
            min_epoch = current.epoch + (current.phase not in ("hold", "fence"))
            if table and table[0] >= min_epoch:
                epoch, members = table
                sequence = current.sequence + 1
                router.apply_assignment(
                    replace(current, sequence=sequence, epoch=epoch, phase="open", members=members)
                )
                self._reconcile()

    async def _drain(self, server: asyncio.Server) -> None:
        """Serve the connections that arrive while Kubernetes updates its routes, and all that are active."""
        self._clients.is_draining = True
        await asyncio.sleep(self._assignment.linger)
        await wait_until(lambda: time.monotonic() > self._request_arrived_at + IDLE_TIMEOUT, MAX_EXTRA_LINGER)
        server.close()
        while self._clients.connections or self._scopes:
            self._clients.close_idle_connections()
            await asyncio.sleep(POLL_INTERVAL)


def _get_connection(request: web.Request) -> ClientConnection | None:
    transport = request.transport
    if transport is None or transport.is_closing():
        return None
    return cast(ClientConnection, transport.get_protocol())
