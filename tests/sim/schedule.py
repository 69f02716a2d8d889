"""Seeded schedules: a cluster runs under load, faults are injected, and then it must converge."""

from contextlib import suppress
from itertools import combinations_with_replacement
from typing import NamedTuple

from tests.sim import faults
from tests.sim.limits import LimitReachedError
from tests.sim.simulation import Simulation
from tests.sim.storage import Fencing

FAULT_PAIRS = list(combinations_with_replacement(faults.FAULT_KINDS, 2))
PLANNED_CHANGE_COUNT, DAEMON_CRASH_COUNT = 33, 32
CYCLE_LENGTH = len(FAULT_PAIRS) + PLANNED_CHANGE_COUNT + DAEMON_CRASH_COUNT
"""This many consecutive seeds combine every pair of fault kinds. The rest of them must fail no request."""
FAULT_WINDOW = 12.0
MAX_SHORT_DURATION = 4.0
_PLANNED_CHANGES = (faults.add_pod, faults.delete_pod)


class InjectedFault(NamedTuple):
    kind: object
    uid: str
    started_at: float
    ended_at: float


class Schedule:
    def __init__(self, seed):
        cycle, self._index = divmod(seed, CYCLE_LENGTH)
        variant = cycle + self._index  # four cycles give each pair both write modes and both kinds of fencing
        self.simulation = Simulation(
            seed, is_write_back=bool(variant & 1), fencing=list(Fencing)[variant >> 1 & 1]
        )
        self.injected_faults = []
        self._random = self.simulation.random
        self._is_harmless = self._index >= len(FAULT_PAIRS)
        self._window_end = 0.0
        self._target = None

    def run(self):
        """Raise InvariantViolation, with the trace, if an invariant does not hold."""
        with suppress(LimitReachedError):  # the simulation has counted it
            self._run_phases()
        return self

    def _run_phases(self):
        simulation, random = self.simulation, self._random
        simulation.storage.latency = random.choice((0.005, 0.05, 0.5))
        simulation.invariants.are_failures_allowed = not self._is_harmless
        mode = "write-back" if simulation.is_write_back else "write-through"
        simulation.log_event(f"{mode}, {simulation.storage.fencing}, latency {simulation.storage.latency} s")
        pod_count = random.choice((1, 2, 2, 3, 3, 3, 4, 5))
        if random.random() < 0.15:
            for _ in range(pod_count):
                simulation.create_pod()
        else:
            simulation.create_members(pod_count)
        simulation.clients.start_load()
        simulation.run_for(random.uniform(1, 3))

        self._window_end = simulation.now + FAULT_WINDOW
        self._schedule_faults()
        simulation.run_until(self._window_end)
        simulation.run_until(max([simulation.now, *(fault.ended_at for fault in self.injected_faults)]))
        self._check_convergence()

    def _schedule_faults(self):
        simulation, random = self.simulation, self._random
        if self._is_harmless:
            kinds = [*faults.HARMLESS_KINDS, *_PLANNED_CHANGES * 2]
            if self._index >= len(FAULT_PAIRS) + PLANNED_CHANGE_COUNT:
                kinds += [faults.kill_daemon] * 6
                simulation.call_later(random.random() * 4, self._inject_fault, faults.kill_daemon)
            extra_count = random.randint(1, 4)
        else:
            first, second = random.sample(FAULT_PAIRS[self._index], 2)
            start, duration = random.random() * 2, self._draw_duration()
            simulation.call_later(start, self._inject_fault, first, duration)
            offset = random.random() ** 2 * min(duration, FAULT_WINDOW - 2)
            simulation.call_later(start + offset, self._inject_fault, second)
            kinds = [*_PLANNED_CHANGES * 2, first, second, *random.sample(faults.FAULT_KINDS, 3)]
            extra_count = random.randint(0, 3)
        for _ in range(extra_count):
            simulation.call_later(random.random() * FAULT_WINDOW, self._inject_fault, random.choice(kinds))

        def handle_table_change():
            """Races are likeliest within a handoff."""
            simulation.call_later(random.random() / 20, simulation.clients.send_random_request)
            if random.random() < 0.06:
                simulation.call_later(random.random() / 10, self._inject_fault, random.choice(kinds))

        simulation.api.on_table_change = handle_table_change

    def _draw_duration(self):
        random = self._random
        if self._is_harmless or random.random() < 0.4:
            return random.uniform(0.2, MAX_SHORT_DURATION)
        return 8 + 27 * random.random() ** 2

    def _inject_fault(self, kind, duration=None):
        simulation, random = self.simulation, self._random
        if simulation.now > self._window_end:
            return
        if not simulation.pods:
            simulation.create_pod()
        # Two faults interact most on the same pod.
        if self._target not in simulation.pods.values() or random.random() < 0.6:
            self._target = random.choice(list(simulation.pods.values()))
        pod, duration = self._target, duration or self._draw_duration()
        if self._is_harmless and not self._is_within_promise(kind, pod):
            kind = faults.add_pod
        simulation.log_event(f"{kind.__name__}({pod.uid}, {duration:.1f} s)")
        if detail := kind(simulation, pod, duration):
            simulation.log_event(f"  {detail}")
        self.injected_faults.append(InjectedFault(kind, pod.uid, simulation.now, simulation.now + duration))

    def _is_within_promise(self, kind, pod):
        """A member must remain, and a crash must be short: a terminating pod's daemon is not restarted."""
        simulation = self.simulation
        if kind is faults.kill_daemon:
            has_crashed = any(fault.kind is kind and fault.uid == pod.uid for fault in self.injected_faults)
            return not (pod.is_terminating or has_crashed)
        if kind is not faults.delete_pod:
            return True
        others = [other for other in simulation.pods.values() if other is not pod]
        is_daemon_down = pod.can_start and pod.frontend and not pod.daemon
        return not is_daemon_down and any(other.is_admitted and other.should_be_member for other in others)

    def _check_convergence(self):
        simulation, clients = self.simulation, self.simulation.clients
        simulation.log_event("the faults have ended")
        if not any(pod.should_be_member for pod in simulation.pods.values()):
            simulation.log_event(f"{simulation.create_pod().uid} is created")
        simulation.run_until_converged()
        clients.is_generating_load = False

        def is_quiescent():
            has_backlog = any(data_node.backlog for data_node in simulation.get_data_nodes())
            return not (clients.pending_requests or has_backlog) and simulation.is_converged()

        simulation.wait_until(is_quiescent)
        slots = simulation.api.table.slots
        for key in range(simulation.key_count):
            simulation.invariants.check_owner_value(
                simulation.pods[slots[key % len(slots)].uid].data_node, key
            )
            simulation.invariants.check_stored_value(key)
        simulation.log_event("converged")
