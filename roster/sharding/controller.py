"""Runs the membership state machine: gives it observations, and applies its plan."""

import random
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from math import inf
from pathlib import Path
from typing import NoReturn, Protocol

import structlog
import trio

from roster.core.backoff import Backoff
from roster.core.pods import Pod
from roster.core.revision import Revision
from roster.core.verdict import Reason, ReasonKind
from roster.kubernetes.api import ApiError
from roster.sharding.handoff import MAX_RELAYED_POD_COUNT, NO_DECISION, CoordinatorDecision, PodReason
from roster.sharding.history import append_step
from roster.sharding.machine import MembershipStateMachine
from roster.sharding.persisted_state import STATE_FILE_NAME, PersistedState, load_state, save_state
from roster.sharding.plan import LocalState, Plan
from roster.sharding.table import INITIAL_VERSION, MemberStatus, Phase, Table, TableVersion
from roster.sharding.table_cache import TableCache
from roster.sharding.table_store import TableStore
from roster.sharding.timeouts import Timeouts
from roster.synchronization import AutoResetEvent, Condition

log = structlog.get_logger()

MIN_RELAYED_WAIT = 1.0
"""Seconds. The waits of a shorter phase are not reported to peers, so a quick handoff costs no more."""
_API_BACKOFF = Backoff(max_delay=1.0)


class LocalNodes(Protocol):
    """The frontend and the data node of this pod."""

    def get_state(self, *, is_save_failed: bool) -> LocalState: ...

    def apply_plan(self, uid: str, plan: Plan) -> None:
        """Queue the plan for the nodes. `get_state` must reflect that it was sent before this returns."""


class PodDirectory(Protocol):
    """The selected pods, and the health of the daemon's use of the API."""

    uid: str
    pods: Mapping[str, Pod]
    listed_at: float
    api_errors: dict[str, str]

    def relist_pods(self) -> None: ...

    def set_api_error(self, operation: str, error: str) -> None: ...

    def set_watch_error(self, resource: str, error: str) -> None: ...


class HandoffObserver(Protocol):
    def record_table(self, table: Table) -> None: ...

    def record_write(self, decision: CoordinatorDecision, previous_table: Table | None) -> None: ...

    def record_wait(self, table: Table, waiting_for: tuple[PodReason, ...], seconds: float) -> None: ...


class MembershipController:
    def __init__(
        self,
        *,
        pod_name: str,
        state_directory: Path,
        timeouts: Timeouts,
        store: TableStore,
        directory: PodDirectory,
        nodes: LocalNodes,
        observer: HandoffObserver,
        inputs_changed: AutoResetEvent,
    ) -> None:
        self._pod_name, self._state_directory, self._timeouts = pod_name, state_directory, timeouts
        self._store, self._directory, self._nodes = store, directory, nodes
        self._observer, self._inputs_changed = observer, inputs_changed
        self._plan_computed = Condition()
        state = load_state(state_directory)
        directory.uid = state.uid if state else ""  # lets peers renew the lease while the API is down
        self.table = state.table if state else None
        """The machine's table, once it has been saved."""
        self.save_error = ""
        self.plan: Plan | None = None
        self._machine: MembershipStateMachine | None = None
        self._local = LocalState()
        self._pods: Mapping[str, Pod] | None = None
        self._relisted_at = -inf
        self._is_admitted = False
        self._last_waiting_for: tuple[PodReason, ...] = ()
        self._relayed_waiting_for: tuple[TableVersion, tuple[PodReason, ...]] = INITIAL_VERSION, ()

    @property
    def is_in_handoff(self) -> bool:
        return self.table is not None and self.table.phase is not Phase.OPEN

    @property
    def pause_note(self) -> str:
        return self._machine.cache.revision.pause_note if self._machine else ""

    @property
    def is_cordoned(self) -> bool:
        """True once a cordon has taken this pod out of the table."""
        pod = self._directory.pods.get(self._directory.uid)
        return bool(pod and pod.is_cordoned and not (self.table and self.table.has_member(pod.uid)))

    @property
    def waiting_for(self) -> tuple[PodReason, ...]:
        """The pods that delay the next step. Unless this daemon coordinates, its successor names them."""
        decision = self.plan.decision if self.plan else NO_DECISION
        version, relayed = self._relayed_waiting_for
        is_current = self.table is not None and self.is_in_handoff and self.table.version == version
        return relayed if is_current and decision == NO_DECISION else decision.waiting_for

    @property
    def reported_waiting_for(self) -> tuple[PodReason, ...]:
        """What propagates round the ring, which costs less than every daemon polling the driver."""
        if self._machine and self.is_in_handoff:
            is_slow = trio.current_time() >= self._machine.cache.adopted_at + MIN_RELAYED_WAIT
            return self.waiting_for[:MAX_RELAYED_POD_COUNT] if is_slow else ()
        return ()

    @property
    def remaining_lease(self) -> float:
        return max(0, self._machine.cache.lease.deadline - trio.current_time()) if self._machine else 0

    @property
    def is_joining(self) -> bool:
        return (
            self.is_in_handoff
            and not self._is_admitted
            and bool(self.plan and self.plan.member_status.can_stay)
        )

    @property
    def is_delaying_handoff(self) -> bool:
        is_member = self.table is not None and self.table.has_member(self._directory.uid)
        return (
            is_member and self.is_in_handoff and not (self.plan and self.plan.member_status.is_acknowledged)
        )

    def reconcile(self) -> None:
        """Compute a plan and apply it, with no checkpoint: no peer learns of it before it is in force."""
        directory, now = self._directory, trio.current_time()
        if not directory.uid:
            return
        if self._machine is None or self._machine.uid != directory.uid:
            self._machine = MembershipStateMachine(directory.uid, self.table, self._timeouts, now)
        machine = self._machine
        if directory.listed_at > -inf and directory.pods is not self._pods:
            self._pods = directory.pods
            machine.update_pods(self._pods.values(), directory.listed_at, now)
        if machine.cache.table is not None and machine.cache.table is not self.table:
            self._save_table(machine.cache.table)

        self._local = self._nodes.get_state(is_save_failed=bool(self.save_error))
        plan = self.plan = machine.compute_plan(self._local, now)
        self._nodes.apply_plan(directory.uid, plan)
        self._last_waiting_for = plan.decision.waiting_for or self._last_waiting_for
        if plan.decision.table is None:
            directory.set_api_error("table write", "")  # a write that is no longer needed is never retried
        if (
            plan.decision.should_relist_pods
            and now >= self._relisted_at + self._timeouts.lease_renewal_interval
        ):
            self._relisted_at = now
            directory.relist_pods()

        is_member = self.table is not None and self.table.has_member(directory.uid)
        nodes = (self._local.frontend, self._local.data_node)
        is_applied = plan.is_owner and all(
            node.applied_shard_map == plan.data_node_shard_map for node in nodes
        )
        is_serving = is_applied and not self.is_in_handoff and plan.member_status.has_lease
        self._is_admitted = is_member and (self._is_admitted or is_serving)
        if self.table is not None and self.is_in_handoff:
            self._observer.record_wait(self.table, plan.decision.waiting_for, now - machine.cache.adopted_at)
        self._plan_computed.notify_all()

    def record_peer_status(
        self, uid: str, status: MemberStatus | None, request_sent_at: float, *, is_refused: bool
    ) -> None:
        """A `status` of None records a failed poll."""
        if self._machine and status:
            self._machine.record_peer_status(uid, status, request_sent_at, trio.current_time())
        elif self._machine:
            self._machine.record_poll_failure(uid, trio.current_time(), is_refused=is_refused)

    def record_successor_waits(self, version: TableVersion, waiting_for: tuple[PodReason, ...]) -> None:
        self._relayed_waiting_for = version, waiting_for

    def get_cluster_reasons(self) -> Iterator[Reason]:
        """Return what is wrong with the cluster, apart from its nodes."""
        if self._machine is None or self.plan is None:
            return
        for pod_name in self._machine.unmanaged_pod_names:
            yield Reason(
                ReasonKind.UNMANAGED, "is not led by roster, so no new table will open beside it", pod_name
            )
        if self.save_error:
            yield Reason(ReasonKind.TABLE, self.save_error, self._pod_name)
        elif self.table is None:
            yield Reason(
                ReasonKind.TABLE, self._directory.api_errors.get("table read", "there is no table yet")
            )
        elif self.plan.member_status.is_diverged:
            yield Reason(
                ReasonKind.TABLE, "the stored table is missing or rolled back; every pod will be fenced"
            )
        elif self.is_in_handoff:
            summary, waiting_for = self.table.format_summary(), self.waiting_for
            yield from (
                Reason(ReasonKind.HANDOFF, f"{summary}: {detail}", pod) for pod, detail in waiting_for
            )
            if not waiting_for:
                driver = self._directory.pods.get(self.table.driver)
                suffix = f", driven by {driver.name}" if driver else ""
                yield Reason(ReasonKind.HANDOFF, f"{summary} is in progress{suffix}")

    def get_readiness_failures(self) -> Iterator[Reason]:
        """Return why this pod must not receive traffic. A handoff is no reason: calls wait for its end."""
        pod_name, plan = self._pod_name, self.plan
        if self.save_error:
            yield Reason(ReasonKind.TABLE, self.save_error, pod_name)
        elif self.is_cordoned:
            yield Reason(ReasonKind.CANDIDATE, "is cordoned", pod_name)
        elif plan is None or not self._is_admitted:
            suffix = ", and joins are paused" if self.pause_note else ""
            yield Reason(ReasonKind.CANDIDATE, f"holds no slot in an open table{suffix}", pod_name)
            yield from self.get_cluster_reasons()
            if plan and not self.is_in_handoff:
                yield from (
                    Reason(ReasonKind.NO_RESPONSE, detail, pod) for pod, detail in plan.decision.waiting_for
                )
        elif not plan.member_status.has_lease:
            yield Reason(
                ReasonKind.TABLE, "has no lease: neither the API nor its peers confirm its table", pod_name
            )

    async def run(self) -> None:
        await self._plan_computed.wait_until(lambda: self._machine)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._run_table_watch)
            nursery.start_soon(self._run_table_sync_loop)

    def _save_table(self, table: Table) -> None:
        path = self._state_directory / STATE_FILE_NAME
        try:
            save_state(self._state_directory, PersistedState(self._directory.uid, table))
        except OSError as error:
            if not self.save_error:
                log.error("state not saved", path=str(path), cause=str(error))
            self.save_error = f"cannot save {path}: {error.strerror}"
            return
        if self.save_error:
            log.info("state saved", path=str(path))
        self.table, self.save_error, self._last_waiting_for = table, "", ()
        self._observer.record_table(table)

    async def _run_table_watch(self) -> NoReturn:
        def handle_change(stored: Table | None, revision: Revision) -> None:
            assert self._machine
            self._machine.cache.apply_watch_event(stored, revision, trio.current_time())
            self._inputs_changed.set()

        await self._store.watch(handle_change, lambda error: self._directory.set_watch_error("table", error))

    async def _run_table_sync_loop(self) -> NoReturn:
        """Read and write the table, one request at a time."""
        failure_count = 0

        def has_work() -> bool:
            return bool(self.plan and (self.plan.should_read_table or self.plan.decision.table))

        while True:
            await self._plan_computed.wait_until(has_work)
            self.reconcile()  # a write must pair its decision with the resource version that it is based on
            assert self._machine
            assert self.plan
            cache, decision, previous_table = self._machine.cache, self.plan.decision, self.table
            proposal = None if self.plan.should_read_table else decision.table
            operation, sent_at = "table read" if proposal is None else "table write", trio.current_time()
            try:
                if proposal is None:
                    cache.apply_read_result(*await self._store.read(), sent_at, trio.current_time())
                elif revision := await self._write_table(decision, cache):
                    cache.apply_read_result(proposal, revision, sent_at, trio.current_time())
                    self._observer.record_write(decision, previous_table)
                else:
                    cache.invalidate(trio.current_time())
                self._directory.set_api_error(operation, "")
                failure_count = 0
            except ApiError as error:
                self._directory.set_api_error(operation, str(error))
                await trio.sleep(
                    max(error.retry_after, _API_BACKOFF.compute_delay(failure_count, random.random()))
                )
                failure_count += 1
            self.reconcile()
            self._inputs_changed.set()

    async def _write_table(self, decision: CoordinatorDecision, cache: TableCache) -> Revision | None:
        assert decision.table
        history = append_step(
            cache.revision.history,
            self.table,
            decision,
            phase_duration=trio.current_time() - cache.adopted_at,
            waited_for=self._last_waiting_for,
            now=datetime.now(UTC),
        )
        return await self._store.write(decision.table, history, cache.revision.resource_version)
