"""HSDS's rules for the verdict, readiness and liveness."""

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from roster.adapters.hsds.adapter import HsdsAdapter
from roster.adapters.hsds.nodes import NodeState
from roster.core.adapter import ClusterView, build_verdict
from roster.core.probes import Member, ProbeError, ProbeErrorKind
from roster.core.verdict import ClusterState, Reason, ReasonKind

ADAPTER = HsdsAdapter()
NO_RESPONSE = ProbeError(ProbeErrorKind.NO_RESPONSE, "does not answer")


def build_members(*dn_numbers):
    members, count = [], len(dn_numbers)
    for index, number in enumerate(dn_numbers):
        sn, dn = NodeState(f"sn{index}", "READY", count), NodeState(f"dn{index}", "READY", count, number)
        members.append(Member(f"p{index}", f"u{index}", "", {"sn": sn, "dn": dn}))
    return members


def change_node(members, index, role, result=None, **fields):
    components = members[index].components
    result = result or evolve(components[role], **fields)
    members[index] = evolve(members[index], components=components | {role: result})
    return members


def list_reasons(members):
    return [(reason.kind, reason.pod, reason.component) for reason in build_verdict(ADAPTER, members).reasons]


def build_view(members, index, cluster_reasons=(), is_admitted=False):
    reasons = build_verdict(ADAPTER, members, cluster_reasons).reasons
    return ClusterView(members[index], members, reasons, is_admitted)


@pytest.mark.parametrize(
    ("members", "reasons"),
    [
        (build_members(0), set()),
        (build_members(2, 0, 1), set()),
        (build_members(), {("empty", None, None)}),
        (build_members(-1), {("unnumbered", "p0", "dn")}),
        (build_members(-1, 0, 1), {("unnumbered", "p0", "dn")}),
        (build_members(0, 1, 1), {("number-clash", "p1", "dn"), ("number-clash", "p2", "dn")}),
        (build_members(0, 1, 3), {("number-gap", "p2", "dn")}),
        (change_node(build_members(0, 1), 1, "dn", dn_count=3), {("count", "p1", "dn")}),
        (change_node(build_members(0, 1), 0, "sn", dn_count=1), {("count", "p0", "sn")}),
        (
            change_node(build_members(0, 1), 1, "dn", id="dn0"),
            {("duplicate-id", "p0", "dn"), ("duplicate-id", "p1", "dn")},
        ),
        (change_node(build_members(0, 1), 1, "dn", NO_RESPONSE), {("silent", "p1", "dn")}),
        (
            change_node(build_members(0), 0, "sn", ProbeError(ProbeErrorKind.INVALID_RESPONSE, "")),
            {("nonsense", "p0", "sn")},
        ),
        (change_node(build_members(0), 0, "sn", state="WAITING"), {("not-ready", "p0", "sn")}),
        (change_node(build_members(0), 0, "dn", state="TERMINATING"), {("not-ready", "p0", "dn")}),
        (change_node(build_members(0), 0, "dn", storage_error="denied"), {("storage", "p0", "dn")}),
    ],
)
def test_each_fault_is_reported_with_its_pod(members, reasons):
    assert set(list_reasons(members)) == reasons
    assert build_verdict(ADAPTER, members).state is (ClusterState.WAITING if reasons else ClusterState.READY)


@st.composite
def generate_members(draw):
    members = build_members(*draw(st.permutations(range(draw(st.integers(1, 4))))))
    faults = st.one_of(
        st.fixed_dictionaries({"result": st.just(NO_RESPONSE)}),
        st.fixed_dictionaries({"number": st.integers(-1, 4)}),
        st.fixed_dictionaries({"dn_count": st.integers(0, 4)}),
        st.fixed_dictionaries({"id": st.sampled_from(["dn0", "dn1", "new"])}),
        st.fixed_dictionaries({"state": st.sampled_from(["READY", "WAITING", "ready"])}),
    )
    for index in draw(st.sets(st.integers(0, len(members) - 1), max_size=2)):
        change_node(members, index, "dn", **draw(faults))
    return members


@given(generate_members(), st.randoms())
def test_verdict_is_ready_exactly_when_nodes_agree_in_any_order(members, random):
    dns, member_count = [member.components["dn"] for member in members], len(members)
    is_expected_ready = (
        all(isinstance(dn, NodeState) and dn.state == "READY" and dn.dn_count == member_count for dn in dns)
        and len({dn.id for dn in dns}) == member_count
        and sorted(dn.number for dn in dns) == list(range(member_count))
    )
    verdict = build_verdict(ADAPTER, members)
    assert (verdict.state is ClusterState.READY) == is_expected_ready
    assert all(reason.pod and reason.detail for reason in verdict.reasons)
    assert build_verdict(ADAPTER, random.sample(members, member_count)) == verdict


def test_causes_are_sorted_before_symptoms():
    members = change_node(change_node(build_members(0, 1), 0, "sn", state="WAITING"), 1, "dn", NO_RESPONSE)
    assert [kind for kind, _, _ in list_reasons(members)] == ["silent", "not-ready"]


@pytest.mark.parametrize(
    ("members", "is_admitted", "is_ready"),
    [
        (change_node(build_members(0, 1), 0, "sn", state="WAITING"), True, False),
        (change_node(build_members(0, 1), 0, "dn", state="WAITING"), True, False),
        (change_node(build_members(0, 1), 1, "dn", NO_RESPONSE), True, False),
        (change_node(build_members(0, 1), 1, "sn", dn_count=1), False, False),
        (change_node(build_members(0, 1), 1, "sn", dn_count=1), True, True),
        (change_node(build_members(0, 1), 1, "sn", NO_RESPONSE), False, True),
    ],
)
def test_readiness_needs_every_dn_own_sn_and_other_sns_until_admission(members, is_admitted, is_ready):
    assert (not list(ADAPTER.evaluate_readiness(build_view(members, 0, is_admitted=is_admitted)))) == is_ready


def set_all_waiting(members):
    for index in range(len(members)):
        change_node(change_node(members, index, "sn", state="WAITING"), index, "dn", state="WAITING")
    return members


@pytest.mark.parametrize(
    ("members", "expected_failures"),
    [
        (build_members(0, 1, 2), set()),
        (change_node(build_members(0, 1, 2), 1, "sn", state="WAITING"), {("p1", "sn")}),
        (set_all_waiting(build_members(0, -1, 2)), {("p1", "dn")}),
        (change_node(set_all_waiting(build_members(0, 1, 2)), 1, "dn", NO_RESPONSE), {("p1", "dn")}),
        (set_all_waiting(build_members(0, 1, 2)), set()),
        (set_all_waiting(build_members(-1, -1, -1)), set()),
        (set_all_waiting(build_members(-1)), set()),
        (change_node(build_members(0, -1, 2), 1, "dn", is_dirty=True), set()),
        (change_node(build_members(0, 1, 2), 1, "dn", storage_error="denied"), set()),
    ],
)
def test_liveness_fails_only_for_node_with_most_severe_fault(members, expected_failures):
    views = [build_view(members, index) for index in range(len(members))]
    assert {
        (view.own_pod.pod, role) for view in views for role in ADAPTER.evaluate_liveness(view)
    } == expected_failures


def test_responsive_node_passes_liveness_while_cluster_has_a_reason():
    members = build_members(0, -1, 2)
    assert not ADAPTER.evaluate_liveness(build_view(members, 1, [Reason(ReasonKind.HANDOFF, "")]))
