"""Kubernetes Events on this pod, and the record of handoffs in Events, logs and metrics."""

import random
from contextlib import suppress
from math import inf
from typing import NamedTuple

import structlog
import trio

from roster.core.backoff import Backoff
from roster.daemon.discovery import Discovery
from roster.daemon.metrics import Metrics
from roster.daemon.settings import EventSink
from roster.kubernetes.api import ApiError
from roster.sharding.handoff import CoordinatorDecision, PodReason
from roster.sharding.table import Phase, Table
from roster.synchronization import Condition

log = structlog.get_logger()

MIN_REPORTED_WAIT = 3.0
MAX_QUEUED_EVENTS = 32
_EVENT_BACKOFF = Backoff(initial_delay=1.0, max_delay=60.0)


class _Event(NamedTuple):
    reason: str
    message: str
    is_warning: bool
    is_optional: bool


class EventRecorder:
    def __init__(self, sink: EventSink, discovery: Discovery) -> None:
        self._sink, self._discovery = sink, discovery
        self._sender, self._receiver = trio.open_memory_channel[_Event](MAX_QUEUED_EVENTS)
        self._attempt_finished = Condition()
        self._pending_count = 0

    async def wait_until_idle(self) -> None:
        """Return once each queued Event has been attempted."""
        await self._attempt_finished.wait_until(lambda: not self._pending_count)

    def record_event(
        self, reason: str, message: str, *, is_warning: bool = False, is_optional: bool = False
    ) -> None:
        """Queue an Event. It is dropped if the queue is full, so the caller also logs it.

        With `is_optional`, a Role that forbids Events is not a fault: there is no retry and no warning.
        """
        with suppress(trio.WouldBlock):
            self._sender.send_nowait(_Event(reason, message, is_warning, is_optional))
            self._pending_count += 1

    async def run(self) -> None:
        """Retry a failed Event until a newer one replaces it, so that its warning ends on recovery."""
        async for event in self._receiver:
            failure_count = 0
            while not await self._try_create_event(event):
                with trio.move_on_after(_EVENT_BACKOFF.compute_delay(failure_count, random.random())):
                    event = await self._receiver.receive()
                failure_count += 1

    async def _try_create_event(self, event: _Event) -> bool:
        try:
            if pod := self._discovery.own_pod:
                await self._sink.create_event(pod, event.reason, event.message, is_warning=event.is_warning)
        except ApiError as error:
            if not (event.is_optional and error.status == 403):
                self._discovery.set_api_error("events", str(error))
                return False
            log.info("event not permitted", reason=event.reason)
        finally:
            self._pending_count = self._receiver.statistics().current_buffer_used
            self._attempt_finished.notify_all()
        self._discovery.set_api_error("events", "")
        return True


class HandoffRecorder:
    """Every daemon logs and counts handoffs. The daemon that writes a step creates its Event."""

    def __init__(self, events: EventRecorder, discovery: Discovery, metrics: Metrics) -> None:
        self._events, self._discovery, self._metrics = events, discovery, metrics
        self._began_at = inf
        self._reported_waits: set[PodReason] = set()

    def record_table(self, table: Table) -> None:
        log.info(
            "table",
            epoch=table.epoch,
            phase=table.phase,
            cause=table.cause,
            subject=table.subject,
            slots=[slot.pod for slot in table.slots],
            abandoned=table.abort_reason,
        )
        now = trio.current_time()
        self._reported_waits.clear()
        if table.phase is not Phase.OPEN:
            self._began_at = min(self._began_at, now)
        elif self._began_at < inf:
            self._metrics.record_handoff(table, now - self._began_at)
            self._began_at = inf

    def record_write(self, decision: CoordinatorDecision, previous_table: Table | None) -> None:
        table, record_event = decision.table, self._events.record_event
        assert table
        summary = table.format_summary()
        for pod, detail in decision.evictions:
            log.warning("member evicted", pod=pod, cause=detail)
            record_event(
                "MemberEvicted", f"{pod} was evicted in epoch {table.epoch}: {detail}", is_warning=True
            )
        if previous_table is None or table.epoch != previous_table.epoch:
            record_event("HandoffBegan", summary)
        elif table.phase is Phase.OPEN and table.abort_reason:
            record_event("HandoffAbandoned", f"{summary}: {table.abort_reason}", is_warning=True)
        elif table.phase is Phase.OPEN:
            record_event("HandoffDone", f"{summary}: {len(table.slots)} members")

    def record_wait(self, table: Table, waiting_for: tuple[PodReason, ...], seconds: float) -> None:
        if seconds < MIN_REPORTED_WAIT or self._reported_waits.issuperset(waiting_for):
            return
        self._reported_waits.update(waiting_for)
        details = [" ".join(reason) for reason in waiting_for]
        log.warning("handoff waiting", epoch=table.epoch, phase=table.phase, waiting_for=details)
        if table.driver == self._discovery.uid:
            message = f"{table.format_summary()}: {'; '.join(details)}"
            self._events.record_event("HandoffWaiting", message, is_warning=True)
