"""Write-back mode: the acknowledged objects that are not yet stored, and the task that stores them."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web

from .cache import ObjectCache
from .hooks import Hsds
from .log import log_event
from .ownership import NotOwnerError
from .storage.store import ConflictError, StorageError

MAX_OBJECT_COUNT = 256
"""With HSDS's 20 concurrent writes, a full backlog takes 13 rounds of storage writes."""
MAX_AGE = 5.0
"""An object that keeps changing is stored after this long. An older backlog admits no further object."""
MIN_FREE_CACHE_FRACTION = 0.25
CHECK_INTERVAL = 0.1
RETRY_DELAY = 0.5


@dataclass
class _Entry:
    first_changed_at: float
    last_changed_at: float
    failed_at: float | None = None


class Backlog:
    def __init__(
        self,
        hsds: Hsds,
        app: web.Application,
        cache: ObjectCache,
        is_flush_required: Callable[[], bool],
        on_change: Callable[[], None],
    ) -> None:
        self._chunk_cache, self._cache = app["chunk_cache"], cache
        self._is_flush_required, self._on_change = is_flush_required, on_change
        self._idle_age = float(hsds.config.get("s3_age_time", default=1))
        self._write_slots = asyncio.Semaphore(int(hsds.config.get("max_pending_write_requests", default=20)))
        self._entries: dict[str, _Entry] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._wakeup = asyncio.Event()
        self.lost_count = 0

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    @property
    def keys(self) -> list[str]:
        return list(self._entries)

    @property
    def has_capacity(self) -> bool:
        oldest = next(iter(self._entries.values()), None)
        return (
            len(self._entries) < MAX_OBJECT_COUNT
            and (oldest is None or time.monotonic() < oldest.first_changed_at + 2 * MAX_AGE)
            and self._chunk_cache.memFree > self._chunk_cache.memTarget * MIN_FREE_CACHE_FRACTION
        )

    def has_failed(self, key: str) -> bool:
        return self._entries[key].failed_at is not None

    def add(self, key: str) -> None:
        now = time.monotonic()
        self._entries.setdefault(key, _Entry(now, now)).last_changed_at = now
        if len(self._entries) == 1:
            self._wakeup.set()
            self._on_change()

    def remove(self, key: str) -> None:
        if self._entries.pop(key, None) and not self._entries:
            self._on_change()

    def drop(self, keys: Iterable[str], cause: str) -> None:
        """Report acknowledged writes as lost."""
        for key in keys:
            log_event("error", "write lost", key=key, cause=cause)
            self.lost_count += 1
            self._entries.pop(key, None)
            self._cache.discard(key, with_tombstones=True)
            self._on_change()

    def request_flush(self) -> None:
        self._wakeup.set()

    async def store(self, key: str) -> None:
        """Store the key's object and take it out of the backlog. Call with the key's lock held."""
        if entry := self._entries.get(key):
            try:
                await self._cache.store_over_late_write(key)
            except BaseException:
                entry.failed_at = time.monotonic()
                raise
            self.remove(key)

    async def flush(self, key: str) -> None:
        async with self._write_slots, self._cache.lock_key(key):
            await self.store(key)

    async def run(self) -> None:
        while True:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._wakeup.wait(), CHECK_INTERVAL if self._entries else None)
            self._wakeup.clear()
            now = time.monotonic()
            is_urgent = self._is_flush_required() or len(self._entries) > MAX_OBJECT_COUNT // 2
            for key, entry in self._entries.items():
                if entry.failed_at is not None:
                    due_at = entry.failed_at + RETRY_DELAY
                else:
                    due_at = min(entry.last_changed_at + self._idle_age, entry.first_changed_at + MAX_AGE)
                    due_at = now if is_urgent or not self.has_capacity else due_at
                if now >= due_at and key not in self._tasks:
                    self._tasks[key] = asyncio.create_task(self._flush_in_background(key))

    async def _flush_in_background(self, key: str) -> None:
        try:
            with suppress(StorageError, ConflictError, NotOwnerError):
                await self.flush(key)
        finally:
            del self._tasks[key]
