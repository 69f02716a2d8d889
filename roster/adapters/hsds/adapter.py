"""The adapter for HSDS in observe mode, in which the nodes number themselves."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from weakref import WeakKeyDictionary

from attrs import evolve

from roster import defaults
from roster.adapters.hsds.evaluation import (
    HsdsReasonKind,
    find_liveness_failure,
    find_node_errors,
    get_observe_readiness_failures,
)
from roster.adapters.hsds.nodes import NodeState, Role, find_known_defect, parse_info
from roster.core.adapter import ClusterView, PodFetcher
from roster.core.pods import Pod, Ports
from roster.core.probes import Member, ProbeResult, ProbeResults
from roster.core.verdict import Reason


def build_ports(
    http: int = defaults.HTTP_PORT, sn: int = defaults.SN_PORT, dn: int = defaults.DN_PORT
) -> Ports:
    """The gate runs inside the sn, so both have one port."""
    return Ports(http=http, sn=sn, dn=dn, gate=sn)


class HsdsAdapter:
    components = tuple(Role)
    state_type = NodeState
    reason_kinds = tuple(HsdsReasonKind)
    is_reported_by_daemon = False

    def __init__(self) -> None:
        self._known_defects: WeakKeyDictionary[PodFetcher, dict[Role, tuple[str, str]]] = WeakKeyDictionary()
        """The id of each node whose `/about` has been read, and the result."""

    async def probe_component(self, pod: PodFetcher, component: str) -> ProbeResult:
        role = Role(component)
        node = await pod.fetch(role, "/info", partial(parse_info, role=role))
        if not isinstance(node, NodeState) or node.is_ready:
            return node
        known_defects = self._known_defects.setdefault(pod, {})
        if known_defects.get(role, ("", ""))[0] != node.id:
            defect = await pod.fetch(role, "/about", find_known_defect)
            known_defects[role] = node.id, defect if isinstance(defect, str) else ""
        return evolve(node, note=known_defects[role][1])

    def get_pushed_results(self) -> ProbeResults:
        return {}

    def evaluate_cluster(self, members: Sequence[Member]) -> Iterable[Reason]:
        return [reason for role in Role for reason in find_node_errors(members, role)]

    def evaluate_readiness(self, view: ClusterView) -> Iterable[Reason]:
        return get_observe_readiness_failures(view)

    def evaluate_liveness(self, view: ClusterView) -> Mapping[str, Reason]:
        return {role: reason for role in Role if (reason := find_liveness_failure(view, role))}

    def explain_candidate(self, components: ProbeResults) -> str:
        nodes = {role: node for role, node in components.items() if isinstance(node, NodeState)}
        causes = (
            f"{role}: storage: {node.storage_error}" if node.storage_error else f"{role}: {node.note}"
            for role, node in reversed(nodes.items())
            if node.storage_error or node.note
        )
        return next(causes, "")

    def get_warnings(self, pods: Collection[Pod]) -> Iterable[str]:
        return sorted(
            f"{pod.name} has finished, but headless HSDS counts it while it shows an address: delete it"
            for pod in pods
            if pod.is_finished and pod.address and not pod.is_terminating
        )

    async def wait_until_drained(self) -> None:
        """Headless nodes do not depend on the daemon."""
