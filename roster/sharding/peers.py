"""What one daemon has received from its peers, and when."""

from collections.abc import Callable, Iterable
from math import inf

from attrs import evolve, frozen

from roster.core.pods import Slot
from roster.sharding.table import MemberStatus


@frozen
class PeerState:
    status: MemberStatus | None = None
    last_poll_failed: bool = False
    version_first_seen_at: float = 0.0
    request_sent_at: float = -inf
    """When the request for `status` was sent. The status is no older than that."""
    answered_at: float = -inf
    expected_at: float = -inf
    """When it last gave a status from which an acknowledgement can be expected."""
    refused_at: float = -inf
    """When its pod last refused a connection, which shows that the pod is still on the network."""

    @property
    def current_status(self) -> MemberStatus | None:
        return None if self.last_poll_failed else self.status


UNKNOWN_PEER = PeerState()


class PeerTracker:
    def __init__(self) -> None:
        self.states: dict[str, PeerState] = {}
        self.polled_since: dict[str, float] = {}
        """For each peer that is being polled, when that began."""

    def get_state(self, uid: str) -> PeerState:
        return self.states.get(uid, UNKNOWN_PEER)

    def search_peers(
        self, slots: Iterable[Slot], predicate: Callable[[MemberStatus], object]
    ) -> tuple[bool, set[Slot]]:
        """Return whether one of `slots` satisfies `predicate` or has yet to answer, and which to poll.

        It polls one at first, and twice as many after each round that finds none.
        """
        slots_to_poll, pending_count = set(), 0
        for slot in slots:
            slots_to_poll.add(slot)
            peer = self.get_state(slot.uid)
            pending_count += peer is UNKNOWN_PEER
            if 2 * pending_count > len(slots_to_poll) or (
                peer.current_status and predicate(peer.current_status)
            ):
                return True, slots_to_poll
        return pending_count > 0, slots_to_poll

    def record_status(
        self, uid: str, status: MemberStatus, request_sent_at: float, now: float, *, is_up_to_date: bool
    ) -> None:
        previous = self.get_state(uid)
        is_same_version = previous.status is not None and previous.status.version == status.version
        is_expected = status.is_flushing or (status.can_stay and (status.is_connected or is_up_to_date))
        self.states[uid] = PeerState(
            status,
            version_first_seen_at=previous.version_first_seen_at if is_same_version else now,
            request_sent_at=request_sent_at,
            answered_at=now,
            expected_at=now if is_expected else previous.expected_at,
        )

    def record_failure(self, uid: str, refused_at: float) -> None:
        state = self.get_state(uid)
        self.states[uid] = evolve(state, last_poll_failed=True, refused_at=max(state.refused_at, refused_at))

    def set_polled(self, uids: set[str], now: float, retention: float) -> None:
        """Forget other peers after `retention` seconds: the next status of a long poll can take that long."""
        if uids != self.polled_since.keys():
            self.polled_since = {uid: self.polled_since.get(uid, now) for uid in uids}
        for uid in self.states.keys() - uids:
            if self.states[uid].request_sent_at <= now - retention:
                del self.states[uid]
