"""A pod's processes, and the kubelet that starts and stops them."""

from math import inf

from roster.core.pods import Address, Pod, Ports
from tests.sim.agent import DAEMON, DATA_NODE, FRONTEND
from tests.sim.daemon import Daemon
from tests.sim.data_node import DataNode
from tests.sim.frontend import Frontend

MAX_CLOCK_DRIFT = 0.05
GRACE_PERIOD = 60.0
ENDPOINT_REMOVAL_DELAY = 2.0
MAX_STATUS_DELAY = 2.0
EXPECTED_STORAGE = "bucket"
ADDRESS = Address("127.0.0.1", Ports(http=5200, sn=5101, dn=6101, gate=5101))
_PROCESS_TYPES = {DAEMON: Daemon, FRONTEND: Frontend, DATA_NODE: DataNode}


class SimulatedPod:
    def __init__(
        self,
        simulation,
        *,
        can_start=True,
        is_managed=True,
        storage_identity=EXPECTED_STORAGE,
        has_write_access=True,
        is_running=False,
    ):
        """With `is_running`, the caller starts the processes."""
        random = simulation.random
        simulation.counts["pods"] += 1
        self.simulation, self.uid = simulation, f"p{simulation.counts['pods']}"
        self.can_start = can_start
        self.storage_identity, self.has_write_access = storage_identity, has_write_access
        self.has_expected_storage = storage_identity == EXPECTED_STORAGE and has_write_access
        self.clock_rate = 1 + random.uniform(-MAX_CLOCK_DRIFT, MAX_CLOCK_DRIFT)
        self._clock_offset = random.uniform(0, 1e6)
        self.processes = {}
        self.daemon = self.saved_table = None
        self.state_save_fault_count = self.cordon_count = 0
        self.assignment_delays = []
        self.is_admitted = False
        self.deleted_at = inf
        # Slots are ordered by name, and the names in a Deployment are unrelated to age.
        self.name = f"{random.choice('abcdef')}-{self.uid}"
        simulation.pods[self.uid] = self
        simulation.api.put_pod(
            Pod(self.name, self.uid, ADDRESS, is_managed=is_managed, is_daemon_running=is_running)
        )
        if can_start and not is_running:
            self.start_later(random.uniform(0.1, 1), DAEMON)
            for role in (FRONTEND, DATA_NODE):
                self.start_later(random.uniform(1, 2), role)

    @property
    def frontend(self):
        return self.processes.get(FRONTEND)

    @property
    def data_node(self):
        return self.processes.get(DATA_NODE)

    @property
    def is_terminating(self):
        return self.deleted_at < inf

    @property
    def is_routable(self):
        is_in_service = self.is_admitted and self.simulation.now < self.deleted_at + ENDPOINT_REMOVAL_DELAY
        return is_in_service and FRONTEND in self.processes

    @property
    def should_be_member(self):
        is_deleted = self.is_terminating or self.uid not in self.simulation.api.pods
        return self.can_start and self.has_expected_storage and not (is_deleted or self.cordon_count)

    def get_time(self):
        return self._clock_offset + self.simulation.now * self.clock_rate

    def start_later(self, delay, role):
        self.simulation.call_later(delay, self.start_process, role)

    def start_process(self, role):
        if self.is_terminating or self.uid not in self.simulation.pods or role in self.processes:
            return
        process = self.processes[role] = _PROCESS_TYPES[role](self)
        if role == DAEMON:
            self.daemon = process
            self._report_status_later()
        process.start()

    def kill_process(self, role):
        if process := self.processes.pop(role, None):
            if role == DAEMON:
                self.daemon = None
                self._report_status_later()
            process.kill()
            self._remove_if_stopped()

    def restart_process(self, role, downtime):
        self.kill_process(role)
        self.start_later(downtime, role)

    def freeze_process(self, role, seconds):
        if (process := self.processes.get(role)) and process.is_running:
            process.freeze()
            self.simulation.call_later(seconds, process.resume)

    def handle_exit(self, agent):
        self.restart_process(agent.role, self.simulation.random.uniform(1, 2))

    def delete(self):
        if self.is_terminating:
            return
        simulation = self.simulation
        self.deleted_at = simulation.now
        simulation.api.update_pod(self.uid, is_terminating=True)
        for agent in filter(None, (self.frontend, self.data_node)):
            agent.call_later(simulation.random.random() / 2, agent.stop)
        simulation.call_later(GRACE_PERIOD, self.remove)
        self._remove_if_stopped()

    def add_cordon(self, count):
        """Cordons may overlap. A `count` of -1 ends one."""
        self.cordon_count += count
        self.simulation.api.update_pod(self.uid, is_cordoned=self.cordon_count > 0)

    def power_off(self):
        """Stop every process, without telling Kubernetes or any peer."""
        if self.simulation.pods.pop(self.uid, None):
            if self.daemon:
                self.daemon.is_alive = self.daemon.is_running = False
                self.daemon = None
                del self.processes[DAEMON]
            for role in list(self.processes):
                self.kill_process(role)

    def remove(self):
        self.power_off()
        self.simulation.api.remove_pod(self.uid)

    def _remove_if_stopped(self):
        """The daemon is a native sidecar, so it stops last."""
        if self.is_terminating and self.uid in self.simulation.pods and not (self.frontend or self.data_node):
            self.simulation.call_later(0.1, self.kill_process, DAEMON)
            self.simulation.call_later(0.2, self.remove)

    def _report_status_later(self):
        self.simulation.call_later(self.simulation.random.random() * MAX_STATUS_DELAY, self._report_status)

    def _report_status(self):
        if self.uid in self.simulation.pods:
            self.simulation.api.update_pod(self.uid, is_daemon_running=self.daemon is not None)
