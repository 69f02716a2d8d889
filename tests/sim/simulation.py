"""One simulated install: its infrastructure, its pods and its clients."""

import random
from collections import Counter

from roster.core.pods import build_slots
from roster.sharding.table import Cause, Phase, Table
from roster.sharding.timeouts import Timeouts
from tests.sim.agent import DAEMON, DATA_NODE, FRONTEND
from tests.sim.api_server import ApiServer
from tests.sim.clients import Clients
from tests.sim.event_loop import EventLoop
from tests.sim.invariants import Invariant, InvariantChecker
from tests.sim.limits import LimitTracker
from tests.sim.network import Network
from tests.sim.pod import SimulatedPod
from tests.sim.storage import Fencing, Storage

TIMEOUTS = Timeouts(tick_interval=0.5)
"""The defaults, except that deadlines are checked less often, which saves events."""
CONVERGENCE_TIMEOUT = 240.0


class Simulation(EventLoop):
    def __init__(
        self,
        seed,
        *,
        is_write_back=False,
        fencing=Fencing.CONDITIONAL_WRITES,
        storage_latency=0.01,
        key_count=8,
    ):
        super().__init__()
        self.random = random.Random(seed)
        self.timeouts, self.is_write_back, self.key_count = TIMEOUTS, is_write_back, key_count
        self.counts = Counter()
        self.pods = {}
        """By UID, the pods that have power. The API server's list can differ."""
        self.network = Network(self.random)
        self.api = ApiServer(self)
        self.storage = Storage(self, fencing, storage_latency)
        self.limits = LimitTracker(self)
        self.invariants = InvariantChecker(self)
        self.clients = Clients(self)
        self._trace = []

    def log_event(self, message):
        """`message` can be a function, which is called only if the trace is formatted."""
        self._trace.append((self.now, message))

    def format_trace(self):
        return [
            f"{time:7.2f}  {message() if callable(message) else message}" for time, message in self._trace
        ]

    def get_data_nodes(self):
        return [data_node for pod in self.pods.values() if (data_node := pod.data_node)]

    def create_pod(self, **options):
        return SimulatedPod(self, **options)

    def create_members(self, pod_count, *, has_saved_state=True):
        """Start with an open table, instead of the handoffs of a cold start."""
        pods = [self.create_pod(is_running=True) for _ in range(pod_count)]
        table = Table(1, Phase.OPEN, build_slots(self.api.pods.values()), pods[0].uid, Cause.JOIN)
        self.api.store_table(table, "the initial state")
        for pod in pods:
            pod.saved_table = table if has_saved_state else None
            for role in (DAEMON, FRONTEND, DATA_NODE):
                pod.start_process(role)
        return pods

    def is_converged(self):
        table = self.api.table
        if table is None or table.phase is not Phase.OPEN:
            return False
        pods = [pod for pod in self.pods.values() if pod.should_be_member]
        return table.index_by_uid.keys() == {pod.uid for pod in pods} and all(
            _is_serving(pod, table) for pod in pods
        )

    def wait_until(self, condition, timeout=CONVERGENCE_TIMEOUT, poll_interval=0.25):
        deadline = self.now + timeout
        while not condition():
            if self.now > deadline:
                self.invariants.fail(
                    Invariant.CONVERGENCE, f"{condition.__name__} is false after {timeout:g} s"
                )
            self.run_for(poll_interval)

    def run_until_converged(self, timeout=CONVERGENCE_TIMEOUT):
        self.wait_until(self.is_converged, timeout)


def _is_serving(pod, table):
    daemon, frontend, data_node = pod.daemon, pod.frontend, pod.data_node
    return (
        daemon
        and frontend
        and data_node
        and pod.saved_table == table
        and daemon.plan
        and daemon.plan.member_status.can_stay
        and frontend.assignment.phase is Phase.OPEN
        and frontend.assignment.members == data_node.members == table.slots
        and data_node.is_serving
        and data_node.is_storage_verified
    )
