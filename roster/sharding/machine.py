"""One pod's part in sharding. Observations go in, with the time; one value, the plan, comes out.

The daemon and the simulator both run this class, and make no decision of their own.
"""

from collections.abc import Iterable
from itertools import takewhile
from math import inf

from attrs import evolve

from roster.core.pods import Pod, Slot, build_slots
from roster.sharding.handoff import (
    NO_DECISION,
    STORAGE_IS_ISOLATED,
    CoordinatorDecision,
    HandoffCoordinator,
    PodReason,
    begin_handoff,
    build_recovery_table,
    describe_fault,
    is_daemon_stopped,
)
from roster.sharding.peers import PeerState, PeerTracker
from roster.sharding.plan import EMPTY_SHARD_MAP, LocalState, Plan, ShardMap
from roster.sharding.storage_comparison import StorageComparison
from roster.sharding.table import INITIAL_VERSION, Cause, MemberStatus, Phase, Table
from roster.sharding.table_cache import TableCache
from roster.sharding.timeouts import Timeouts

MAX_EPOCH_GAP = 2**24
"""How far a peer's epoch may exceed the highest known one. A recovery writes the highest epoch plus one, so
without a bound one report could exhaust the range."""

type _TableUpdate = tuple[CoordinatorDecision, set[Slot]]
"""The next write that is this daemon's to make, and the peers whose status it needs."""


class MembershipStateMachine:
    def __init__(self, uid: str, saved_table: Table | None, timeouts: Timeouts, now: float) -> None:
        self.uid = uid
        self.cache = TableCache(uid, saved_table, timeouts.lease, now)
        self._timeouts = timeouts
        self._peers = PeerTracker()
        self._storage = StorageComparison()
        self._mapped_table: Table | None = None
        self._shard_map = EMPTY_SHARD_MAP
        self._member_slots: tuple[Slot, ...] = ()
        """Of the last table in which this pod was a member."""

        self._pods: dict[str, Pod] = {}
        self._addressable_slots: tuple[Slot, ...] = ()
        self._listed_at = -inf
        self._first_listed_at = inf
        self._stopped_at: dict[str, float] = {}
        self._managed_uids = {uid}
        self._unmarked_slots: tuple[Slot, ...] = ()
        """Pods whose spec does not show that they run roster in lead mode."""

        self._granted_lease_deadline = now + timeouts.lease  # an earlier daemon may have granted one
        self._confirmation_resumes_at = -inf
        self._leaving_since = inf
        self._successor_healthy_at = now
        self._attempt_count = 0
        self._attempted_epoch = 0
        self._attempted_at = -inf

    @property
    def unmanaged_pod_names(self) -> tuple[str, ...]:
        """Addressable pods whose nodes may be numbering themselves."""
        return tuple(slot.pod for slot in self._unmarked_slots if slot.uid not in self._managed_uids)

    @property
    def is_paused(self) -> bool:
        """True while an operator has suspended joins and evictions."""
        return bool(self.cache.revision.pause_note)

    def update_pods(self, pods: Iterable[Pod], listed_at: float, now: float) -> None:
        """`pods` come from a watch that began with a list requested at `listed_at`."""
        previous_pods, self._pods = self._pods, {pod.uid: pod for pod in pods}
        self._addressable_slots = build_slots(self._pods.values())
        self._unmarked_slots = tuple(s for s in self._addressable_slots if not self._pods[s.uid].is_managed)
        self._managed_uids &= {self.uid, *self._pods}
        self._listed_at, self._first_listed_at = listed_at, min(self._first_listed_at, now)
        horizon = now - self._timeouts.lease_expiry_wait
        self._stopped_at = {uid: time for uid, time in self._stopped_at.items() if time > horizon} | {
            uid: now
            for uid, pod in previous_pods.items()
            if not is_daemon_stopped(pod) and is_daemon_stopped(self._pods.get(uid))
        }

    def record_peer_status(self, uid: str, status: MemberStatus, request_sent_at: float, now: float) -> None:
        if status.version.epoch > self.cache.highest_version.epoch + MAX_EPOCH_GAP:
            self.record_poll_failure(uid, now, is_refused=False)
            return
        is_up_to_date = status.version >= self.cache.version
        self._peers.record_status(uid, status, request_sent_at, now, is_up_to_date=is_up_to_date)
        self.cache.record_peer_version(status.version, now)
        if (table := self.cache.table) and not table.is_recovering and not table.has_member(self.uid):
            self._storage.record_peer(uid, status.storage, is_member=table.has_member(uid))
        if status.can_stay or status.storage:  # either shows that its data node runs the agent
            self._managed_uids.add(uid)

    def record_poll_failure(self, uid: str, now: float, *, is_refused: bool) -> None:
        self._peers.record_failure(uid, refused_at=now if is_refused else -inf)

    def compute_plan(self, local: LocalState, now: float) -> Plan:
        cache, timeouts = self.cache, self._timeouts
        cache.renew_lease_from_peers(self._peers.states, now)
        own_pod = self._pods.get(self.uid)
        is_deleted = self._listed_at > -inf and (own_pod is None or own_pod.is_terminating)
        self._leaving_since = min(self._leaving_since, now) if is_deleted or local.is_stopping else inf

        # A restart would retract whatever was based on an unsaved table.
        table = None if cache.is_diverged or local.is_save_failed else cache.table
        is_member = table is not None and table.has_member(self.uid)
        is_fencing = table is None or table.phase is Phase.FENCE
        is_owner = is_member and not is_fencing
        # A frontend may route by any table: data nodes reject calls for keys that they do not own.
        frontend_shard_map = self._get_shard_map()
        data_node_shard_map = frontend_shard_map if table else evolve(frontend_shard_map, phase=Phase.FENCE)
        if table and table.is_recovering:
            data_node_shard_map = evolve(data_node_shard_map, slots=self._select_recovery_slots(table, now))
        elif table and is_member:
            self._member_slots = table.slots
        # The lease of a data node that does not respond runs out, so that it can be evicted without a wait.
        lease_deadline = cache.lease.deadline if table and local.data_node.is_up else -inf
        if is_owner:
            self._granted_lease_deadline = max(self._granted_lease_deadline, lease_deadline)

        storage_mismatch = self._compare_storage(local, table, now)
        status = self._build_member_status(local, table, frontend_shard_map, is_owner, storage_mismatch, now)
        decision, peers_to_poll = (
            (NO_DECISION, set()) if local.is_save_failed else self._compute_table_update(status, now)
        )
        if self._unmarked_slots:
            peers_to_poll |= {slot for slot in self._unmarked_slots if slot.uid not in self._managed_uids}
        if table and is_owner and not status.is_connected:
            peers_to_poll.update(self._select_confirming_members(table, now))
        self._peers.set_polled({slot.uid for slot in peers_to_poll}, now, retention=timeouts.lease / 2)

        is_open = table is not None and table.phase is Phase.OPEN
        is_idle = (
            is_open
            and is_member
            and status.has_lease
            and status.can_stay
            and self._successor_healthy_at == now
        )
        next_read_at = cache.read_at + timeouts.lease_renewal_interval
        is_lease_missing = not (now < cache.lease.deadline or cache.is_diverged)
        return Plan(
            member_status=status,
            frontend_shard_map=frontend_shard_map,
            data_node_shard_map=data_node_shard_map,
            is_owner=is_owner,
            lease_deadline=lease_deadline,
            peers_to_poll=frozenset([slot for slot in peers_to_poll if slot.uid != self.uid]),
            should_read_table=cache.is_stale or now >= next_read_at or is_lease_missing,
            decision=decision,
            storage_mismatch=storage_mismatch,
            can_terminate=self._leaving_since <= now and self._can_terminate(local, now),
            wake_at=next_read_at if is_idle and now < next_read_at else now + timeouts.tick_interval,
        )

    def _select_confirming_members(self, table: Table, now: float) -> Iterable[Slot]:
        """A lease needs every member's confirmation, so while one does not answer the rest are not polled.

        Daemons that have too little CPU to reach the API would otherwise keep each other overloaded.
        """
        failed_slot = next((s for s in table.slots if self._peers.get_state(s.uid).last_poll_failed), None)
        if failed_slot:
            self._confirmation_resumes_at = now + self._timeouts.confirmation_delay * len(table.slots)
            return [failed_slot]
        return table.slots if now >= self._confirmation_resumes_at else ()

    def _get_shard_map(self) -> ShardMap:
        """Return the same object until the table changes, which makes comparisons cheap."""
        if (table := self.cache.table) and table is not self._mapped_table:
            self._mapped_table, self._shard_map = table, ShardMap.from_table(table)
        return self._shard_map

    def _select_recovery_slots(self, table: Table, now: float) -> tuple[Slot, ...]:
        """A data node flushes beyond its lease only while the fence names the slots that it served under.

        A recovery cannot be aborted, so at the flush timeout the data node is evicted in order to end it.
        """
        if now >= self.cache.adopted_at + self._timeouts.flush_timeout:
            return ()
        return self._member_slots or table.slots

    def _can_terminate(self, local: LocalState, now: float) -> bool:
        cache, timeouts = self.cache, self._timeouts
        if cache.table is None or not cache.table.has_member(self.uid):
            return True
        if local.data_node.is_fenced and (self.unmanaged_pod_names or local.is_save_failed):
            return True
        if now >= self._leaving_since + timeouts.leave_timeout:
            return True
        if now < max(self._leaving_since, cache.read_at) + timeouts.lease:
            return False
        # Without the API no handoff can come. Members that are also cut off need this one to renew their
        # leases, unless they are leaving too, as in an uninstall.
        statuses = (self._peers.get_state(uid).current_status for uid in cache.table.index_by_uid)
        return not any(status and status.can_stay and not status.is_connected for status in statuses)

    def _compare_storage(self, local: LocalState, table: Table | None, now: float) -> str:
        """Compare this pod's storage with the members', and time how long only this member's has failed."""
        storage = self._storage
        if table is None or table.is_recovering or not table.has_member(self.uid):
            storage.isolated_since = inf
            return storage.find_mismatch(local.storage, self._pods)
        storage.clear_members()
        if table.phase is Phase.OPEN or local.storage is None:
            successor = self._get_successor(table)
            status = self._peers.get_state(successor.uid).current_status if successor else None
            storage.compare_with_successor(local.storage, status, now)
        return ""

    def _build_member_status(
        self,
        local: LocalState,
        table: Table | None,
        shard_map: ShardMap,
        is_owner: bool,
        storage_mismatch: str,
        now: float,
    ) -> MemberStatus:
        frontend, data_node, cache = local.frontend, local.data_node, self.cache
        if table is None:
            is_acknowledged = False
        elif table.phase is Phase.FENCE:
            is_lease_expired = not data_node.is_up and now >= self._granted_lease_deadline
            is_acknowledged = data_node.is_fenced or is_lease_expired
        else:
            nodes = (frontend, data_node) if is_owner else ()
            is_acknowledged = all(node.applied_shard_map == shard_map for node in nodes if node.is_up)
        is_saved = not local.is_save_failed
        is_leaving = self._leaving_since <= now or self._is_cordon_in_effect(table)
        is_storage_isolated = now >= self._storage.isolated_since + self._timeouts.eviction_timeout
        can_stay = is_saved and data_node.is_up and not is_leaving and not is_storage_isolated
        has_storage = local.is_storage_verified and not storage_mismatch
        return MemberStatus(
            version=cache.version if is_saved else INITIAL_VERSION,
            is_acknowledged=is_acknowledged,
            is_diverged=is_saved and cache.is_diverged,
            has_lease=is_saved and now < cache.lease.deadline,
            is_connected=is_saved and now < cache.read_at + self._timeouts.api_stale_threshold,
            is_flushing=data_node.is_up and not is_owner and not data_node.is_fenced,
            is_leaving=is_leaving,
            can_stay=can_stay,
            can_join=can_stay and frontend.is_up and data_node.is_fenced and has_storage,
            storage=self._storage.update_own_access(local.storage, is_up=data_node.is_up),
        )

    def _is_cordon_in_effect(self, table: Table | None) -> bool:
        """A cordoned member stays while no other member would remain."""

        def will_remain(uid: str) -> bool:
            pod = self._pods.get(uid)
            return bool(pod and not (pod.is_cordoned or pod.is_terminating or is_daemon_stopped(pod)))

        if not ((own_pod := self._pods.get(self.uid)) and own_pod.is_cordoned):
            return False
        return not (table and table.has_member(self.uid)) or any(map(will_remain, table.index_by_uid))

    def _compute_table_update(self, own: MemberStatus, now: float) -> _TableUpdate:
        cache, table = self.cache, self.cache.table
        if self._listed_at == -inf:
            return NO_DECISION, set()
        if cache.is_diverged and (table or own.can_join):
            recovery_table = build_recovery_table(cache.highest_version, table, self._pods.values(), self.uid)
            reason = "the stored table is missing or rolled back" if table else "there is no table"
            return CoordinatorDecision(recovery_table, reason=reason), set()
        if table is None:
            return NO_DECISION, set()
        if table.phase is not Phase.OPEN:
            return self._coordinate_handoff(table, own, now)
        if table.has_member(self.uid):
            return self._decide_as_member(table, own, now)
        return self._decide_as_candidate(table, own, now)

    def _coordinate_handoff(self, table: Table, own: MemberStatus, now: float) -> _TableUpdate:
        adopted_at = self.cache.adopted_at
        self._count_attempt(table, now)
        takeover_index, predecessors = self._get_takeover_position(table)
        if now < adopted_at + takeover_index * self._timeouts.takeover_delay:
            return NO_DECISION, set()

        def can_coordinate(status: MemberStatus) -> bool:
            return status.version == table.version and (status.is_connected or not own.is_connected)

        # If every daemon coordinated, a slow handoff would cost n² requests and become slower still.
        is_delegated, polled_predecessors = self._peers.search_peers(predecessors, can_coordinate)
        if is_delegated:
            return NO_DECISION, polled_predecessors
        expected_at = now if own.is_flushing else -inf
        own_state = PeerState(own, version_first_seen_at=adopted_at, answered_at=now, expected_at=expected_at)
        coordinator = HandoffCoordinator(
            uid=self.uid,
            table=table,
            adopted_at=adopted_at,
            peers=self._peers.states | {self.uid: own_state},
            polled_since=self._peers.polled_since,
            pods=self._pods,
            listed_at=self._listed_at,
            get_stopped_at=lambda uid: self._stopped_at.get(uid, self._first_listed_at),
            unmanaged_pod_names=self.unmanaged_pod_names,
            is_paused=self.is_paused,
            timeouts=self._timeouts,
            now=now,
        )
        candidates = [slot for slot in self._addressable_slots if not table.has_member(slot.uid)]
        return coordinator.decide(), {*table.slots, *candidates}

    def _get_takeover_position(self, table: Table) -> tuple[int, Iterable[Slot]]:
        """Return this daemon's index in the takeover order, and those to which it may leave the step.

        The driver, the first other member and the first candidate leave it to none.
        """
        order = table.takeover_order
        if (index := table.takeover_index_by_uid.get(self.uid)) is not None:
            return index, (table.slots[table.index_by_uid[order[i]]] for i in range(index - 1, 0, -1))
        candidates = [slot for slot in self._list_earlier_candidates(table) if slot.uid != table.driver]
        return len(order) + len(candidates), candidates

    def _list_earlier_candidates(self, table: Table) -> list[Slot]:
        """Return the pods that are no members and precede this one, the nearest first."""
        earlier_slots = takewhile(lambda slot: slot.uid != self.uid, self._addressable_slots)
        return [slot for slot in earlier_slots if not table.has_member(slot.uid)][::-1]

    def _decide_as_member(self, table: Table, own: MemberStatus, now: float) -> _TableUpdate:
        """A member begins its own leave, and monitors its successor in the ring."""
        timeouts, adopted_at = self._timeouts, self.cache.adopted_at
        successor, own_name = self._get_successor(table), table.slots[table.index_by_uid[self.uid]].pod
        fault = self._find_fault(successor, table) if successor else ""
        self._successor_healthy_at = max(self._successor_healthy_at, adopted_at) if fault else now
        decision = NO_DECISION
        if own.is_leaving:
            if reason := self._find_reason_to_leave(table, now):
                decision = begin_handoff(table, self.uid, Cause.LEAVE, own_name, reason)
        elif not self.is_paused and self._is_backoff_expired(table, now):
            if now >= self._storage.isolated_since + timeouts.eviction_timeout:
                decision = begin_handoff(table, self.uid, Cause.EVICT, own_name, STORAGE_IS_ISOLATED)
            elif successor and now >= self._get_eviction_time(table, successor, now):
                decision = begin_handoff(table, self.uid, Cause.EVICT, successor.pod, fault)
        return (decision if own.is_connected else NO_DECISION), {successor} if successor else set()

    def _get_eviction_time(self, table: Table, successor: Slot, now: float) -> float:
        """A pod that neither answers nor refuses has lost its node or its network. No restart will help."""
        timeouts, peer = self._timeouts, self._peers.get_state(successor.uid)
        eviction_time = self._successor_healthy_at + timeouts.eviction_timeout
        if not peer.last_poll_failed:
            return eviction_time
        settled_at = self.cache.adopted_at + timeouts.settling_time * len(table.slots)
        polled_since = max(self._peers.polled_since.get(successor.uid, now), settled_at)
        return min(
            eviction_time, max(peer.answered_at, peer.refused_at, polled_since) + timeouts.peer_timeout
        )

    def _find_reason_to_leave(self, table: Table, now: float) -> str:
        """Return "" if the leave must not begin yet."""
        if now < self.cache.adopted_at + self._timeouts.min_handoff_interval:
            return ""
        if self._leaving_since <= now:
            pod = self._pods.get(self.uid)
            return "its data node is stopping" if pod and not pod.is_terminating else "it is being deleted"
        # Nothing forces a cordoned pod out, so it avoids a handoff that would only hold the service.
        is_retry_early = table.abort_reason and not self._is_backoff_expired(table, now)
        return "" if is_retry_early or self.unmanaged_pod_names else "it is cordoned"

    def _decide_as_candidate(self, table: Table, own: MemberStatus, now: float) -> _TableUpdate:
        """A candidate begins its own join, but only if it expects every member to acknowledge."""
        pod = self._pods.get(self.uid)
        has_storage = own.storage is not None and own.storage.is_usable
        if not (pod and pod.is_addressable and own.can_stay and has_storage) or self.unmanaged_pod_names:
            return NO_DECISION, set()
        is_delegated, peers_to_poll = self._delegate_join(table, own)
        if is_delegated:
            return NO_DECISION, peers_to_poll
        peers_to_poll.update(table.slots)

        def will_acknowledge(slot: Slot) -> bool:
            status = self._peers.get_state(slot.uid).current_status
            return status.is_connected if status else is_daemon_stopped(self._pods.get(slot.uid))

        absent = tuple(
            PodReason(s.pod, "cannot be reached, or cannot reach the API")
            for s in table.slots
            if not will_acknowledge(s)
        )
        is_blocked = absent or (self.is_paused and table.slots)
        if is_blocked or not (own.can_join and own.is_connected and self._is_backoff_expired(table, now)):
            return CoordinatorDecision(waiting_for=absent), peers_to_poll
        reason = "its nodes are up and its storage is verified"
        return begin_handoff(table, self.uid, Cause.JOIN, pod.name, reason), peers_to_poll

    def _delegate_join(self, table: Table, own: MemberStatus) -> tuple[bool, set[Slot]]:
        """Return whether an earlier candidate will begin a join that this pod can share, and whom to poll."""
        candidates = [s for s in self._list_earlier_candidates(table) if not self._pods[s.uid].is_terminating]
        is_delegated, polled_candidates = self._peers.search_peers(
            candidates, lambda status: status.can_join and status.is_connected
        )
        # A pod with other storage must record every member, so that it replaces none.
        if not is_delegated or self._storage.find_mismatch(own.storage, self._pods):
            return False, polled_candidates
        has_reference, polled_members = self._peers.search_peers(
            table.slots, lambda status: status.storage and status.storage.identity
        )
        return has_reference or not table.slots, polled_candidates | polled_members

    def _get_successor(self, table: Table) -> Slot | None:
        member_count = len(table.slots)
        return table.slots[(table.index_by_uid[self.uid] + 1) % member_count] if member_count > 1 else None

    def _find_fault(self, slot: Slot, table: Table) -> str:
        """Return why the member of `slot` is unhealthy, or "" if it is healthy."""
        status = self._peers.get_state(slot.uid).current_status
        is_healthy = status and status.can_stay and status.has_lease and status.version == table.version
        return "" if is_healthy else describe_fault(status, table) or "it has no lease"

    def _count_attempt(self, table: Table, now: float) -> None:
        has_begun = table.phase is Phase.HOLD and table.driver == self.uid and table.cause is not Cause.LEAVE
        if has_begun and table.epoch != self._attempted_epoch:
            self._attempt_count = self._count_recent_attempts(now) + 1
            self._attempted_epoch, self._attempted_at = table.epoch, now

    def _count_recent_attempts(self, now: float) -> int:
        is_recent = now < self._attempted_at + 2 * self._timeouts.handoff_backoff.max_delay
        return self._attempt_count if is_recent else 0

    def _is_backoff_expired(self, table: Table, now: float) -> bool:
        """Each handoff pauses the service, so a daemon that keeps beginning them waits longer each time."""
        timeouts = self._timeouts
        attempt_count = max(self._count_recent_attempts(now), bool(table.abort_reason))
        if not attempt_count:
            return now >= self.cache.adopted_at + timeouts.min_handoff_interval
        return now >= self.cache.adopted_at + timeouts.handoff_backoff.compute_delay(attempt_count - 1)
