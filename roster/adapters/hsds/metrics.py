"""The metrics of lead mode that come from the agents."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from roster.adapters.hsds.local_nodes import LocalNodes
from roster.adapters.hsds.nodes import NodeState, Role
from roster.agent.protocol import HOLD_BUCKETS, FailureCause, GateStatistics


class AgentCollector(Collector):
    """The gate's counters restart with the sn."""

    def __init__(self, nodes: LocalNodes) -> None:
        self._nodes = nodes

    def collect(self) -> Iterator[Metric]:
        sn, dn = self._nodes.get_agent_status(Role.SN), self._nodes.get_agent_status(Role.DN)
        yield from _collect_gate_metrics((sn and sn.gate) or GateStatistics())
        results = map(self._nodes.get_result, Role)
        has_storage_error = any(isinstance(result, NodeState) and result.storage_error for result in results)
        yield GaugeMetricFamily(
            "roster_storage_healthy", "0 while this pod has a storage error", not has_storage_error
        )
        yield GaugeMetricFamily(
            "roster_write_back_objects",
            "Objects with acknowledged writes that are not stored",
            dn.dirty_count if dn else 0,
        )
        yield CounterMetricFamily(
            "roster_write_back_lost_objects",
            "Objects whose acknowledged writes were lost",
            self._nodes.lost_object_count,
        )


def _collect_gate_metrics(gate: GateStatistics) -> Iterator[Metric]:
    yield CounterMetricFamily("roster_gate_requests", "Requests that arrived", gate.request_count)
    yield GaugeMetricFamily("roster_gate_connections", "Open client connections", gate.connection_count)
    yield GaugeMetricFamily("roster_gate_in_flight", "Requests that the sn is handling", gate.in_flight_count)
    yield GaugeMetricFamily("roster_gate_held", "Requests with a call that waits for a dn", gate.held_count)
    yield GaugeMetricFamily(
        "roster_gate_queued", "Requests that wait for the sn's task limit", gate.queued_count
    )
    bounds = [*map(floatToGoString, HOLD_BUCKETS), "+Inf"]
    buckets = list(zip(bounds, accumulate(gate.hold_bucket_counts), strict=False))
    yield HistogramMetricFamily(
        "roster_gate_hold_seconds", "How long requests were held", buckets, gate.hold_seconds
    )
    refusals = CounterMetricFamily("roster_gate_refusals", "Requests that the gate failed", labels=["cause"])
    for cause in FailureCause:
        refusals.add_metric([cause.value], gate.failure_counts.get(cause.value, 0))
    yield refusals
