"""Synchronization and concurrency helpers for trio tasks."""

import time
from collections.abc import Awaitable, Callable, Iterable
from math import inf

import trio


async def map_concurrently[K, V](
    function: Callable[[K], Awaitable[V]], keys: Iterable[K], max_concurrency: int = 128
) -> dict[K, V]:
    results: dict[K, V] = {}
    limiter = trio.CapacityLimiter(max_concurrency)

    async def store_result(key: K) -> None:
        async with limiter:
            results[key] = await function(key)

    async with trio.open_nursery() as nursery:
        for key in keys:
            nursery.start_soon(store_result, key)
    return results


async def map_adaptively[K, V](
    function: Callable[[K], Awaitable[V]], keys: Iterable[K], max_concurrency: int, stall_timeout: float
) -> dict[K, V]:
    """Start with one call at a time, and allow one more whenever none has ended for `stall_timeout`."""
    results: dict[K, V] = {}
    free_tokens, token_count = trio.Semaphore(1), 1

    async def store_result(key: K) -> None:
        results[key] = await function(key)
        free_tokens.release()

    async with trio.open_nursery() as nursery:
        for key in keys:
            with trio.move_on_after(stall_timeout if token_count < max_concurrency else inf) as timeout_scope:
                await free_tokens.acquire()
            token_count += timeout_scope.cancelled_caught
            nursery.start_soon(store_result, key)
    return results


async def sleep_until_tick(interval: float) -> None:
    """Sleep until the clock's next multiple of `interval`, so that periodic tasks share one wake-up."""
    await trio.sleep_until((trio.current_time() // interval + 1) * interval)


class MonotonicClock(trio.abc.Clock):
    """It has no random offset, unlike trio's own, so its ticks coincide with the agents' heartbeats."""

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        return time.monotonic()

    def deadline_to_sleep_time(self, deadline: float) -> float:
        return deadline - time.monotonic()


def get_first_exception(error: BaseException) -> BaseException:
    return get_first_exception(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class AutoResetEvent:
    """An event for one waiter. It stays set until that waiter has seen it."""

    def __init__(self) -> None:
        self._event = trio.Event()

    def set(self) -> None:
        self._event.set()

    async def wait_and_clear(self, timeout: float = inf) -> bool:
        """Return True if the event was set within `timeout` seconds."""
        with trio.move_on_after(timeout):
            await self._event.wait()
        was_set = self._event.is_set()
        if was_set:
            self._event = trio.Event()
        return was_set


class Condition:
    """A condition variable. It needs no lock, because trio switches tasks only at checkpoints."""

    def __init__(self) -> None:
        self._event = trio.Event()

    def notify_all(self) -> None:
        self._event.set()
        self._event = trio.Event()

    async def wait(self) -> None:
        await self._event.wait()

    async def wait_until(self, predicate: Callable[[], object], timeout: float = inf) -> bool:
        """Evaluate `predicate` after each notification. Return False on timeout."""
        if predicate():
            return True
        with trio.move_on_after(timeout):
            while not predicate():
                await self.wait()
        return bool(predicate())
