"""The handoff: every transition of the table, as pure functions of what one daemon knows.

    OPEN ──begin──▶ HOLD ──drained──▶ FENCE ──fenced──▶ COMMIT ──applied──▶ OPEN
                     │                ▲   │               ▲
                     │  table missing ┘   └───▶ abort ────┤
                     └────────────────────▶ abort a join ─┘

Any daemon may take any step. Compare-and-swap lets one of them win, so safety does not depend on which.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from attrs import evolve, frozen

from roster.core.pods import Pod, Slot, build_slots
from roster.sharding.peers import UNKNOWN_PEER, PeerState
from roster.sharding.storage_comparison import is_storage_compatible
from roster.sharding.table import Cause, MemberStatus, Phase, Table, TableVersion
from roster.sharding.timeouts import Timeouts

MAX_RELAYED_POD_COUNT = 8
"""How many of the pods that a step waits for a daemon reports to its peers."""
STORAGE_IS_ISOLATED = "its storage fails while that of other members works"
_IS_FLUSHING = "is still flushing"
_LEASE_IS_EXPIRING = "has not fenced; its lease is expiring"


class PodReason(NamedTuple):
    pod: str
    detail: str


@frozen
class CoordinatorDecision:
    """The table to write now, or else the pods that the step waits for."""

    table: Table | None = None
    waiting_for: tuple[PodReason, ...] = ()
    should_relist_pods: bool = False
    evictions: tuple[PodReason, ...] = ()
    """The members that `table` removes although they are not leaving."""
    reason: str = ""
    """Why `table` begins a handoff, if it does."""


NO_DECISION = CoordinatorDecision()


def begin_handoff(table: Table, driver: str, cause: Cause, subject: str, reason: str) -> CoordinatorDecision:
    next_table = Table(table.epoch + 1, Phase.HOLD, table.slots, driver, cause, subject)
    return CoordinatorDecision(next_table, reason=reason)


def build_recovery_table(
    highest_version: TableVersion, last_table: Table | None, pods: Iterable[Pod], driver: str
) -> Table:
    """Fence every pod: without the table, any of them may be acting as a member."""
    slots = {slot.uid: slot for slot in (*(last_table.slots if last_table else ()), *build_slots(pods))}
    return Table(highest_version.epoch + 1, Phase.FENCE, tuple(slots.values()), driver, Cause.RECOVER)


def is_daemon_stopped(pod: Pod | None) -> bool:
    """Return True if Kubernetes shows that no daemon runs in the pod to renew its data node's lease."""
    return pod is None or pod.is_finished or not pod.is_daemon_running


def describe_fault(status: MemberStatus | None, table: Table) -> str:
    """Return why the member that has reported `status` cannot stay in `table`, or "" if it can."""
    if status is None:
        return "its daemon does not answer"
    if status.version != table.version or status.is_diverged:
        return "its daemon cannot read the table"
    if status.can_stay:
        return ""
    if status.is_leaving:
        return "it has not begun its own leave"
    return STORAGE_IS_ISOLATED if status.storage else "its data node does not answer"


@frozen
class HandoffCoordinator:
    """One daemon's view of a handoff in progress. All times are on that daemon's clock."""

    uid: str
    table: Table
    adopted_at: float
    peers: Mapping[str, PeerState]
    """Includes the coordinator itself."""
    polled_since: Mapping[str, float]
    pods: Mapping[str, Pod]
    listed_at: float
    get_stopped_at: Callable[[str], float]
    """Returns since when Kubernetes has shown the daemon of a pod as stopped."""
    unmanaged_pod_names: tuple[str, ...]
    is_paused: bool
    timeouts: Timeouts
    now: float

    def decide(self) -> CoordinatorDecision:
        if self.table.phase is Phase.HOLD:
            return self._decide_hold()
        if self.unmanaged_pod_names:
            waiting_for = tuple(PodReason(name, "is not led") for name in self.unmanaged_pod_names)
            return CoordinatorDecision(waiting_for=waiting_for)
        return self._decide_fence() if self.table.phase is Phase.FENCE else self._decide_commit()

    def _decide_hold(self) -> CoordinatorDecision:
        timeouts = self.timeouts
        timeout = (
            timeouts.eviction_drain_timeout if self.table.cause is Cause.EVICT else timeouts.drain_timeout
        )
        pending = self._find_pending_responsive_members()
        waiting = self._wait_for(pending, "still has calls in flight or writes to flush")
        if not self._is_timeout_expired(pending, timeout):
            return waiting
        return self._abort(waiting) if pending and self._can_abort() else self._advance(Phase.FENCE)

    def _decide_fence(self) -> CoordinatorDecision:
        waiting = self._find_unfenced_members()
        if not waiting.waiting_for:
            slots = self._select_next_slots()
            return evolve(self._advance(Phase.COMMIT, slots), evictions=self._explain_evictions(slots))
        # An abort renews the lease of a data node that cannot flush, and lets the others serve meanwhile.
        is_flushing = waiting.waiting_for[0].detail == _IS_FLUSHING and not self.table.is_recovering
        is_expired = self._is_timeout_expired(self.table.slots, self.timeouts.flush_timeout)
        return self._abort(waiting) if is_expired and (is_flushing or self._can_abort()) else waiting

    def _decide_commit(self) -> CoordinatorDecision:
        pending = self._find_pending_responsive_members()
        if not self._is_timeout_expired(pending, self.timeouts.commit_timeout):
            return self._wait_for(pending, "has a node that has not applied the new table")
        # A frontend that lags is harmless: data nodes reject calls for keys that they do not own.
        return self._advance(Phase.OPEN)

    def _find_unfenced_members(self) -> CoordinatorDecision:
        """Wait for each pod that may still serve by the old table. Safety rests on this method."""
        table, wait = self.table, self.timeouts.lease_expiry_wait
        pending = [slot for slot in table.slots if not self._has_acknowledged(slot)]
        # A peer that is working on the fence is timed from its own last answer, not from the phase's start.
        if working := [slot for slot in pending if self.now < self._get_peer(slot).expected_at + wait]:
            flushing = [
                slot for slot in working if (status := self._get_peer(slot).status) and status.is_flushing
            ]
            return self._wait_for(flushing or working, _IS_FLUSHING if flushing else "has not fenced")

        # If a partition splits the members, the larger side evicts the smaller.
        if 2 * len(pending) > len(table.slots):
            wait += 2 * self.timeouts.takeover_delay
        if not self._is_timeout_expired(pending, wait):
            return self._wait_for(pending, _LEASE_IS_EXPIRING)

        # A member that has seen the fence no longer confirms the old version, so every lease on it expires.
        fence_observed_times = [
            self._get_peer(slot).version_first_seen_at
            for slot in table.slots
            if self._has_current_version(slot)
        ]
        if fence_observed_times and table.cause is not Cause.RECOVER:
            is_expired = self.now >= min(fence_observed_times) + wait
            return self._wait_for([] if is_expired else pending, _LEASE_IS_EXPIRING)

        # Otherwise members that are cut off may be renewing each other's leases, which only Kubernetes can
        # rule out. Pods outside the table count too, in case it was rolled back.
        if self.now < self.adopted_at + wait:
            return self._wait_for(
                filter(self._may_be_serving, build_slots(self.pods.values())), _LEASE_IS_EXPIRING
            )
        if pending and self.listed_at < self.adopted_at + wait:
            return evolve(self._wait_for(pending, "has not fenced"), should_relist_pods=True)
        return self._wait_for(filter(self._may_be_serving, pending), "cannot be reached, yet its pod runs")

    def _may_be_serving(self, slot: Slot) -> bool:
        peer, wait = self._get_peer(slot), self.timeouts.lease_expiry_wait
        if self._has_current_version(slot):  # its daemon renews no lease, but the last one may still hold
            return not self._has_acknowledged(slot) and self.now < peer.version_first_seen_at + wait
        if not is_daemon_stopped(self.pods.get(slot.uid)) or self.now < peer.answered_at + wait:
            return True
        # A data node outlives its daemon by up to a lease.
        return self.now < self.get_stopped_at(slot.uid) + wait

    def _select_next_slots(self) -> tuple[Slot, ...]:
        table = self.table
        candidates = [slot for slot in build_slots(self.pods.values()) if not table.has_member(slot.uid)]
        # A recovery table lists pods that never were members, so each must qualify as a candidate does.
        members, candidates = (
            ([], [*table.slots, *candidates]) if table.cause is Cause.RECOVER else (table.slots, candidates)
        )
        staying = {
            slot: status for slot in members if (status := self._get_fenced_status(slot)) and status.can_stay
        }
        joining = {
            slot: status
            for slot in candidates
            if (status := self._get_fenced_status(slot)) and status.can_join
        }

        if self.is_paused and staying:
            return tuple(staying)

        def get_precedence(slot: Slot) -> tuple[bool, bool]:
            pod, storage = self.pods.get(slot.uid), joining[slot].storage
            return bool(pod and pod.is_ready), bool(storage and storage.is_writable)

        accesses = {status.storage for status in staying.values()}
        if joining and not staying:
            # One candidate sets the storage. In a recovery, a pod that is still ready was a member.
            accesses = {joining[max(joining, key=get_precedence)].storage}
        return *staying, *(
            slot for slot, status in joining.items() if is_storage_compatible(status, accesses)
        )

    def _explain_evictions(self, next_slots: tuple[Slot, ...]) -> tuple[PodReason, ...]:
        def explain(slot: Slot) -> str:
            fault = describe_fault(self._get_responsive_status(slot), self.table)
            return fault or "its data node has not fenced"

        if self.table.cause is Cause.RECOVER:
            return ()
        removed = set(self.table.slots) - set(next_slots)
        return tuple(
            PodReason(slot.pod, explain(slot))
            for slot in self.table.slots
            if slot in removed and not ((status := self._get_peer(slot).status) and status.is_leaving)
        )

    def _can_abort(self) -> bool:
        """Return True if there are old members, and they can continue unchanged."""
        if self.table.cause is not Cause.JOIN or not self.table.slots:
            return False
        return all(
            status and status.can_stay for status in map(self._get_responsive_status, self.table.slots)
        )

    def _abort(self, waiting: CoordinatorDecision) -> CoordinatorDecision:
        return self._advance(Phase.COMMIT, abort_reason=" ".join(waiting.waiting_for[0]))

    def _advance(
        self, phase: Phase, slots: tuple[Slot, ...] | None = None, abort_reason: str = ""
    ) -> CoordinatorDecision:
        table = self.table
        slots, abort_reason = table.slots if slots is None else slots, abort_reason or table.abort_reason
        return CoordinatorDecision(
            evolve(table, phase=phase, slots=slots, driver=self.uid, abort_reason=abort_reason)
        )

    def _wait_for(self, slots: Iterable[Slot], detail: str) -> CoordinatorDecision:
        def explain(slot: Slot) -> PodReason:
            is_unaware = self.table.phase is not Phase.FENCE and not self._has_current_version(slot)
            return PodReason(slot.pod, "has not acknowledged" if is_unaware else detail)

        return CoordinatorDecision(waiting_for=tuple(sorted(map(explain, slots))))

    def _find_pending_responsive_members(self) -> list[Slot]:
        return [
            slot
            for slot in self.table.slots
            if not self._has_acknowledged(slot) and self._is_responsive(slot)
        ]

    def _is_timeout_expired(self, slots: Iterable[Slot], timeout: float) -> bool:
        """Return True if each of `slots` has been polled in this phase for `timeout` seconds."""
        return all(self.now >= max(self.adopted_at, self._get_polled_since(slot)) + timeout for slot in slots)

    def _is_responsive(self, slot: Slot) -> bool:
        last_contact_at = max(self._get_peer(slot).answered_at, self._get_polled_since(slot))
        return self.now < last_contact_at + self.timeouts.peer_timeout

    def _get_polled_since(self, slot: Slot) -> float:
        return self.adopted_at if slot.uid == self.uid else self.polled_since.get(slot.uid, self.now)

    def _get_responsive_status(self, slot: Slot) -> MemberStatus | None:
        return self._get_peer(slot).status if self._is_responsive(slot) else None

    def _get_fenced_status(self, slot: Slot) -> MemberStatus | None:
        return self._get_responsive_status(slot) if self._has_acknowledged(slot) else None

    def _has_current_version(self, slot: Slot) -> bool:
        status = self._get_peer(slot).status
        return status is not None and status.version == self.table.version and not status.is_diverged

    def _has_acknowledged(self, slot: Slot) -> bool:
        status = self._get_peer(slot).status
        return status is not None and status.is_acknowledged and self._has_current_version(slot)

    def _get_peer(self, slot: Slot) -> PeerState:
        return self.peers.get(slot.uid, UNKNOWN_PEER)
