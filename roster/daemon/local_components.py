"""The state of this pod's own components."""

from collections.abc import Awaitable, Callable, Sequence
from math import inf
from typing import NoReturn

import trio

from roster.core.probes import NOT_PROBED, ProbeResult, ProbeResults
from roster.synchronization import sleep_until_tick

POLL_INTERVAL = 2.0


class LocalComponents:
    def __init__(
        self,
        names: Sequence[str],
        probe: Callable[[str], Awaitable[ProbeResult]],
        on_change: Callable[[], None],
    ) -> None:
        self._probe, self._on_change = probe, on_change
        self.results: ProbeResults = dict.fromkeys(names, NOT_PROBED)
        """It is replaced, never modified."""
        self.change_count = 0
        """It counts any change, even of a field that equality ignores."""
        self._texts = dict.fromkeys(names, repr(NOT_PROBED))
        self._probed_at = dict.fromkeys(names, -inf)

    def set_result(self, component: str, result: ProbeResult, probed_at: float) -> None:
        if probed_at >= self._probed_at[component]:  # probes can finish out of order
            self._probed_at[component] = probed_at
            if result is not self.results[component] and (text := repr(result)) != self._texts[component]:
                self.results, self._texts[component] = {**self.results, component: result}, text
                self.change_count += 1
                self._on_change()

    async def poll(self, component: str) -> None:
        probed_at = trio.current_time()
        self.set_result(component, await self._probe(component), probed_at)

    async def run_poll_loop(self, component: str) -> NoReturn:
        while True:
            await self.poll(component)
            await sleep_until_tick(POLL_INTERVAL)
