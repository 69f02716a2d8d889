"""The Kubernetes API server: the pod list, and the table under compare-and-swap."""

from attrs import evolve

from roster.core.revision import Revision


class ApiServer:
    def __init__(self, simulation):
        self._simulation = simulation
        self.pods = {}
        """By UID. A force-deleted pod is missing although it runs, and a powered-off pod is still here."""
        self.table = None
        self.history = []
        self.request_delays = []
        """For each overload, how long a request may wait before it is served."""
        self.is_table_replaced = False
        self.pause_count = 0
        self.on_table_change = lambda: None

    @property
    def resource_version(self):
        return str(len(self.history))

    @property
    def revision(self):
        return Revision(self.resource_version, "paused" if self.pause_count else "")

    def add_pause(self, count):
        """Pauses may overlap. A `count` of -1 ends one."""
        self.pause_count += count
        self.store_table(self.table, f"with {self.pause_count} pauses, an operator")

    def compare_and_swap(self, table, expected_version, writer):
        if expected_version != self.resource_version:
            return False
        if self.pause_count:
            self._simulation.invariants.check_paused_write(self.table, table)
        self.store_table(table, writer)
        self._simulation.invariants.check_table_write(table)
        return True

    def replace_table(self, table):
        """An operator deletes the table, or restores an earlier one."""
        self.is_table_replaced = True
        if table:
            self._simulation.limits.record_rollback(table)
        self.store_table(table, "an operator")

    def store_table(self, table, writer):
        simulation = self._simulation
        self.table = table
        self.history.append(table)
        simulation.counts["table writes"] += 1
        simulation.log_event(lambda: f"{writer} writes {_format_table(table)}")
        for pod in simulation.pods.values():
            if pod.daemon:
                pod.daemon.api_client.notify_table_change()
        self.on_table_change()

    def put_pod(self, pod):
        self.pods[pod.uid] = pod
        self._notify_pod_change()

    def update_pod(self, uid, **changes):
        if (pod := self.pods.get(uid)) and (updated := evolve(pod, **changes)) != pod:
            self.put_pod(updated)

    def remove_pod(self, uid):
        if self.pods.pop(uid, None):
            self._notify_pod_change()

    def _notify_pod_change(self):
        for pod in self._simulation.pods.values():
            if pod.daemon:
                pod.daemon.api_client.notify_pod_change()


def _format_table(table):
    if table is None:
        return "no table"
    members = " ".join(slot.uid for slot in table.slots)
    outcome = f", aborted: {table.abort_reason}" if table.abort_reason else ""
    return f"epoch {table.epoch} {table.phase} [{members}] for {table.cause} {table.subject}{outcome}"
