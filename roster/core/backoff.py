"""Capped exponential backoff. The caller supplies the randomness."""

from attrs import frozen


@frozen
class Backoff:
    initial_delay: float = 0.1
    max_delay: float = 5.0

    def compute_delay(self, failure_count: int, jitter: float = 0.0) -> float:
        """Return the delay after `failure_count` earlier delays. A `jitter` of 0 to 1 subtracts up to 25%."""
        return min(self.max_delay, self.initial_delay * 2.0 ** min(failure_count, 32)) * (1 - jitter / 4)
