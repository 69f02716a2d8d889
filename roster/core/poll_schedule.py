"""When this daemon needs the state of all members, and when it must poll them itself. It has no clock."""

from math import inf

from roster.core.backoff import Backoff

BACKOFF = Backoff()
RELAYED_REQUEST_BACKOFF = Backoff(max_delay=1.0)
"""While a peer awaits a poll. The cap is below READY_TIMEOUT."""
MIN_POLL_INTERVAL = 0.05
POLL_INTERVAL_PER_MEMBER = 0.005
"""A burst of changes shares one poll. A request needs about this long for each step of the ring."""

FIRST_RESPONSE_TIMEOUT = 1.5
READY_TIMEOUT = 3.0
"""How long a READY daemon awaits the collector's poll. It is short, because READY may no longer be true."""
WAITING_TIMEOUT = 8.0
"""It is long, because daemons that all stop waiting for a slow collector would make it slower still."""
READY_TIMEOUT_PER_MEMBER, MAX_READY_TIMEOUT, WAITING_TIMEOUT_PER_MEMBER = 0.06, 6.0, 0.5
"""A poll of many members takes longer. READY must still be corrected within 10 s."""


class PollSchedule:
    def __init__(self) -> None:
        self.polled_at = -inf
        """The start of the poll from which the members' state comes, whichever daemon made it."""
        self.backoff_delay = 0.0
        self._first_requested_at, self._last_requested_at = inf, -inf
        """Of the requests after which no poll has started."""
        self._started_at = self._ended_at = -inf
        """Of this daemon's last poll."""
        self._repeat_count = 0

    @property
    def is_requested(self) -> bool:
        return self._first_requested_at < inf

    def request_poll(self, now: float) -> None:
        self._first_requested_at, self._last_requested_at = min(self._first_requested_at, now), now

    def cancel_request(self) -> None:
        self._first_requested_at = inf

    def restart_timeout(self, now: float) -> None:
        if self.is_requested:
            self._first_requested_at = self._last_requested_at = now

    def covers_requests(self, started_at: float) -> bool:
        return started_at > self._last_requested_at

    def record_shared_poll(self, started_at: float) -> None:
        self.polled_at = started_at
        if self.covers_requests(started_at):
            self.cancel_request()
        elif started_at > self._first_requested_at:
            self._first_requested_at = self._last_requested_at

    def record_poll_start(self, now: float) -> None:
        self._repeat_count = 0 if self.is_requested else self._repeat_count + 1
        self._started_at = now
        self.cancel_request()

    def record_poll_end(self, now: float, jitter: float, *, is_requested_by_peer: bool) -> None:
        backoff = RELAYED_REQUEST_BACKOFF if is_requested_by_peer else BACKOFF
        self._ended_at, self.backoff_delay = now, backoff.compute_delay(self._repeat_count, jitter)

    def get_poll_time(self, member_count: int, *, should_repeat: bool) -> float:
        """Return when a daemon that follows no collector starts its next poll."""
        earliest = self._started_at + max(MIN_POLL_INTERVAL, member_count * POLL_INTERVAL_PER_MEMBER)
        if self.is_requested:
            return earliest
        return max(earliest, self._ended_at + self.backoff_delay) if should_repeat else inf

    def get_fallback_time(self, member_count: int, *, is_ready: bool, is_collector_responding: bool) -> float:
        """Return when a follower stops waiting for the collector, and polls the members itself."""
        if not is_ready:
            return self._first_requested_at + max(WAITING_TIMEOUT, member_count * WAITING_TIMEOUT_PER_MEMBER)
        min_timeout = READY_TIMEOUT if is_collector_responding else FIRST_RESPONSE_TIMEOUT
        timeout = min(MAX_READY_TIMEOUT, max(min_timeout, member_count * READY_TIMEOUT_PER_MEMBER))
        return self._first_requested_at + timeout
