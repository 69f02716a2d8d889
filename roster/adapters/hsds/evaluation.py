"""HSDS's rules for the verdict, for readiness in observe mode, and for liveness."""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import StrEnum

from roster.adapters.hsds.nodes import NodeState, Role
from roster.core.adapter import ClusterView
from roster.core.probes import Member, ProbeError
from roster.core.verdict import PROBE_ERROR_KINDS, Reason, ReasonKind, append_note


class HsdsReasonKind(StrEnum):
    STORAGE = "storage"
    DUPLICATE_ID = "duplicate-id"
    UNNUMBERED = "unnumbered"
    DUPLICATE_NUMBER = "number-clash"
    NUMBER_OUT_OF_RANGE = "number-gap"
    WRONG_COUNT = "count"
    NOT_READY = "not-ready"


def find_node_errors(members: Sequence[Member], role: Role) -> Iterator[Reason]:
    """Return at most one reason for each node that responded: its most basic."""
    member_count = len(members)
    nodes = [(member, node) for member in members if isinstance(node := member.components[role], NodeState)]
    id_counts = Counter(node.id for _, node in nodes)
    number_counts = Counter(node.number for _, node in nodes)

    def find_node_error(node: NodeState) -> tuple[HsdsReasonKind, str] | None:
        if node.storage_error:
            return HsdsReasonKind.STORAGE, node.storage_error
        if id_counts[node.id] > 1:
            return HsdsReasonKind.DUPLICATE_ID, f"shares the id {node.id} with another {role}"
        if role is Role.DN:
            # With n dns, distinct numbers below n are exactly 0..n-1.
            if node.number is None or node.number < 0:
                return HsdsReasonKind.UNNUMBERED, "has no node number"
            if number_counts[node.number] > 1:
                return HsdsReasonKind.DUPLICATE_NUMBER, f"shares node number {node.number} with another dn"
            if node.number >= member_count:
                return (
                    HsdsReasonKind.NUMBER_OUT_OF_RANGE,
                    f"has node number {node.number}, outside 0..{member_count - 1}",
                )
        if node.dn_count != member_count:
            return HsdsReasonKind.WRONG_COUNT, f"counts {node.dn_count} dns, not {member_count}"
        return None if node.is_ready else (HsdsReasonKind.NOT_READY, f"says {node.state}")

    for member, node in nodes:
        if error := find_node_error(node):
            yield Reason(error[0], append_note(error[1], node.note), member.pod, role)


def get_observe_readiness_failures(view: ClusterView) -> Iterator[Reason]:
    """Return the reasons that concern any dn or this pod's sn.

    Until the pod has been admitted, also return those of other sns that respond but are out of date.
    """
    for reason in view.reasons:
        is_other_frontend = reason.component == Role.SN and reason.pod != view.own_pod.pod
        if not is_other_frontend or not (view.is_admitted or reason.kind in PROBE_ERROR_KINDS):
            yield reason


def find_liveness_failure(view: ClusterView, role: Role) -> Reason | None:
    """Return why a restart would repair this pod's node, if its state persists.

    One faulty dn makes its healthy peers wait too. A node that responds therefore fails only if no dn has a
    more severe reason, and most of its peers have a less severe one.
    """
    own_pod, node = view.own_pod, view.own_pod.components[role]
    if isinstance(node, ProbeError):
        return Reason(ReasonKind.NO_RESPONSE, node.detail, own_pod.pod, role)
    # No restart repairs storage or the cluster, and a restart would lose unstored writes.
    if (isinstance(node, NodeState) and node.is_dirty) or any(
        reason.component is None for reason in view.reasons
    ):
        return None
    reasons = {(r.pod, r.component): r for r in view.reasons if r.kind != HsdsReasonKind.STORAGE}
    reason = reasons.get((own_pod.pod, role))
    if reason is None:
        return None
    severity = _get_severity(reason)
    if any(_get_severity(other) > severity for other in reasons.values() if other.component == Role.DN):
        return None
    peers = [member for member in view.members if member.uid != own_pod.uid]
    healthier_count = sum(_get_severity(reasons.get((peer.pod, role))) < severity for peer in peers)
    return reason if 2 * healthier_count > len(peers) else None


def _get_severity(reason: Reason | None) -> int:
    if reason is None:
        return 0
    if reason.kind == HsdsReasonKind.NOT_READY:
        return 1
    return 3 if reason.kind in PROBE_ERROR_KINDS else 2
