"""The adapter for HSDS in lead mode, in which each node runs the agent."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial

from attrs import evolve

from roster.adapters.hsds.adapter import HsdsAdapter
from roster.adapters.hsds.evaluation import HsdsReasonKind
from roster.adapters.hsds.local_nodes import LocalNodes
from roster.adapters.hsds.nodes import NodeState, Role, parse_info
from roster.adapters.hsds.settings import HsdsSettings
from roster.core.adapter import ClusterView, PodFetcher
from roster.core.pods import Pod
from roster.core.probes import ProbeError, ProbeErrorKind, ProbeResult, ProbeResults
from roster.core.verdict import Reason, ReasonKind
from roster.daemon.context import DaemonContext

SIGTERM_SKEW = 1.0
"""How much later than the daemon a node may receive SIGTERM, if the daemon is not a native sidecar."""


class HsdsLeadAdapter(HsdsAdapter):
    is_reported_by_daemon = True

    def __init__(self, context: DaemonContext, settings: HsdsSettings, nodes: LocalNodes) -> None:
        super().__init__()
        self._context, self._settings, self.nodes = context, settings, nodes

    async def probe_component(self, pod: PodFetcher, component: str) -> ProbeResult:
        """Only this pod's nodes are probed, and only while their agent is not connected."""
        role = Role(component)
        if self.nodes.get_agent_status(role) is None:
            probed = await pod.fetch(role, "/info", partial(parse_info, role=role))
            is_refused = isinstance(probed, ProbeError) and probed.kind is ProbeErrorKind.REFUSED
            self.nodes.record_probe(role, is_refused=is_refused)
            if self.nodes.get_agent_status(role) is None:
                note = f"roster's agent has not connected to port {self._settings.head_port}"
                return evolve(probed, state="WAITING", note=note) if isinstance(probed, NodeState) else probed
        result = self.nodes.get_result(role)
        assert result
        return result

    def get_pushed_results(self) -> ProbeResults:
        return {role: result for role in Role if (result := self.nodes.get_result(role))}

    def evaluate_readiness(self, view: ClusterView) -> Iterator[Reason]:
        """A member stays ready while storage fails: it still serves what is cached, and reports the error."""
        pod_name = view.own_pod.pod
        is_member = any(member.uid == view.own_pod.uid for member in view.members)
        for role in Role:
            node, agent = view.own_pod.components[role], self.nodes.get_agent_status(role)
            if isinstance(node, ProbeError):
                yield Reason(ReasonKind.NO_RESPONSE, node.detail, pod_name, role)
            elif not isinstance(node, NodeState):
                continue
            elif agent is None or self.nodes.find_agent_error(role):
                yield Reason(ReasonKind.UNMANAGED, node.note, pod_name, role)
            elif node.storage_error and not is_member:
                yield Reason(HsdsReasonKind.STORAGE, node.storage_error, pod_name, role)
            elif role is Role.SN and (agent.is_stopping or (is_member and not node.is_ready)):
                detail = "is stopping" if agent.is_stopping else "has not applied the table"
                yield Reason(HsdsReasonKind.NOT_READY, detail, pod_name, role)

    def get_warnings(self, pods: Collection[Pod]) -> Iterable[str]:
        sn, dn = self.nodes.get_agent_status(Role.SN), self.nodes.get_agent_status(Role.DN)
        if dn and dn.storage.warning:
            yield dn.storage.warning
        if sn and sn.gate and sn.gate.queued_count:
            yield f"the sn of {self._settings.pod_name} is at its max_task_count, and queues requests"

    async def wait_until_drained(self) -> None:
        """Nodes that go on running keep their assignment until the daemon has restarted."""
        updated, connections = self._context.snapshot.updated, self.nodes.server.connections

        def is_any_node_stopping() -> bool:
            own_pod = self._context.discovery.own_pod
            is_terminating = own_pod is not None and own_pod.is_terminating
            return any(is_terminating or connection.status.is_stopping for connection in connections.values())

        await updated.wait_until(lambda: not connections or is_any_node_stopping(), SIGTERM_SKEW)
        await updated.wait_until(lambda: not is_any_node_stopping())
