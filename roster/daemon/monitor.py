"""Keeps the state of every member current, with a number of requests that is linear in the cluster.

While READY a daemon polls only its own pod and its successor in the ring. One that finds the verdict changed
increments its state change counter, which propagates round the ring. One daemon, the collector, then polls
every member, and the others follow its results until they are READY again.
"""

import random
from collections.abc import Iterable, Mapping
from math import inf
from typing import NoReturn

import trio

from roster.core.adapter import ServiceAdapter
from roster.core.backoff import Backoff
from roster.core.pods import Pod, Slot
from roster.core.poll_schedule import BACKOFF, PollSchedule
from roster.core.probes import NOT_PROBED, Member, ProbeError, add_waiting_reasons, build_member
from roster.core.state_changes import StateChangeCounter
from roster.core.verdict import ClusterState
from roster.daemon.local_components import LocalComponents
from roster.daemon.peer_poller import MIN_POLL_INTERVAL, OpenClient
from roster.daemon.pod_client import REQUEST_TIMEOUT, build_member_from_report
from roster.daemon.reports import Report
from roster.daemon.ring import Ring
from roster.daemon.shared_poll import PollPublisher
from roster.synchronization import AutoResetEvent, map_adaptively, map_concurrently, sleep_until_tick

SUCCESSOR_POLL_INTERVAL = 4.0
MAX_POLL_AGE = BACKOFF.max_delay + 2 * REQUEST_TIMEOUT + 1
"""A collector that is WAITING replaces its poll sooner, so a follower with an older one requests the next."""
CONFIRMATION_TIMEOUT = 0.3
"""How long a member has to disprove that it does not respond."""
MAX_CONCURRENT_POLLS, POLL_STALL_TIMEOUT = 128, 0.002
"""Polls start one by one. A burst would keep a daemon that has little CPU from answering its peers."""
_COLLECTOR_BACKOFF = Backoff(max_delay=1.0)


class ClusterMonitor:
    def __init__(
        self,
        adapter: ServiceAdapter,
        local: LocalComponents,
        open_client: OpenClient,
        inputs_changed: AutoResetEvent,
    ) -> None:
        self._adapter, self._local = adapter, local
        self._open_client, self._inputs_changed = open_client, inputs_changed
        self.ring, self.publisher = Ring(), PollPublisher()
        self.members_by_slot: dict[Slot, Member] = {}
        """It is replaced, never modified, so that a change is cheap to detect."""
        self._previous_local_results = local.results
        self._schedule = PollSchedule()
        self._next_poll_at, self._next_poll_changed = inf, AutoResetEvent()
        self._followed_slot: Slot | None = None
        self._followed_slot_changed, self._follow_scope = AutoResetEvent(), trio.CancelScope()
        self._is_collector_responding = False
        self._was_requested_by_peer = False
        self._slots_changed_at = -inf
        self._state = ClusterState.WAITING
        self._is_paused = False
        self._is_awaiting_admission = False
        self.is_outdated = False
        """A handoff has begun since the members were polled."""
        self.state_changes = StateChangeCounter()

    @property
    def backoff_delay(self) -> float:
        return self._schedule.backoff_delay if self._should_repeat else 0.0

    @property
    def _should_repeat(self) -> bool:
        is_unsettled = self._state is ClusterState.WAITING or self._is_awaiting_admission
        is_active = bool(self.ring.slots) and not self._is_paused
        return is_active and (is_unsettled or self.ring.is_poll_requested_by_peer)

    def set_members(self, uid: str, slots: tuple[Slot, ...], *, is_paused: bool) -> None:
        """Polling is paused during a handoff, in which only the driver needs the members' reports."""
        if (uid, slots, is_paused) != (self.ring.uid, self.ring.slots, self._is_paused):
            self.ring.set_slots(uid, slots)
            self._is_paused, self._slots_changed_at = is_paused, trio.current_time()
            self.members_by_slot = {
                slot: self.members_by_slot[slot] for slot in slots if slot in self.members_by_slot
            }
            self._request_poll()
        if self._local.results != self._previous_local_results:
            self._previous_local_results = self._local.results
            self._request_poll()
        self.is_outdated |= is_paused

    def get_members(self, pods: Mapping[str, Pod]) -> tuple[Member, ...]:
        return add_waiting_reasons(map(self._get_member, self.ring.slots), pods)

    def record_cluster_state(self, state: ClusterState) -> None:
        if state is not self._state:
            self._schedule.restart_timeout(trio.current_time())
            if not self.is_outdated:
                self.state_changes = self.state_changes.record_transition(state, trio.current_time())
                # A follower's WAITING comes from a poll, or from a change that has requested one.
                if state is ClusterState.WAITING and not self.ring.is_follower:
                    self._request_poll()
        self._state = state

    def update_schedule(self, *, is_awaiting_admission: bool) -> None:
        """Call this last in each reconciliation.

        While `is_awaiting_admission`, readiness may depend on a change that leaves the verdict READY.
        """
        ring, schedule, is_ready = self.ring, self._schedule, self._state is ClusterState.READY
        self._is_awaiting_admission = is_awaiting_admission
        expires_at = schedule.polled_at + (BACKOFF.max_delay if is_ready else MAX_POLL_AGE)
        is_expired = ring.is_follower and self._should_repeat and trio.current_time() > expires_at
        if self._is_paused:
            schedule.cancel_request()
        elif is_expired and not schedule.is_requested:
            self._request_poll()
        ring.update_relay(is_poll_requested=schedule.is_requested)
        if ring.is_poll_requested_by_peer and not self._was_requested_by_peer:
            self._request_poll()
        self._was_requested_by_peer = ring.is_poll_requested_by_peer

        should_follow = ring.is_follower and (schedule.is_requested or self._should_repeat)
        if (followed_slot := ring.collector if should_follow else None) != self._followed_slot:
            self._followed_slot, self._is_collector_responding = followed_slot, False
            self._follow_scope.cancel()
            self._followed_slot_changed.set()
        next_poll_at = (
            schedule.get_fallback_time(
                len(ring.slots), is_ready=is_ready, is_collector_responding=self._is_collector_responding
            )
            if ring.is_follower
            else schedule.get_poll_time(len(ring.slots), should_repeat=self._should_repeat)
        )
        if next_poll_at != self._next_poll_at:
            self._next_poll_at = next_poll_at
            self._next_poll_changed.set()

    def handle_report(self, slot: Slot, report: Report | ProbeError) -> None:
        member = build_member_from_report(slot, report, self._adapter)
        is_member_changed = member != self.members_by_slot.get(slot)
        if self._adapter.is_reported_by_daemon and is_member_changed:
            self.members_by_slot = self.members_by_slot | {slot: member}
            self._inputs_changed.set()
        if slot not in self.ring.reports:
            return
        previous = self.ring.reports[slot]
        self.ring.record_report(slot, report)
        # Not the version: it changes with the relay, so a lasting difference would request polls in a loop.
        previous_member = previous and build_member_from_report(slot, previous, self._adapter)
        is_repeated_error = isinstance(report, ProbeError) and isinstance(previous, ProbeError)
        should_poll = is_member_changed and member != previous_member and not is_repeated_error
        if isinstance(report, Report):
            if report.state_change_count > self.state_changes.count:
                self.state_changes = self.state_changes.advance_to(
                    report.state_change_count, trio.current_time()
                )
                should_poll |= ClusterState.WAITING in (self.state_changes.state, self._state)
            # A daemon that restarts loses its count, but still reports its verdict.
            is_disagreeing = self._state is ClusterState.READY and report.state is ClusterState.WAITING
            should_poll |= is_disagreeing and isinstance(previous, Report) and previous.state is report.state
        if should_poll:
            self._request_poll()
            self._inputs_changed.set()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._run_full_poll_loop)
            nursery.start_soon(self._run_follow_loop)
            if not self._adapter.is_reported_by_daemon:
                nursery.start_soon(self._run_successor_poll_loop)

    def _request_poll(self) -> None:
        if not self._is_paused:
            self._schedule.request_poll(trio.current_time())

    async def _run_full_poll_loop(self) -> NoReturn:
        while True:
            while (delay := self._next_poll_at - trio.current_time()) > 0:
                await self._next_poll_changed.wait_and_clear(delay)
            await self._poll_all_members()
            self._next_poll_at = inf  # until the reconciliation that evaluates this poll
            self._inputs_changed.set()

    async def _run_successor_poll_loop(self) -> NoReturn:
        """A daemon cannot report that it is absent, or that its components are unreachable from here."""
        while True:
            await sleep_until_tick(SUCCESSOR_POLL_INTERVAL)
            if self._state is ClusterState.READY or self.ring.is_follower:
                members = await self._fetch_members(list(self.ring.reports))
                if any(member != self.members_by_slot.get(slot) for slot, member in members.items()):
                    self.members_by_slot = self.members_by_slot | members
                    self._request_poll()
                    self._inputs_changed.set()

    async def _run_follow_loop(self) -> NoReturn:
        while True:
            await self._followed_slot_changed.wait_and_clear()
            with trio.CancelScope() as self._follow_scope:
                if self._followed_slot:
                    await self._follow_collector(self._followed_slot)

    async def _poll_all_members(self) -> None:
        started_at, slots_changed_at, slots = trio.current_time(), self._slots_changed_at, self.ring.slots
        self._schedule.record_poll_start(started_at)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._poll_own_pod)
            members = await self._fetch_members(self.ring.successors)
        self._schedule.record_poll_end(
            trio.current_time(), random.random(), is_requested_by_peer=self.ring.is_poll_requested_by_peer
        )
        if (slots_changed_at, slots, False) == (self._slots_changed_at, self.ring.slots, self._is_paused):
            self.members_by_slot, self.is_outdated = members, False
            self._schedule.polled_at, self._previous_local_results = started_at, self._local.results
            self.publisher.publish(self.get_members({}), started_at, self._schedule.backoff_delay)

    async def _follow_collector(self, collector: Slot) -> NoReturn:
        version, failure_count = "", 0
        members: tuple[Member, ...] = ()
        async with self._open_client(collector) as client:
            while True:
                request_sent_at = trio.current_time()
                poll = await client.fetch_shared_poll(version)
                self._is_collector_responding = not isinstance(poll, ProbeError)
                self._inputs_changed.set()
                if isinstance(poll, ProbeError):
                    if not self._schedule.is_requested:
                        self._request_poll()  # starts the timeout
                    await trio.sleep(_COLLECTOR_BACKOFF.compute_delay(failure_count, random.random()))
                    version, failure_count = "", failure_count + 1
                    continue
                members = members if poll.members is None else poll.members
                if poll.version != version:
                    started_at = min(request_sent_at - poll.age_ms / 1000, trio.current_time())
                    await self._adopt_poll(members, started_at)
                    self._schedule.backoff_delay = poll.backoff_ms / 1000
                version, failure_count = poll.version, 0
                await trio.sleep_until(request_sent_at + MIN_POLL_INTERVAL)

    async def _adopt_poll(self, polled_members: Iterable[Member], started_at: float) -> None:
        """Take the members from the collector's poll, which started no earlier than `started_at`."""
        ring, schedule = self.ring, self._schedule
        by_identity = {(member.uid, member.host): member for member in polled_members}
        members = {
            slot: build_member(slot, member.components)
            for slot in ring.slots
            if (member := by_identity.get((slot.uid, slot.address.host)))
        }

        def is_usable() -> bool:
            is_newer = started_at > max(schedule.polled_at, self._slots_changed_at)
            return is_newer and len(members) == len(ring.slots)

        if not is_usable():
            return
        own_member = members.get(ring.own_slot) if ring.own_slot else None
        if own_member and own_member.components != self._local.results:
            with trio.move_on_after(CONFIRMATION_TIMEOUT):
                await self._poll_own_pod()
        # A successor that this daemon cannot reach stays so, even if the collector can reach it.
        members |= {slot: m for slot, m in self._get_monitored_members().items() if m.has_probe_error}
        await self._confirm_probe_errors(members)
        if is_usable():
            if not schedule.covers_requests(started_at):
                members |= self._get_monitored_members()  # these may be newer than the poll
            self.members_by_slot, self.is_outdated = members, False
            schedule.record_shared_poll(started_at)
            self._inputs_changed.set()

    async def _confirm_probe_errors(self, members: dict[Slot, Member]) -> None:
        """Probe the unreachable `members` up to the first that stays so: the fault may be the collector's."""
        for slot in self.ring.successors:
            if slot in members and members[slot].has_probe_error:
                with trio.move_on_after(CONFIRMATION_TIMEOUT):
                    members[slot] = await self._fetch_member(slot)
                if members[slot].has_probe_error:
                    return

    async def _poll_own_pod(self) -> None:
        await map_concurrently(self._local.poll, self._adapter.components)

    async def _fetch_members(self, slots: Iterable[Slot]) -> dict[Slot, Member]:
        return await map_adaptively(self._fetch_member, slots, MAX_CONCURRENT_POLLS, POLL_STALL_TIMEOUT)

    async def _fetch_member(self, slot: Slot) -> Member:
        # Connections are not kept, because a service may count idle ones against a limit.
        async with self._open_client(slot) as client:
            return await client.fetch_member(self.ring.reports.get(slot))

    def _get_monitored_members(self) -> dict[Slot, Member]:
        return {slot: member for slot in self.ring.reports if (member := self.members_by_slot.get(slot))}

    def _get_member(self, slot: Slot) -> Member:
        if slot.uid == self.ring.uid:
            return build_member(slot, self._local.results)
        return self.members_by_slot.get(slot) or build_member(
            slot, dict.fromkeys(self._adapter.components, NOT_PROBED)
        )
