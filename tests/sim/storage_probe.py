"""Models roster.agent.storage.probe. Periodic probes are simulated only where they can find a change."""

from math import inf

from roster.sharding.table import StorageAccess

READ_INTERVAL, WRITE_INTERVAL, SUSPECT_INTERVAL = 5.0, 30.0, 1.0
PROBE_TIMEOUT = 5.0
MAX_VERDICT_DELAY = 2.0
"""How long the other daemons take to learn that a member reports a storage error."""


class StorageProbe:
    def __init__(self, data_node):
        self._data_node, self._simulation = data_node, data_node.simulation
        self._next_probe_at = inf

    def schedule_periodic_probe(self):
        fault = self._simulation.storage.get_fault(self._data_node.uid)
        is_read_affected = fault.fails_reads or fault.read_latency
        interval = READ_INTERVAL if is_read_affected else WRITE_INTERVAL
        self.schedule_probe(self._simulation.random.random() * interval)

    def schedule_probe(self, delay):
        if self._simulation.now + delay < self._next_probe_at:
            self._next_probe_at = self._simulation.now + delay
            self._data_node.call_later(delay, self._start_probe, self._next_probe_at)

    def _start_probe(self, scheduled_at):
        if scheduled_at != self._next_probe_at:
            return
        storage = self._simulation.storage
        fault = storage.get_fault(self._data_node.uid)
        latency = storage.latency + max(fault.read_latency, fault.write_latency)
        is_usable = latency < PROBE_TIMEOUT and not (fault.fails_reads or fault.fails_writes)
        self._data_node.call_later(min(latency, PROBE_TIMEOUT), self._finish_probe, is_usable)

    def _finish_probe(self, is_usable):
        simulation, data_node = self._simulation, self._data_node
        pod, previous = data_node.pod, data_node.storage_access
        self._next_probe_at = inf
        if is_usable:
            access = StorageAccess(pod.storage_identity, pod.has_write_access, True)
            if simulation.storage.faults:
                self.schedule_periodic_probe()
        else:
            identity, is_writable = (previous.identity, previous.is_writable) if previous else ("", False)
            access = StorageAccess(identity, is_writable, False)
            self.schedule_probe(SUSPECT_INTERVAL)
        if access == previous:
            return
        data_node.storage_access, data_node.is_storage_verified = access, is_usable
        data_node.send_status()
        for other in () if is_usable else simulation.get_data_nodes():
            if simulation.network.is_connected(other.uid, pod.uid):
                other.probe.schedule_probe(simulation.random.random() * MAX_VERDICT_DELAY)
