"""Runs one call on the dn: only for a key that it owns, and answering a write only once it is stored."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from aiohttp import web

from .cache import Commit, KeyState, ObjectCache
from .calls import FAILURE_HEADER, REJECTED_STATUS, is_write_call
from .hooks import Hsds, replace_hook
from .node import Handler
from .ownership import NotOwnerError
from .protocol import FailureCause
from .sockets import is_peer_closed
from .storage.client import Storage
from .storage.store import ConflictError, StorageError
from .write_back import Backlog

_BODY_KEY = "roster_body"


class BufferedResponse:
    """Replaces StreamResponse in the chunk handlers, which would otherwise answer before the commit."""

    status, reason = 200, "OK"

    def __init__(self) -> None:
        self.headers: dict[str, str] = {}
        self.body = b""

    async def prepare(self, _: web.Request) -> None:
        pass

    async def write(self, data: bytes) -> None:
        self.body += data

    async def write_eof(self) -> None:
        pass


class CallExecutor:
    def __init__(
        self,
        hsds: Hsds,
        storage: Storage,
        cache: ObjectCache,
        backlog: Backlog,
        may_defer_writes: Callable[[], bool],
    ) -> None:
        self._hsds, self._cache, self._backlog = hsds, cache, backlog
        self._storage, self._ownership, self._may_defer_writes = storage, storage.ownership, may_defer_writes
        self._stores_unchanged_chunks = hsds.config.get("write_zero_chunks", default=False)
        self._running_calls: dict[asyncio.Task[Any], bool] = {}
        """The task of each call that is inside an HSDS handler, and whether the call is a write."""
        self._interrupted_tasks: set[asyncio.Task[Any]] = set()
        replace_hook(hsds.StreamResponse, BufferedResponse, "hsds.chunk_dn")
        replace_hook(hsds.request_read, _get_body, "hsds.chunk_dn")
        # HSDS checks for a body with this property, which aiohttp makes false once the body has been read.
        web.Request.has_body = property(lambda request: request.body_exists)  # type: ignore[assignment,method-assign]

    def interrupt_calls(self, *, include_writes: bool) -> None:
        for task, is_write in self._running_calls.items():
            if (include_writes or not is_write) and task not in self._interrupted_tasks:
                self._interrupted_tasks.add(task)
                task.cancel()
        if include_writes:
            self._cache.cancel_commits()

    async def execute(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            key = await self._read_call(request)
            response, commit, is_write = await self._apply(key, request, handler)
            if commit:
                await asyncio.wait([commit.task])
                if commit.task.cancelled():
                    return _create_failure(FailureCause.CUT)
                commit.task.result()
            # A successor may already have read the old value, so the write cannot be acknowledged.
            if is_write and not self._ownership.has_lease:
                return _create_failure(FailureCause.CUT)
            return response
        except (NotOwnerError, ConflictError):
            return web.Response(status=REJECTED_STATUS)
        except StorageError:
            return _create_failure(FailureCause.STORAGE)

    async def flush_domain(self, request: web.Request) -> web.StreamResponse:
        """Answer HSDS's flush exactly. In write-through mode there is nothing to wait for."""
        hsds, root_id = self._hsds, request.match_info["id"]
        keys = [key for key in self._backlog.keys if "/" not in key]
        keys = [key for key in keys if not hsds.isSchema2Id(key) or hsds.getRootObjId(key) == root_id]
        errors = await asyncio.gather(*map(self._backlog.flush, keys), return_exceptions=True)
        if any(isinstance(error, NotOwnerError) for error in errors):
            return web.Response(status=REJECTED_STATUS)
        if any(errors):
            return _create_failure(FailureCause.STORAGE)
        return web.json_response({"id": request.app["id"]})

    async def _read_call(self, request: web.Request) -> str:
        """Read the whole body, so that a slow or truncated call holds no lock, and return the call's key."""
        if request.content_type == "application/json":
            request[_BODY_KEY] = await request.read()
        elif request.body_exists:
            request[_BODY_KEY] = await self._hsds.request_read(request)
        is_domain_call = request.path.startswith(("/domains", "/acls/"))
        key = request.query.get("domain") if is_domain_call else request.match_info.get("id")
        if key is None and request.body_exists:
            key = (await request.json()).get("domain" if is_domain_call else "id")
        if not isinstance(key, str):
            raise web.HTTPBadRequest(reason="the call names no key")
        return key

    async def _apply(
        self, key: str, request: web.Request, handler: Handler
    ) -> tuple[web.StreamResponse, Commit | None, bool]:
        """Run the handler under the key's lock. Return its response, and the commit that must precede it."""
        is_write = is_write_call(request.method, request.path, request.query)

        def check_caller() -> None:
            if not _is_connected(request):
                raise NotOwnerError

        self._check_owner(key)
        async with self._cache.lock_key(key, check_caller) as state:
            self._check_owner(key)
            task = asyncio.current_task()
            assert task
            self._running_calls[task] = is_write
            try:
                if not is_write:
                    return await self._apply_read(key, request, handler), state.commit, False
                check_caller()
                return await self._apply_write(state, request, handler), state.commit, True
            except asyncio.CancelledError:
                if task not in self._interrupted_tasks:
                    raise
                getattr(task, "uncancel", int)()  # from Python 3.11 on
                if not is_write:
                    raise NotOwnerError from None
                return _create_failure(FailureCause.CUT), None, True
            finally:
                del self._running_calls[task]
                self._interrupted_tasks.discard(task)

    async def _apply_read(self, key: str, request: web.Request, handler: Handler) -> web.StreamResponse:
        """HSDS marks a chunk as dirty on each read if its dataset has an initializer."""
        cache = self._cache
        if cache.get_dirty_marker(key):
            return await _call_handler(request, handler)
        try:
            response = await _call_handler(request, handler)
            if cache.get_dirty_marker(key):
                with suppress(StorageError, ConflictError):  # the initializer can compute it again
                    await cache.store_if_missing(key)
            return response
        finally:
            if cache.get_dirty_marker(key):
                cache.discard(key, with_tombstones=False)

    async def _apply_write(
        self, state: KeyState, request: web.Request, handler: Handler
    ) -> web.StreamResponse:
        cache, backlog, key, bucket = self._cache, self._backlog, state.key, request.query.get("bucket")
        is_delete = request.method == "DELETE"
        # A write that fails is undone by discarding the object, which must then hold no acknowledged change.
        if key in backlog and (is_delete or backlog.has_failed(key) or not self._may_defer_writes()):
            await backlog.store(key)
        elif is_delete and state.commit:
            await cache.store(key)
        marker = cache.get_dirty_marker(key)
        # Only a new version refuses a late write, so a write that changes nothing must then be stored too.
        needs_new_version = self._storage.expects_late_writes
        self._hsds.config.cfg["write_zero_chunks"] = needs_new_version or self._stores_unchanged_chunks
        try:
            response = await _call_handler(request, handler)
            if is_delete and response.status == 404 and request.path.endswith(("/attributes", "/links")):
                cache.mark_dirty(key, bucket)  # the names before the missing one are deleted all the same
            elif needs_new_version and response.status == 200 and not cache.get_dirty_marker(key):
                cache.mark_dirty(key, bucket)
            cache.record_change(key)
            is_changed = cache.get_dirty_marker(key) not in (None, marker)
            if not marker and not is_changed:
                if response.status >= 400:
                    cache.discard(key, with_tombstones=False)  # the handler may have changed part of it
                elif response.status == 200 and not is_delete and not self._may_defer_writes():
                    await cache.verify_stored(key, bucket)
        except BaseException:
            if not marker:
                cache.discard(key, with_tombstones=True)
            raise
        if key in backlog:
            backlog.add(key) if cache.get_dirty_marker(key) else backlog.remove(key)
        elif is_changed or state.commit:
            is_deferred = self._may_defer_writes() and backlog.has_capacity and _is_connected(request)
            if is_deferred and not state.commit:
                backlog.add(key)
            else:
                cache.join_commit(state, lambda: _is_connected(request))
        return response

    def _check_owner(self, key: str) -> None:
        ownership = self._ownership
        if not ownership.is_serving:
            raise NotOwnerError
        if self._hsds.getObjPartition(key, len(ownership.members)) != ownership.own_index:
            raise NotOwnerError


async def _call_handler(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        response: web.StreamResponse | BufferedResponse = await handler(request)
    except web.HTTPException as error:
        return web.Response(status=error.status, reason=error.reason, text=error.text)
    if isinstance(response, BufferedResponse):
        return web.Response(body=response.body, headers=response.headers)
    return response


async def _get_body(request: web.Request) -> bytes:
    body: bytes = request[_BODY_KEY]
    return body


def _is_connected(request: web.Request) -> bool:
    """Ask the kernel: after a freeze, the event loop delivers a call before the reset that followed it."""
    if request.transport is None or request.transport.is_closing():
        return False
    return not is_peer_closed(request.transport.get_extra_info("socket").fileno())


def _create_failure(cause: FailureCause) -> web.Response:
    return web.Response(status=500, headers={FAILURE_HEADER: cause.value})
