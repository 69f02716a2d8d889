"""Times how long each of this pod's components has been in a state that a restart would repair."""

from collections.abc import Mapping

import structlog
import trio

from roster.core.probes import ProbeError, ProbeResults
from roster.core.verdict import Reason

log = structlog.get_logger()


class LivenessTracker:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._failing_since: dict[tuple[str, str], float] = {}
        """By component and failure key. A restart changes the key, and so restarts the timeout."""
        self.failures: dict[str, Reason] = {}

    def update_failures(
        self, reasons: Mapping[str, Reason], results: ProbeResults, *, is_api_failing: bool
    ) -> None:
        now, failing_since, failures = trio.current_time(), {}, {}
        for component, reason in reasons.items():
            result = results[component]
            if is_api_failing and not isinstance(result, ProbeError):
                continue  # a component that responds may only be waiting for the API
            key = component, result.kind if isinstance(result, ProbeError) else result.id
            failing_since[key] = self._failing_since.get(key, now)
            if now >= failing_since[key] + self._timeout:
                failures[component] = reason
                if component not in self.failures:
                    log.warning("wedged", reason=str(reason))
        self._failing_since, self.failures = failing_since, failures
