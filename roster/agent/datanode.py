"""The agent of the dn: turns assignments into ownership of keys, and fences."""

from __future__ import annotations

import asyncio
import json
import math
import time
from contextlib import suppress

from aiohttp import web

from .cache import ObjectCache
from .calls import GARBAGE_PATH, INFO_PATHS, KNOWN_DN_ROUTES, POD_HEADER, REJECTED_STATUS, TABLE_PATH
from .executor import CallExecutor
from .hooks import Hsds, UnsupportedHsdsError
from .maintenance import Maintenance
from .node import Handler, NodeAgent, wait_until
from .protocol import AgentStatus, Assignment
from .write_back import Backlog

MIN_WRITE_BACK_LEASE = 3.0
"""With less of the lease left, the backlog is flushed while that is still allowed."""
FENCE_CHECK_INTERVAL = 0.25
SLOW_FENCE_DURATION = 3.0
"""A fence that lasts this long may have waited out the lease of a dn that was writing."""
FINAL_FLUSH_TIMEOUT = 10.0
FINAL_RESPONSE_DELAY = 0.25
"""Lets the last responses reach their callers before the process exits."""


class DataNodeAgent(NodeAgent):
    role = "dn"

    def __init__(self, hsds: Hsds, app: web.Application) -> None:
        routes = {resource.canonical for resource in app.router.resources()}
        if unknown_routes := sorted(routes - KNOWN_DN_ROUTES):
            raise UnsupportedHsdsError(f"the dn has the unknown route {route}" for route in unknown_routes)
        super().__init__(hsds, app)
        self._ownership = ownership = self._storage.ownership
        self._cache = ObjectCache(hsds, app, ownership, self._handle_cache_idle)
        self._backlog = Backlog(
            hsds, app, self._cache, lambda: not self._may_defer_writes(), self._handle_backlog_change
        )
        self._executor = CallExecutor(hsds, self._storage, self._cache, self._backlog, self._may_defer_writes)
        self._maintenance = Maintenance(hsds, app, self._router, ownership)
        self._is_exiting = False
        self._is_first_assignment = True
        self._fence_started_at = math.inf
        app.router.add_get(TABLE_PATH, self._get_table)
        app.router.add_post(GARBAGE_PATH, self._maintenance.accept_garbage)

    def _get_status(self) -> AgentStatus:
        return self._build_status(dirty_count=len(self._backlog), lost_count=self._backlog.lost_count)

    def _may_defer_writes(self) -> bool:
        assignment, ownership = self._assignment, self._ownership
        return (
            assignment.is_write_back
            and assignment.phase != "hold"
            and ownership.is_open
            and ownership.lease_remaining > MIN_WRITE_BACK_LEASE
            and not (assignment.is_leaving or self._stop_requested.is_set() or self._probe.status.error)
        )

    def _reconcile(self) -> None:
        assignment, ownership = self._assignment, self._ownership
        should_serve = assignment.phase != "fence" and assignment.own_index is not None
        should_serve &= not self._is_exiting
        self._backlog.request_flush()
        self._detect_faults()
        if ownership.members and not (should_serve and assignment.members == ownership.members):
            ownership.is_open = False
            if not self._fence():
                self._acknowledge(False)
                return
        if should_serve:
            if not ownership.members:
                self._set_members(assignment)
            ownership.is_open, ownership.flush_deadline = True, 0.0
            # A daemon that has restarted has no lease yet, and the one that it gave before still holds.
            ownership.lease_deadline = max(ownership.lease_deadline, assignment.lease_deadline)
            if assignment.phase != "hold":
                ownership.epoch = assignment.epoch
        # Flushing during the hold, while clients are still served, keeps the fence short.
        self._acknowledge(assignment.phase != "hold" or not self._backlog)

    def _detect_faults(self) -> None:
        assignment, now = self._assignment, time.monotonic()
        if not assignment.members:
            return
        # A dn that is a member from its start replaces a process that died.
        is_restart = (
            self._is_first_assignment and assignment.phase != "fence" and assignment.own_index is not None
        )
        if assignment.has_member_fault or is_restart or now > self._fence_started_at + SLOW_FENCE_DURATION:
            self._storage.late_writes.open()
        self._is_first_assignment = False
        self._fence_started_at = min(self._fence_started_at, now) if assignment.phase == "fence" else math.inf

    def _fence(self) -> bool:
        """Take the next step towards owning nothing. Return True once the caches have been dropped."""
        assignment, ownership = self._assignment, self._ownership
        is_still_member = assignment.members == ownership.members
        ownership.flush_deadline = assignment.lease_deadline if is_still_member else 0.0
        # Reads are repeated at the next owner. A write that is interrupted is fenced by storage.
        cannot_finish = not ownership.has_lease or not self._probe.status.is_usable
        self._executor.interrupt_calls(include_writes=cannot_finish)
        if not self._cache.is_idle or (self._backlog and (is_still_member or ownership.has_lease)):
            return False
        self._backlog.drop(self._backlog.keys, "the dn was evicted before it could store the object")
        self._cache.clear()
        ownership.lease_deadline = ownership.flush_deadline = 0.0
        self._set_members(Assignment())
        return True

    def _set_members(self, assignment: Assignment) -> None:
        ownership = self._ownership
        ownership.members, ownership.own_index = assignment.members, assignment.own_index
        ownership.epoch = assignment.epoch - (assignment.phase == "hold")
        self._app["node_number"] = -1 if assignment.own_index is None else assignment.own_index
        self._set_hsds_members(assignment)
        self._storage.reset_fencing()

    def _handle_cache_idle(self) -> None:
        if not self._ownership.is_open:
            asyncio.get_running_loop().call_soon(self._reconcile)

    def _handle_backlog_change(self) -> None:
        self._channel.schedule_status()
        if self._assignment.phase == "hold":
            self._acknowledge(not self._backlog)

    async def _handle_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        pod_uid, path = self._assignment.pod_uid, request.path
        if path in INFO_PATHS or request.match_info.http_exception:
            return self._correct_state(path, await handler(request))
        # The address may have belonged to a pod of another install.
        if request.headers.get(POD_HEADER, pod_uid) != pod_uid:
            return web.Response(status=REJECTED_STATUS, headers={POD_HEADER: pod_uid})
        is_unkeyed = path.startswith(("/roots/", "/roster/"))
        is_flush = request.method == "PUT" and path == f"/groups/{request.match_info.get('id')}"
        response: web.StreamResponse
        if not (is_unkeyed or is_flush):
            response = await self._executor.execute(request, handler)
        elif not self._ownership.is_serving:
            response = web.Response(status=REJECTED_STATUS)
        else:
            response = await (self._executor.flush_domain(request) if is_flush else handler(request))
        response.headers[POD_HEADER] = pod_uid
        return response

    def _correct_state(self, path: str, response: web.StreamResponse) -> web.StreamResponse:
        """HSDS knows no lease, so its /info would say READY for keys that another dn now owns."""
        if path == "/info" and isinstance(response, web.Response) and not self._ownership.has_lease:
            info = json.loads(response.text or "")
            info["node"]["state"] = "WAITING"
            response.text = json.dumps(info)
        return response

    async def _get_table(self, _: web.Request) -> web.StreamResponse:
        members = [vars(member) for member in self._ownership.members]
        return web.json_response({"epoch": self._ownership.epoch, "members": members})

    async def _run_background_tasks(self) -> None:
        await asyncio.gather(self._backlog.run(), self._maintenance.run(), self._run_fence_loop())

    async def _run_fence_loop(self) -> None:
        """A fence also advances when the lease expires or storage is found to have failed."""
        while True:
            await asyncio.sleep(FENCE_CHECK_INTERVAL)
            if self._ownership.members and not self._ownership.is_open:
                self._reconcile()

    async def _drain(self, server: asyncio.Server) -> None:
        """Serve until the handoff has moved the keys, or until no handoff can come."""
        self._backlog.request_flush()
        await wait_until(
            lambda: (
                self._assignment.is_released or not (self._channel.is_connected or self._ownership.has_lease)
            ),
            self._assignment.leave_timeout,
        )
        self._is_exiting = True
        self._reconcile()
        await wait_until(lambda: not self._ownership.members, FINAL_FLUSH_TIMEOUT)
        self._backlog.drop(self._backlog.keys, "the dn stopped before it could store the object")
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._maintenance.finish(), FINAL_FLUSH_TIMEOUT)
        await asyncio.sleep(FINAL_RESPONSE_DELAY)
