"""The drain of a terminating pod: waits until no new work can arrive and the work in flight has ended."""

from math import inf
from typing import Protocol

import structlog
import trio

from roster.core.pods import Pod
from roster.daemon.context import DaemonContext

log = structlog.get_logger()

POLL_INTERVAL = 0.1
WATCH_DELAY = 1.0
"""How long the pod watch may take to show a deletion, before the pods are listed again."""
TIMEOUT_WARNING_LEAD = 3.0
"""How long before the end of the grace period work in flight is reported, while the daemon still runs."""
IDLE_TIMEOUT_WARNING_LEAD = 1.0
"""The same with no work in flight. It is shorter, because such a drain usually finishes in time."""


class DrainTarget(Protocol):
    async def wait_until_unrouted(self) -> None:
        """Return once no router selects the pod. It is already terminating and unready."""

    def can_receive_work(self, started_at: float) -> bool:
        """Return whether work may still arrive by a path that `wait_until_unrouted` cannot observe."""

    async def count_in_flight(self) -> tuple[int, str] | None:
        """Return the amount of unfinished work and its plural unit, or None if it cannot be read just now."""


class Drain:
    """Only the pod's deletion in the API starts it, so that no request can take a pod out of service."""

    def __init__(self, context: DaemonContext, target: DrainTarget) -> None:
        self._context, self._target = context, target
        self._deleted_pod: Pod | None = None
        self._is_unrouted = False
        self._finished = trio.Event()
        self._relisted_at = -inf
        self._request_times: list[float] = []
        """Of the calls of `wait` that have not seen a deletion yet."""
        self._first_request_at = inf

    @property
    def has_started(self) -> bool:
        """It stays true after a forced deletion has removed the pod from the API."""
        if (own_pod := self._context.discovery.own_pod) and own_pod.is_terminating:
            self._deleted_pod = own_pod
            self._first_request_at = min([self._first_request_at, *self._request_times])
        return self._deleted_pod is not None

    async def run(self) -> None:
        await self._context.snapshot.updated.wait_until(lambda: self.has_started)
        started_at = trio.current_time()
        log.info("drain started", grace_period=self._get_grace_period())
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._report_timeout, started_at)
            await self._target.wait_until_unrouted()
            self._is_unrouted = True
            while not await self._is_idle(started_at):  # noqa: ASYNC110
                await trio.sleep(POLL_INTERVAL)
            nursery.cancel_scope.cancel()
        log.info("drain finished", seconds=round(trio.current_time() - started_at, 2))
        self._finished.set()

    async def wait(self) -> bool:
        """Return True once the pod is drained, or False if the API shows no deletion.

        A preStop hook also runs before a liveness restart, with no deletion.
        """
        requested_at = trio.current_time()
        self._request_times.append(requested_at)
        try:
            await self._wait_for_deletion(requested_at)
            if not self.has_started:
                return False
        finally:
            self._request_times.remove(requested_at)
        await self._finished.wait()
        return True

    async def _wait_for_deletion(self, requested_at: float) -> None:
        """Return once a deletion is visible or ruled out. If it is neither, return once the pod is idle."""
        discovery, updated = self._context.discovery, self._context.snapshot.updated

        def is_decided() -> bool:
            # A pod that the selector does not match may be terminating.
            return self.has_started or (discovery.listed_at >= requested_at and discovery.own_pod is not None)

        if await updated.wait_until(is_decided, WATCH_DELAY):
            return
        while True:
            if discovery.listed_at < requested_at and trio.current_time() >= self._relisted_at + WATCH_DELAY:
                self._relisted_at = trio.current_time()
                discovery.relist_pods()
            if await updated.wait_until(is_decided, WATCH_DELAY) or await self._is_idle(requested_at):
                return

    async def _is_idle(self, started_at: float) -> bool:
        in_flight = await self._target.count_in_flight()
        return in_flight is not None and in_flight[0] == 0 and not self._target.can_receive_work(started_at)

    def _get_grace_period(self) -> float:
        """A second deletion can shorten it."""
        assert self.has_started
        assert self._deleted_pod
        return self._deleted_pod.deletion_grace_period

    async def _report_timeout(self, started_at: float) -> None:
        # The kubelet's clock started with its hook, even if the API showed the deletion much later.
        deleted_at = min(started_at, self._first_request_at)

        def get_remaining_seconds() -> float:
            return deleted_at + self._get_grace_period() - trio.current_time()

        while (delay := get_remaining_seconds() - TIMEOUT_WARNING_LEAD) > 0:
            with trio.move_on_after(delay):
                await self._context.snapshot.updated.wait()
        while True:
            in_flight = await self._target.count_in_flight()
            if in_flight is None or in_flight[0] or get_remaining_seconds() <= IDLE_TIMEOUT_WARNING_LEAD:
                break
            await trio.sleep(POLL_INTERVAL)
        can_receive_work = not self._is_unrouted or self._target.can_receive_work(started_at)
        if in_flight and not in_flight[0] and not can_receive_work:
            return
        message = (
            f"the grace period of {self._get_grace_period():g} s is about to end "
            f"with {_format_amount(in_flight)} in flight"
            f"{', while new work can still arrive' if can_receive_work else ''}"
        )
        log.warning("drain timed out", cause=message)
        self._context.events.record_event("DrainTimedOut", message, is_warning=True, is_optional=True)


def _format_amount(in_flight: tuple[int, str] | None) -> str:
    if in_flight is None:
        return "an unknown amount of work"
    count, unit = in_flight
    return f"{count} {unit.removesuffix('s') if count == 1 else unit}"
