"""The counter that propagates round the ring of daemons when the verdict of one changes."""

from math import inf

from attrs import frozen

from roster.core.verdict import ClusterState

DEDUPLICATION_WINDOW = 5.0
"""Seconds after an update during which a local transition to the same state does not increment the count."""
MAX_INCREMENT = 2**16
"""The most that one peer report adds to the count, so that no report can exhaust its range. Must be even."""


@frozen
class StateChangeCounter:
    """Each daemon adopts the highest count that it receives. An odd count means WAITING."""

    count: int = 0
    updated_at: float = -inf

    @property
    def state(self) -> ClusterState:
        return ClusterState.WAITING if self.count % 2 else ClusterState.READY

    def advance_to(self, peer_count: int, now: float) -> StateChangeCounter:
        """Move towards a peer's higher count. The result has the parity, and so the state, of that count."""
        max_count = self.count + MAX_INCREMENT + (peer_count - self.count) % 2
        return StateChangeCounter(min(peer_count, max_count), now)

    def record_transition(self, state: ClusterState, now: float) -> StateChangeCounter:
        """Return the counter of a daemon whose own verdict has just changed to `state`."""
        if state is not self.state:
            return StateChangeCounter(self.count + 1, now)
        if state is ClusterState.WAITING and now > self.updated_at + DEDUPLICATION_WINDOW:
            return StateChangeCounter(self.count + 2, now)
        return self
