"""The sn's limit on concurrent requests. HSDS answers 503 above it; the gate queues instead."""

from __future__ import annotations

import asyncio

from .protocol import FailureCause
from .router import RequestScope

MAX_QUEUED_REQUESTS = 2048


class RequestQueue:
    """First in, first out. A request whose client has gone leaves the queue at once."""

    def __init__(self, slot_count: int) -> None:
        self._free_slot_count = slot_count
        self._waiters: dict[RequestScope, asyncio.Event] = {}
        self._holders: set[RequestScope] = set()

    def __len__(self) -> int:
        return len(self._waiters)

    async def acquire_slot(self, scope: RequestScope, timeout: float) -> None:
        """Return when `scope` has a slot or is closed. Call `release_slot` in either case."""
        if self._free_slot_count:
            self._free_slot_count -= 1
            self._holders.add(scope)
        elif len(self._waiters) >= MAX_QUEUED_REQUESTS:
            scope.close(FailureCause.QUEUE_FULL)
        else:
            wakeup = self._waiters[scope] = asyncio.Event()
            scope.close_callbacks.append(wakeup.set)
            timer = asyncio.get_running_loop().call_later(timeout, scope.close, FailureCause.HOLD_EXPIRED)
            try:
                await wakeup.wait()
            finally:
                timer.cancel()
                self._waiters.pop(scope, None)

    def release_slot(self, scope: RequestScope) -> None:
        if scope not in self._holders:
            return
        self._holders.remove(scope)
        if successor := next(iter(self._waiters), None):
            self._holders.add(successor)
            self._waiters.pop(successor).set()
        else:
            self._free_slot_count += 1
