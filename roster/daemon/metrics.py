"""The daemon's metrics. The values of every label come from a fixed set."""

import collections
from collections.abc import Iterable
from itertools import product

import trio
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from roster.core.verdict import ClusterState
from roster.daemon.reports import Status
from roster.sharding.table import Cause, Phase, Table

_DURATION_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 1.5, 2.5, 5, 10, 15, 30, 60, 300)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def create_gauge(name: str, description: str, *labels: str) -> Gauge:
            return Gauge(f"roster_{name}", description, labels, registry=registry)

        def create_counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"roster_{name}", description, labels, registry=registry)

        def create_histogram(name: str, description: str) -> Histogram:
            return Histogram(f"roster_{name}", description, buckets=_DURATION_BUCKETS, registry=registry)

        self.build = Info("roster_build", "The version of roster", registry=registry)
        self._state = create_gauge("cluster_state", "1 for the current verdict", "state")
        self._state_seconds = create_gauge("cluster_state_seconds", "Duration of the current verdict")
        self._reasons = create_gauge("reasons", "Reasons for WAITING", "kind")
        self._members = create_gauge("members", "Pods that hold a slot")
        self._candidates = create_gauge("candidates", "Pods that wait for a slot")
        self._convergence = create_histogram("convergence_seconds", "Time from WAITING to READY")
        self._polls = create_counter("polls", "Requests to nodes and daemons", "target")
        self._poll_errors = create_counter("poll_errors", "Polls with no usable response", "target")
        self._poll_counters: dict[str, tuple[Counter, Counter]] = {}
        tasks = create_gauge("tasks", "Tasks in the daemon")
        tasks.set_function(lambda: trio.lowlevel.current_statistics().tasks_living)
        self.ready = create_gauge("ready", "1 if this pod's readiness probe passes")
        self.backoff = create_gauge("backoff_seconds", "The delay between polls of all members; 0 while idle")
        self.watch_healthy = create_gauge("watch_healthy", "1 while the watch works", "resource")
        self.watch_errors = create_counter("watch_errors", "Failures of the watch", "resource")

        self._epoch = create_gauge("epoch", "The table's epoch")
        self._phase = create_gauge("phase", "1 for the table's current phase", "phase")
        self._paused = create_gauge("paused", "1 while joins and evictions are suspended")
        self._handoffs = create_counter("handoffs", "Handoffs observed to their end", "cause", "outcome")
        self._handoff_seconds = create_histogram("handoff_seconds", "Duration of handoffs")
        self.handoff_pending = create_gauge("handoff_pending", "1 if the handoff is waiting for this pod")
        self.lease = create_gauge("lease_seconds", "Remaining duration of this pod's lease")

        for cause, outcome in product(Cause, ("done", "abandoned")):
            self._handoffs.labels(cause, outcome)  # increase() cannot see the first step of a series
        self._current_state, self._state_since = ClusterState.WAITING, trio.current_time()
        self._state_seconds.set_function(lambda: trio.current_time() - self._state_since)

    def record_poll(self, target: str, is_failed: bool) -> None:
        if target not in self._poll_counters:
            self._poll_counters[target] = self._polls.labels(target), self._poll_errors.labels(target)
        polls, errors = self._poll_counters[target]
        polls.inc()
        if is_failed:
            errors.inc()

    def record_handoff(self, table: Table, seconds: float) -> None:
        self._handoffs.labels(table.cause, "abandoned" if table.abort_reason else "done").inc()
        self._handoff_seconds.observe(seconds)

    def record_status(self, status: Status, reason_kinds: Iterable[str]) -> None:
        if status.cluster_state is not self._current_state:
            now = trio.current_time()
            if status.cluster_state is ClusterState.READY:
                self._convergence.observe(now - self._state_since)
            self._current_state, self._state_since = status.cluster_state, now
        for state in ClusterState:
            self._state.labels(state).set(state is status.cluster_state)
        reason_counts = collections.Counter(reason.kind for reason in status.reasons)
        for kind in reason_kinds:
            self._reasons.labels(kind).set(reason_counts[kind])
        self._members.set(len(status.members))
        self._candidates.set(len(status.candidates))
        self._paused.set(bool(status.pause_note))
        if status.table:
            self._epoch.set(status.table.epoch)
            for phase in Phase:
                self._phase.labels(phase).set(phase is status.table.phase)
