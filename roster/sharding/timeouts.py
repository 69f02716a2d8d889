"""Every duration of the handoff protocol, in seconds."""

from attrs import field, frozen

from roster import defaults
from roster.core.backoff import Backoff

MAX_CLOCK_RATE_RATIO = 1.125
"""How much faster one pod's clock may run than another's."""


@frozen
class Timeouts:
    lease: float = 8.0
    """How long a member may serve after the table was confirmed. It must be equal on all daemons."""
    drain_timeout: float = defaults.DRAIN_TIMEOUT
    flush_timeout: float = defaults.FLUSH_TIMEOUT
    commit_timeout: float = 10.0
    eviction_drain_timeout: float = 1.0
    """Short, because the member that is being evicted is unlikely to acknowledge."""
    eviction_timeout: float = 8.0
    """How long a member may be unhealthy before it is evicted. It allows for the restart of a container."""
    peer_timeout: float = 4.5
    """How long a polled peer may fail to respond before its last status is disregarded. A member whose pod
    has not refused a connection either is then evicted. It exceeds the timeout of one long poll."""
    min_handoff_interval: float = 0.5
    """Lets changes that arrive together share a handoff."""
    takeover_delay: float = 1.5
    """How long each daemon in the takeover order leaves a step to the one before it."""
    confirmation_delay: float = 0.04
    """For each member, how long after a failed poll a daemon without the API waits before it polls all."""
    settling_time: float = 0.1
    """For each member, how long after a handoff a slow answer is no sign of a lost node."""
    tick_interval: float = 0.1
    """How often deadlines are checked while any is running."""
    handoff_backoff: Backoff = field(default=Backoff(initial_delay=5.0, max_delay=60.0))

    @property
    def lease_renewal_interval(self) -> float:
        return self.lease / 4

    @property
    def api_stale_threshold(self) -> float:
        """The age of the last API read at which a member also asks its peers to confirm the table."""
        return self.lease * 0.45

    @property
    def lease_expiry_wait(self) -> float:
        """How long to wait, on this daemon's clock, for the lease of another to expire."""
        return self.lease * MAX_CLOCK_RATE_RATIO

    @property
    def leave_timeout(self) -> float:
        """How long a leaving pod waits for its handoff before its data node stops without one."""
        return self.drain_timeout + self.flush_timeout
