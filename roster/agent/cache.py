"""HSDS's object caches, made to agree with storage: one call at a time for each key, and group commit."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from .hooks import Hsds, replace_hook
from .ownership import NotOwnerError, Ownership
from .storage.client import LockedObject, locked_object
from .storage.store import ConflictError

MIN_VERSION_COUNT = 4096


class Commit:
    """One storage write, shared by the calls that have changed or read the key since the last one."""

    def __init__(self) -> None:
        self.callers: list[Callable[[], bool]] = []
        """For each call that wrote, a function that returns True while its caller is connected."""
        self.task: asyncio.Task[None]


class KeyState:
    """Exists while a call or a commit uses the key."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.lock = asyncio.Lock()
        self.user_count = 0
        self.commit: Commit | None = None


class ObjectCache:
    def __init__(
        self, hsds: Hsds, app: web.Application, ownership: Ownership, on_idle: Callable[[], None]
    ) -> None:
        self._hsds, self._app, self._ownership, self._on_idle = hsds, app, ownership, on_idle
        self._states: dict[str, KeyState] = {}
        self._versions: dict[str, str | None] = {}
        """The version in storage that each cached object was read from, or written as."""
        self._max_version_count = MIN_VERSION_COUNT
        self._filters: dict[str, Any] = {}
        """For each dirty chunk, its compression. HSDS forgets a dataset's when it deletes any chunk."""
        self._commit_tasks: set[asyncio.Task[None]] = set()
        replace_hook(hsds.write_s3_obj, lambda app, key, bucket=None: self.store(key))
        replace_hook(hsds.get_metadata_obj, self._get_dataset, "hsds.chunk_dn")

    @property
    def is_idle(self) -> bool:
        return not self._states

    @asynccontextmanager
    async def lock_key(
        self, key: str, check_caller: Callable[[], None] | None = None
    ) -> AsyncIterator[KeyState]:
        """Hold the key's lock, and make storage operations on its object conditional.

        `check_caller` is called before each change to storage, and raises to prevent it.
        """

        def check_permission() -> None:
            if not self._ownership.may_store:
                raise NotOwnerError
            if check_caller:
                check_caller()

        state = self._retain(key)
        try:
            async with state.lock:
                token = locked_object.set(
                    LockedObject(key, self._hsds.getS3Key, self._versions, check_permission)
                )
                try:
                    yield state
                finally:
                    locked_object.reset(token)
        finally:
            self._release(state)

    def get_dirty_marker(self, key: str) -> object:
        """Return a value that is replaced on each change to the key, and is None while the key is clean."""
        return self._app["dirty_ids"].get(key)

    def record_change(self, key: str) -> None:
        """Call after each write handler, before any other task runs."""
        if key not in self._get_cache(key):
            self._app["dirty_ids"].pop(key, None)  # HSDS leaves a deleted chunk marked as dirty
        elif _is_chunk_key(key) and self.get_dirty_marker(key):
            self._filters[key] = self._app["filter_map"].get(self._hsds.getDatasetId(key))

    def mark_dirty(self, key: str, bucket: str | None) -> None:
        if key in (cache := self._get_cache(key)):
            cache.setDirty(key)
            self._app["dirty_ids"][key] = (self._hsds.getNow(self._app), bucket)

    def join_commit(self, state: KeyState, is_caller_connected: Callable[[], bool]) -> Commit:
        """Have the key stored after the calls that now wait for its lock. Call with the lock held."""
        if state.commit is None:
            state.commit = Commit()
            task = state.commit.task = asyncio.create_task(self._run_commit(state, state.commit))
            self._commit_tasks.add(task)
            self._retain(state.key)
            task.add_done_callback(lambda _: self._finish_commit(state, task))
        state.commit.callers.append(is_caller_connected)
        return state.commit

    def cancel_commits(self) -> None:
        for task in self._commit_tasks:
            task.cancel()

    async def store(self, key: str) -> None:
        """Write the key's cached object to storage, if it is dirty. Call with the lock held."""
        hsds, app, cache = self._hsds, self._app, self._get_cache(key)
        if not self.get_dirty_marker(key):
            return
        bucket = app["dirty_ids"][key][1] if "/" not in key else hsds.getBucketForDomain(key)
        if _is_chunk_key(key):
            data, filters = hsds.arrayToBytes(cache[key]), self._filters.get(key)
            await hsds.putStorBytes(app, hsds.getS3Key(key), data, bucket=bucket, filter_ops=filters)
        else:
            await hsds.putStorJSONObj(app, hsds.getS3Key(key), cache[key], bucket=bucket)
        cache.clearDirty(key)
        del app["dirty_ids"][key]
        self._filters.pop(key, None)
        if "/" not in key and hsds.isSchema2Id(key):
            app["root_notify_ids"][hsds.getRootObjId(key)] = bucket

    async def store_over_late_write(self, key: str) -> None:
        """Like `store`, for an object whose changes are acknowledged and so must not be discarded."""
        try:
            await self.store(key)
        except ConflictError:
            bucket, previous_version = self._app["dirty_ids"][key][1], self._versions.get(key)
            await self._hsds.isStorObj(self._app, self._hsds.getS3Key(key), bucket=bucket)
            # Under the lease there is no successor, so what was found is a write that nobody acknowledged.
            if not self._ownership.has_lease:
                self._versions[key] = previous_version
                raise
            await self.store(key)

    async def store_if_missing(self, key: str) -> None:
        """Store a dirty object that no call has written to, or mark it as clean. Call with the lock held."""
        if self._versions.get(key):
            self._get_cache(key).clearDirty(key)
            del self._app["dirty_ids"][key]
        else:
            self.record_change(key)
            await self.store(key)

    async def verify_stored(self, key: str, bucket: str | None) -> None:
        """Raise ConflictError if storage no longer has the version that is cached. Call with the lock held.

        A write that changes nothing is stored only if the cache is right, and a write that timed out
        can reach storage after the cache was filled.
        """
        if key in self._versions:
            expected = self._versions[key]
            await self._hsds.isStorObj(self._app, self._hsds.getS3Key(key), bucket=bucket)
            if self._versions[key] != expected:
                raise ConflictError

    def discard(self, key: str, *, with_tombstones: bool) -> None:
        """Forget the cached object, so that the next call reads it from storage."""
        cache = self._get_cache(key)
        if key in cache:
            del cache[key]
        for mapping in (self._app["dirty_ids"], self._filters, self._versions):
            mapping.pop(key, None)
        if with_tombstones:
            self._app["deleted_ids"].discard(key)
            self._app["deleted_attrs"].pop(key, None)
            self._app["deleted_links"].pop(key, None)

    def clear(self) -> None:
        """Drop every object and every record of a deletion. Call only while idle."""
        for key in list(self._app["dirty_ids"]):
            self.discard(key, with_tombstones=False)
        for name in ("meta_cache", "chunk_cache"):
            self._app[name].clearCache()
        for name in ("deleted_ids", "deleted_attrs", "deleted_links", "filter_map", "pending_s3_read"):
            self._app[name].clear()
        self._versions.clear()

    async def _run_commit(self, state: KeyState, commit: Commit) -> None:
        def check_callers() -> None:
            if not any(is_connected() for is_connected in commit.callers):
                raise NotOwnerError

        try:
            async with self.lock_key(state.key, check_callers):
                await self.store(state.key)
        except BaseException:
            self.discard(state.key, with_tombstones=True)
            raise
        finally:
            state.commit = None

    def _finish_commit(self, state: KeyState, task: asyncio.Task[None]) -> None:
        if state.commit and state.commit.task is task:  # cancelled before it started
            self.discard(state.key, with_tombstones=True)
            state.commit = None
        if not task.cancelled():
            task.exception()  # its callers report it, if any remains
        self._commit_tasks.discard(task)
        self._release(state)

    async def _get_dataset(self, app: web.Application, key: str, bucket: str | None = None) -> Any:
        """Chunk calls read their dataset. Unlocked, a slow read could replace a newer cached value."""
        if key in app["meta_cache"]:
            return await self._hsds.get_metadata_obj(app, key, bucket=bucket)
        async with self.lock_key(key):
            return await self._hsds.get_metadata_obj(app, key, bucket=bucket)

    def _get_cache(self, key: str) -> Any:
        return self._app["chunk_cache" if _is_chunk_key(key) else "meta_cache"]

    def _retain(self, key: str) -> KeyState:
        state = self._states.get(key) or self._states.setdefault(key, KeyState(key))
        state.user_count += 1
        return state

    def _release(self, state: KeyState) -> None:
        state.user_count -= 1
        if state.user_count:
            return
        del self._states[state.key]
        if len(self._versions) > self._max_version_count:
            self._prune_versions()
        if not self._states:
            self._on_idle()

    def _prune_versions(self) -> None:
        """HSDS's caches evict objects without notice."""
        for key in [key for key in self._versions if key not in self._states]:
            if key not in self._get_cache(key):
                del self._versions[key]
        self._max_version_count = MIN_VERSION_COUNT + 2 * len(self._versions)


def _is_chunk_key(key: str) -> bool:
    """Domains have a slash. Object ids start with g, d or t."""
    return key.startswith("c") and "/" not in key
