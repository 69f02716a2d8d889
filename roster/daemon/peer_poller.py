"""Long polls of other daemons' reports."""

import random
from collections.abc import Callable, Collection
from contextlib import AbstractAsyncContextManager

import trio

from roster.core.backoff import Backoff
from roster.core.pods import Slot
from roster.core.probes import ProbeError
from roster.daemon.pod_client import PodClient
from roster.daemon.reports import LONG_POLL_TIMEOUT, Report

type OpenClient = Callable[[Slot], AbstractAsyncContextManager[PodClient]]
type ReportHandler = Callable[[Slot, Report | ProbeError, float], None]
"""Takes the peer, the result, and the time at which the request was sent."""

MIN_POLL_INTERVAL = 0.005
"""Bounds the rate of requests to a peer that never waits."""
_BACKOFF = Backoff(initial_delay=0.05, max_delay=LONG_POLL_TIMEOUT / 2)


class PeerPoller:
    def __init__(self, nursery: trio.Nursery, open_client: OpenClient, handle_report: ReportHandler) -> None:
        self._nursery, self._open_client, self._handle_report = nursery, open_client, handle_report
        self._cancel_scopes: dict[Slot, trio.CancelScope] = {}

    def set_peers(self, slots: Collection[Slot]) -> None:
        for slot in self._cancel_scopes.keys() - slots:
            self._cancel_scopes.pop(slot).cancel()
        for slot in slots:
            if slot not in self._cancel_scopes:
                self._cancel_scopes[slot] = cancel_scope = trio.CancelScope()
                self._nursery.start_soon(self._run_poll_loop, slot, cancel_scope)

    async def _run_poll_loop(self, slot: Slot, cancel_scope: trio.CancelScope) -> None:
        known_version, failure_count = "", 0
        with cancel_scope:
            async with self._open_client(slot) as client:
                while True:
                    request_sent_at = trio.current_time()
                    report = await client.fetch_report(known_version)
                    self._handle_report(slot, report, request_sent_at)
                    if isinstance(report, Report):
                        known_version, failure_count = report.version, 0
                        await trio.sleep_until(request_sent_at + MIN_POLL_INTERVAL)
                    else:
                        await trio.sleep(_BACKOFF.compute_delay(failure_count, random.random()))
                        known_version, failure_count = "", failure_count + 1
