"""The daemon: its task tree, and the one place where its inputs become a verdict."""

import secrets
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from typing import NoReturn

import structlog
import trio
from attrs import evolve
from starlette.routing import Route

from roster.core.adapter import ClusterView, ServiceAdapter, build_verdict
from roster.core.pods import Address, Slot
from roster.core.probes import Member, ProbeError, ProbeErrorKind
from roster.core.verdict import Reason, ReasonKind
from roster.daemon.context import DaemonContext
from roster.daemon.endpoints import SERVER_LIMITS, create_app
from roster.daemon.http_server import listen, serve
from roster.daemon.liveness import LivenessTracker
from roster.daemon.local_components import LocalComponents
from roster.daemon.monitor import ClusterMonitor
from roster.daemon.peer_poller import PeerPoller
from roster.daemon.pod_client import PodClient, open_pod_client
from roster.daemon.reports import Report, Status, find_candidates
from roster.defaults import LOOPBACK
from roster.sharding.controller import MembershipController

log = structlog.get_logger()

IDLE_RECONCILE_INTERVAL = 2.0
TICK_INTERVAL_PER_POD, MAX_TICK_INTERVAL = 0.005, 0.5
"""In a large cluster a plan's deadlines are checked less often, because every daemon ticks in a handoff."""
EVENT_FLUSH_TIMEOUT = 1.0
MAX_LOGGED_REASONS = 10


@asynccontextmanager
async def open_daemon(
    context: DaemonContext,
    adapter: ServiceAdapter,
    controller: MembershipController | None = None,
    extra_routes: Iterable[Route] = (),
) -> AsyncIterator[Daemon]:
    """Run a daemon during the block, then until its pod is drained. Cancelling it is like a crash.

    Only a sharded service has a `controller`. Without one, every addressable pod is a member.
    """
    settings = context.settings
    own_slot = Slot("", settings.pod_name, Address(settings.bind_address or LOOPBACK, settings.ports))
    async with (
        open_pod_client(own_slot, adapter, context.metrics.record_poll) as own_client,
        trio.open_nursery() as nursery,
    ):
        listeners = await listen(settings.bind_address, settings.ports["http"], "--http-port")
        daemon = Daemon(context, adapter, controller, own_client, nursery)
        app = create_app(
            context.snapshot,
            daemon.monitor.publisher,
            context.metrics.registry,
            adapter.components,
            extra_routes,
        )
        nursery.start_soon(serve, app, listeners, SERVER_LIMITS)
        nursery.start_soon(daemon.run_reconcile_loop)
        nursery.start_soon(context.discovery.run)
        nursery.start_soon(context.events.run)
        nursery.start_soon(daemon.monitor.run)
        for component in adapter.components:
            nursery.start_soon(daemon.local.run_poll_loop, component)
        if controller:
            nursery.start_soon(controller.run)
        context.metrics.build.info({"version": (release := version("roster"))})
        log.info("started", version=release, mode=settings.mode, pods=context.pod_description)
        yield daemon
        await adapter.wait_until_drained()
        with trio.move_on_after(EVENT_FLUSH_TIMEOUT):
            await context.events.wait_until_idle()
        log.info("stopped")
        nursery.cancel_scope.cancel()


class Daemon:
    def __init__(
        self,
        context: DaemonContext,
        adapter: ServiceAdapter,
        controller: MembershipController | None,
        own_client: PodClient,
        nursery: trio.Nursery,
    ) -> None:
        self.context, self.adapter, self.controller = context, adapter, controller
        self.snapshot, self.own_client = context.snapshot, own_client
        settings, metrics = context.settings, context.metrics
        open_client = partial(open_pod_client, adapter=adapter, record_poll=metrics.record_poll)
        probe = partial(adapter.probe_component, own_client)
        self.local = LocalComponents(adapter.components, probe, context.inputs_changed.set)
        self.monitor = ClusterMonitor(adapter, self.local, open_client, context.inputs_changed)
        self._peer_poller = PeerPoller(nursery, open_client, self._handle_peer_report)
        self._liveness = LivenessTracker(settings.liveness_timeout)
        self._is_admitted = False
        self._cached_inputs: object = None
        metrics.backoff.set_function(lambda: self.monitor.backoff_delay)
        self._reconcile()

    async def run_reconcile_loop(self) -> NoReturn:
        while True:
            self._reconcile()
            plan = self.controller and self.controller.plan
            timeout = plan.wake_at - trio.current_time() if plan else IDLE_RECONCILE_INTERVAL
            min_timeout = min(MAX_TICK_INTERVAL, TICK_INTERVAL_PER_POD * len(self.context.discovery.pods))
            await self.context.inputs_changed.wait_and_clear(max(min_timeout, timeout))

    def _handle_peer_report(self, slot: Slot, report: Report | ProbeError, request_sent_at: float) -> None:
        is_repeated = isinstance(report, Report) and report is self.monitor.ring.reports.get(slot)
        self.monitor.handle_report(slot, report)
        if self.controller:
            member_status = report.member_status if isinstance(report, Report) else None
            is_refused = isinstance(report, ProbeError) and report.kind is ProbeErrorKind.REFUSED
            self.controller.record_peer_status(
                slot.uid, member_status, request_sent_at, is_refused=is_refused
            )
            if isinstance(report, Report) and member_status and slot in self.monitor.ring.reports:
                self.controller.record_successor_waits(member_status.version, report.waiting_for)
        # A plan that depends on the time of a report is recomputed on every tick.
        if not (is_repeated and self.controller):
            self.context.inputs_changed.set()

    def _reconcile(self) -> None:
        """Derive the plan, the verdict, readiness and liveness from the inputs, and publish them."""
        context, controller, monitor, snapshot = self.context, self.controller, self.monitor, self.snapshot
        discovery = context.discovery
        if controller:
            controller.reconcile()
            context.metrics.handoff_pending.set(controller.is_delaying_handoff)
        for component, result in self.adapter.get_pushed_results().items():
            self.local.set_result(component, result, trio.current_time())
        table, plan = (controller.table, controller.plan) if controller else (None, None)
        slots = table.slots if table else () if controller else discovery.observed_slots
        monitor.set_members(discovery.uid, slots, is_paused=bool(controller and controller.is_in_handoff))
        self._peer_poller.set_peers({*monitor.ring.reports, *(plan.peers_to_poll if plan else ())})

        status = self._update_status(slots)
        own_pod = Member(context.settings.pod_name, discovery.uid, "", self.local.results)
        view = ClusterView(own_pod, status.members, status.reasons, self._is_admitted)
        self._set_readiness(tuple(self._find_readiness_failures(view)))
        monitor.update_schedule(is_awaiting_admission=not (controller or self._is_admitted))
        snapshot.is_joining = bool(controller and controller.is_joining)
        self._liveness.update_failures(
            # A restart would destroy what the operator is debugging.
            {} if controller and controller.is_cordoned else self.adapter.evaluate_liveness(view),
            self.local.results,
            is_api_failing="pods" in discovery.api_errors,
        )
        snapshot.liveness_failures = self._liveness.failures

        report = Report(
            discovery.uid,
            status.mode,
            self.local.results,
            status.cluster_state,
            monitor.state_changes.count,
            plan.member_status if plan else None,
            waiting_for=controller.reported_waiting_for if controller else (),
            collector_uid=monitor.ring.relay.collector_uid,
            is_poll_requested=monitor.ring.relay.is_poll_requested,
        )
        if report != snapshot.report:
            snapshot.report = evolve(report, version=secrets.token_hex(8))
            snapshot.report_changed.notify_all()
        snapshot.updated.notify_all()

    def _update_status(self, slots: tuple[Slot, ...]) -> Status:
        """Evaluate the cluster, unless its inputs are unchanged: this cost grows with the number of pods."""
        context, controller, monitor, adapter = self.context, self.controller, self.monitor, self.adapter
        discovery, previous = context.discovery, self.snapshot.status
        table, pause_note = (controller.table, controller.pause_note) if controller else (None, "")
        cluster_reasons = [
            *discovery.get_cluster_reasons(),
            *(controller.get_cluster_reasons() if controller else ()),
        ]
        if table and monitor.is_outdated and not cluster_reasons:
            cluster_reasons = [Reason(ReasonKind.HANDOFF, f"{table.format_summary()} is being confirmed")]
        waiting_for = tuple(pod for pod, _ in controller.waiting_for) if controller else ()
        save_errors = [controller.save_error] if controller and controller.save_error else []
        warnings = (
            *discovery.api_errors.values(),
            *save_errors,
            *adapter.get_warnings(discovery.pods.values()),
        )
        inputs = (
            *(discovery.pods, table, monitor.members_by_slot, monitor.is_outdated, self.local.change_count),
            *(cluster_reasons, waiting_for, warnings, pause_note),
        )
        if previous and inputs == self._cached_inputs:
            return previous
        self._cached_inputs = inputs

        members = monitor.get_members(discovery.pods)
        verdict = build_verdict(adapter, () if monitor.is_outdated else members, cluster_reasons)
        monitor.record_cluster_state(verdict.state)
        candidates = find_candidates(discovery.pods.values(), slots)
        status = Status(
            verdict.state,
            verdict.reasons,
            members,
            context.settings.mode,
            candidates,
            table,
            waiting_for,
            warnings,
            context.settings.service,
            pause_note,
        )
        if pause_note != (previous.pause_note if previous else ""):
            log.info("pause", paused=bool(pause_note), note=pause_note)
        if previous is None or _get_log_key(status) != _get_log_key(previous):
            log.info("verdict", cluster_state=verdict.state, reasons=_format_reasons(verdict.reasons))
        context.metrics.record_status(status, (*ReasonKind, *adapter.reason_kinds))
        self.snapshot.status = status
        return status

    def _find_readiness_failures(self, view: ClusterView) -> Iterator[Reason]:
        discovery = self.context.discovery
        service_failures = list(self.adapter.evaluate_readiness(view))
        yield from service_failures
        if self.controller:
            if membership_failures := list(self.controller.get_readiness_failures()):
                yield from (*membership_failures, *discovery.get_cluster_reasons())
        elif not service_failures:
            pod = discovery.own_pod
            if not (pod and pod.is_addressable and not pod.is_terminating):
                yield Reason(ReasonKind.CANDIDATE, "is not a member", view.own_pod.pod)

    def _set_readiness(self, failures: tuple[Reason, ...]) -> None:
        if bool(failures) != bool(self.snapshot.readiness_failures):
            log.info("readiness", ready=not failures, reasons=_format_reasons(failures))
            self.context.metrics.ready.set(not failures)
        self.snapshot.readiness_failures = failures
        self._is_admitted |= not failures


def _get_log_key(status: Status) -> object:
    """The steps of a handoff have log lines of their own."""
    return status.cluster_state, [reason for reason in status.reasons if reason.kind != ReasonKind.HANDOFF]


def _format_reasons(reasons: tuple[Reason, ...]) -> list[str]:
    return [str(reason) for reason in reasons[:MAX_LOGGED_REASONS]]
