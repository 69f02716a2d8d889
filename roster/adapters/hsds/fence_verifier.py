"""Confirms on the dn's own port that it has no keys from an earlier connection to the head port.

A connection speaks only for the assignments that it received. Its end does not prove that the dn has exited,
and the next connection need not come from the same process.
"""

from collections.abc import Callable
from functools import partial
from typing import NoReturn

import structlog
import trio

from roster.adapters.hsds.nodes import NodeState, Role, parse_info
from roster.core.adapter import PodFetcher
from roster.core.probes import ProbeErrorKind
from roster.synchronization import AutoResetEvent

log = structlog.get_logger()

RETRY_DELAY = 0.05
LOGGED_FAILURE_COUNT = 10
"""The failure that is logged. The first few are normal while a process exits."""


class FenceVerifier:
    def __init__(self, on_verified: Callable[[], None]) -> None:
        self._on_verified = on_verified
        self._requested = AutoResetEvent()
        self._is_verified = False  # an earlier daemon may have assigned keys
        self._generation = 0

    def invalidate(self) -> None:
        """Call this when a connection of the dn ends."""
        self._is_verified, self._generation = False, self._generation + 1

    def verify_fence(self) -> bool:
        """Return True if the dn's port has confirmed it. Otherwise start a probe and return False."""
        if not self._is_verified:
            self._requested.set()
        return self._is_verified

    async def run(self, own_pod: PodFetcher) -> NoReturn:
        failure_count = 0
        while True:
            await self._requested.wait_and_clear()
            if self._is_verified:
                continue
            generation = self._generation
            result = await own_pod.fetch(Role.DN, "/info", partial(parse_info, role=Role.DN))
            if isinstance(result, NodeState):
                is_fenced, cause = result.number == -1, f"has node number {result.number}"
            else:
                is_fenced, cause = result.kind is ProbeErrorKind.REFUSED, result.detail
            if is_fenced and generation == self._generation:
                self._is_verified, failure_count = True, 0
                self._on_verified()
            elif not is_fenced:
                failure_count += 1
                if failure_count == LOGGED_FAILURE_COUNT:
                    log.warning("fence not confirmed", cause=f"the dn {cause}")
                await trio.sleep(RETRY_DELAY)
