"""The dn's queued work: scans of changed domains, and garbage collection of deleted ones.

HSDS keeps these queues in memory. Here an entry stays queued until it is done or another dn has taken it.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress

from aiohttp import web

from .calls import GARBAGE_PATH
from .hooks import Hsds, replace_hook
from .log import log_event
from .ownership import Ownership
from .router import Router, get_key_url

CHECK_INTERVAL = 0.5


class _ScanQueue(dict[str, tuple[str, float]]):
    """The bucket and the time of the last change, by root. A client's rescan request has the time 0."""

    def __init__(self) -> None:
        super().__init__()
        self.requested_ids: set[str] = set()
        """A later notification replaces the entry, and must not postpone the scan."""

    def __setitem__(self, root_id: str, entry: tuple[str, float]) -> None:
        super().__setitem__(root_id, entry)
        if not entry[1]:
            self.requested_ids.add(root_id)


class Maintenance:
    def __init__(self, hsds: Hsds, app: web.Application, router: Router, ownership: Ownership) -> None:
        self._hsds, self._app, self._router, self._ownership = hsds, app, router, ownership
        self._scan_delay = float(hsds.config.get("scan_wait_time", default=60))
        self._scans = app["root_scan_ids"] = _ScanQueue()
        self._notifications: dict[str, str] = app["root_notify_ids"]
        self._garbage: dict[str, set[str]] = app["gc_buckets"]
        self._storage_lock = asyncio.Lock()
        """HSDS keeps the state of a scan or a collection in the application, so one runs at a time."""
        replace_hook(hsds.notify_root, self._queue_notification)

    async def run(self) -> None:
        await asyncio.gather(self._run_notification_loop(), self._run_storage_loop())

    async def finish(self) -> None:
        """Pass all queued work to the members, and do here what none of them takes."""
        if self._router.assignment.own_index is None and self._router.assignment.members:
            with suppress(web.HTTPServiceUnavailable):
                await self._send_notifications()
                await self._transfer_garbage()
        await self._collect_garbage()
        for root_id, bucket in list(self._notifications.items()):
            self._scans[root_id] = (bucket, 0)
        for root_id in list(self._scans):
            await self._scan(root_id)

    async def accept_garbage(self, request: web.Request) -> web.StreamResponse:
        hsds, root_id, bucket = self._hsds, request.query["id"], request.query["bucket"]
        if not hsds.isValidUuid(root_id) or hsds.getRootObjId(root_id) != root_id:
            raise web.HTTPBadRequest(reason="id is not a root group")
        if await hsds.isStorObj(self._app, hsds.getS3Key(root_id), bucket=bucket):
            raise web.HTTPConflict(reason="the root group exists")
        self._garbage.setdefault(bucket, set()).add(root_id)
        return web.Response()

    async def _queue_notification(self, _: web.Application, root_id: str, bucket: str | None = None) -> None:
        """HSDS would call the root's dn from inside a write, where the call could wait for our own fence."""
        if bucket:
            self._notifications[root_id] = bucket

    async def _run_notification_loop(self) -> None:
        while True:
            await asyncio.sleep(CHECK_INTERVAL)
            if self._ownership.is_serving or self._router.assignment.own_index is None:
                with suppress(web.HTTPServiceUnavailable):
                    await self._send_notifications()

    async def _run_storage_loop(self) -> None:
        while True:
            await asyncio.sleep(CHECK_INTERVAL)
            await self._collect_garbage()
            now = self._hsds.getNow(self._app)
            for root_id, (_, changed_at) in list(self._scans.items()):
                is_due = root_id in self._scans.requested_ids or now - changed_at > self._scan_delay
                if is_due and self._ownership.is_serving:
                    await self._scan(root_id)

    async def _send_notifications(self) -> None:
        """Tell the owner of each changed root, and of each root whose scan has moved, to scan it."""
        for root_id in [root_id for root_id in self._scans if not self._is_owner(root_id)]:
            self._notifications[root_id] = self._scans.pop(root_id)[0]
        for root_id, bucket in list(self._notifications.items()):
            url = f"{get_key_url(root_id)}/roots/{root_id}"
            await self._router.send_call("POST", url, params={"bucket": bucket}, json={})
            self._notifications.pop(root_id, None)

    async def _transfer_garbage(self) -> None:
        for bucket, root_id in self._list_garbage():
            url, params = get_key_url(root_id) + GARBAGE_PATH, {"id": root_id, "bucket": bucket}
            if (await self._router.send_call("POST", url, params=params)).status == 200:
                self._garbage[bucket].discard(root_id)

    async def _collect_garbage(self) -> None:
        for bucket, root_id in self._list_garbage():
            async with self._storage_lock:
                if root_id in self._garbage[bucket]:
                    await self._hsds.removeKeys(self._app, root_id, bucket=bucket)
                    self._garbage[bucket].discard(root_id)

    async def _scan(self, root_id: str) -> None:
        hsds = self._hsds
        async with self._storage_lock:
            self._scans.requested_ids.discard(root_id)
            if (entry := self._scans.get(root_id)) is None:
                return
            try:
                # The fence drops the record of a deletion, and a scan would write into the deleted domain.
                if await hsds.isStorObj(self._app, hsds.getS3Key(root_id), bucket=entry[0]):
                    await hsds.scanRoot(self._app, root_id, update=True, bucket=entry[0])
            except Exception as error:
                log_event("warning", "scan failed", root=root_id, cause=repr(error))
            if self._scans.get(root_id) is entry:
                del self._scans[root_id]

    def _list_garbage(self) -> list[tuple[str, str]]:
        return [(bucket, root_id) for bucket, root_ids in self._garbage.items() for root_id in root_ids]

    def _is_owner(self, root_id: str) -> bool:
        assignment = self._router.assignment
        member_count = len(assignment.members)
        return not member_count or self._hsds.getObjPartition(root_id, member_count) == assignment.own_index
