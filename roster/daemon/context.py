"""The parts of a daemon that exist before its adapter, and that an adapter may use."""

from roster.daemon.discovery import Discovery
from roster.daemon.events import EventRecorder
from roster.daemon.metrics import Metrics
from roster.daemon.reports import StatusSnapshot
from roster.daemon.settings import Cluster, DaemonSettings
from roster.synchronization import AutoResetEvent


class DaemonContext:
    def __init__(self, settings: DaemonSettings, cluster: Cluster) -> None:
        self.settings = settings
        self.pod_description = cluster.description
        self.inputs_changed = AutoResetEvent()
        """Set it to have the daemon reconcile."""
        self.metrics = Metrics()
        self.discovery = Discovery(cluster, settings.pod_name, self.metrics, self.inputs_changed)
        self.events = EventRecorder(cluster, self.discovery)
        self.snapshot = StatusSnapshot()
