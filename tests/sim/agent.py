"""Models roster.agent.node and roster.agent.channel: what the agents of the sn and the dn share."""

from math import inf
from typing import NamedTuple

from roster.sharding.table import Phase, StorageAccess
from tests.sim.event_loop import Process

DAEMON, FRONTEND, DATA_NODE = "daemon", "sn", "dn"
CHANNEL_LATENCY = 0.001
RESPONSE_TIMEOUT = 3.1
HEARTBEAT_INTERVAL = 1.0


class Assignment(NamedTuple):
    sequence: int = 0
    epoch: int = 0
    phase: Phase = Phase.FENCE
    members: tuple = ()
    is_owner: bool = False
    lease_deadline: float = -inf
    is_terminating: bool = False
    is_released: bool = False


class AgentStatus(NamedTuple):
    applied_sequence: int
    is_stopping: bool
    storage: StorageAccess | None
    is_storage_verified: bool


class Agent(Process):
    role = None

    def __init__(self, pod):
        super().__init__(pod)
        self.assignment = Assignment()
        self.connected_daemon = None
        self.storage_access = None
        self.is_stopping = self.is_storage_verified = False
        self._applied_sequence = -1
        self._last_delivery_at = 0.0

    def start(self):
        if self.pod.daemon:
            self.notify_daemon_change(self.pod.daemon)

    def kill(self):
        super().kill()
        if daemon := self.pod.daemon:
            daemon.call_later(CHANNEL_LATENCY, daemon.nodes.handle_message, self, None)

    def freeze(self):
        super().freeze()
        if daemon := self.connected_daemon:
            delay = RESPONSE_TIMEOUT - self.simulation.random.random() * HEARTBEAT_INTERVAL
            daemon.call_later(delay, daemon.nodes.handle_silence, self)

    def resume(self):
        super().resume()
        if self.is_running:
            self.send_status()

    def notify_daemon_change(self, daemon):
        """The agent first reads the assignments that remain in the socket of the previous daemon."""
        self.queue_message(daemon)

    def queue_message(self, message):
        simulation, delay = self.simulation, CHANNEL_LATENCY
        if self.pod.assignment_delays:
            delay += simulation.random.random() * max(self.pod.assignment_delays)
        self._last_delivery_at = max(self._last_delivery_at + 1e-9, simulation.now + delay)
        self.call_later(self._last_delivery_at - simulation.now, self._receive_message, message)

    def send_status(self):
        if daemon := self.connected_daemon:
            status = AgentStatus(
                self._applied_sequence, self.is_stopping, self.storage_access, self.is_storage_verified
            )
            daemon.call_later(CHANNEL_LATENCY, daemon.nodes.handle_message, self, status)

    def acknowledge(self, is_applied):
        sequence = self.assignment.sequence if is_applied else -1
        if sequence != self._applied_sequence:
            self._applied_sequence = sequence
            self.send_status()

    def apply_assignment(self, assignment):
        raise NotImplementedError

    def _receive_message(self, message):
        if type(message) is Assignment:
            self.apply_assignment(message)
        else:
            self.connected_daemon = message
            self.send_status()
