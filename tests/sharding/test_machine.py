import pytest
from attrs import evolve

from roster.core.pods import Address, Pod, Ports, build_slots
from roster.core.revision import Revision
from roster.sharding.machine import MembershipStateMachine
from roster.sharding.plan import LocalState, NodeStatus, ShardMap
from roster.sharding.table import (
    INITIAL_VERSION,
    Cause,
    MemberStatus,
    Phase,
    StorageAccess,
    Table,
    TableVersion,
)
from roster.sharding.timeouts import Timeouts

TIMEOUTS = Timeouts()
PORTS = Ports(http=5200, sn=5101, dn=6101, gate=5101)
PODS = [
    Pod(f"hsds-{index}", f"u{index}", Address(f"127.0.0.{index + 2}", PORTS), is_managed=True)
    for index in range(3)
]
TABLE = Table(7, Phase.OPEN, build_slots(PODS[:2]), "u0", Cause.JOIN)
STORAGE = StorageAccess("bucket", is_writable=True, is_usable=True)
OTHER_STORAGE = evolve(STORAGE, identity="other bucket")
UNKNOWN_STORAGE = StorageAccess("", is_writable=False, is_usable=False)
SERVING_NODE = NodeStatus(is_up=True, applied_shard_map=ShardMap.from_table(TABLE))
SERVING = LocalState(SERVING_NODE, SERVING_NODE, STORAGE, is_storage_verified=True)
FENCED = evolve(SERVING, data_node=NodeStatus(is_up=True, is_fenced=True))


def build_machine(uid="u0", table=TABLE, pods=PODS):
    machine = MembershipStateMachine(uid, table, TIMEOUTS, now=0)
    machine.update_pods(pods, listed_at=0, now=0)
    machine.cache.apply_read_result(table, Revision("1"), request_sent_at=0, now=0)
    return machine


def record_status(machine, uid, now=0, **changes):
    """Record a healthy peer that has acknowledged the machine's table."""
    status = MemberStatus(
        machine.cache.version,
        is_acknowledged=True,
        is_diverged=False,
        has_lease=True,
        is_connected=True,
        is_flushing=False,
        is_leaving=False,
        can_stay=True,
        can_join=True,
        storage=STORAGE,
    )
    machine.record_peer_status(uid, evolve(status, **changes), request_sent_at=now, now=now)


def get_member_uids(plan):
    return [slot.uid for slot in plan.decision.table.slots]


def test_implausible_peer_epoch_does_not_start_a_recovery():
    machine = build_machine()
    record_status(machine, "u1", now=1, version=TableVersion(2**48, 0))
    machine.cache.apply_read_result(TABLE, Revision("1"), request_sent_at=2, now=2)
    plan = machine.compute_plan(SERVING, now=2)
    assert (plan.decision.table, plan.is_owner) == (None, True)


def test_unsaved_table_is_neither_acknowledged_nor_given_to_the_data_node():
    machine = build_machine()
    plan = machine.compute_plan(evolve(SERVING, is_save_failed=True), now=1)
    status = plan.member_status
    assert (status.version, status.is_acknowledged, status.has_lease) == (INITIAL_VERSION, False, False)
    assert (plan.is_owner, plan.data_node_shard_map.phase, plan.decision.table) == (False, Phase.FENCE, None)
    assert machine.compute_plan(SERVING, now=2).member_status.is_acknowledged


def test_pod_with_unsaved_table_terminates_only_after_its_data_node_has_flushed():
    machine = build_machine()
    flushing = evolve(SERVING, data_node=NodeStatus(is_up=True), is_stopping=True, is_save_failed=True)
    plan = machine.compute_plan(flushing, now=1)
    assert (plan.member_status.is_flushing, plan.can_terminate) == (True, False)
    assert machine.compute_plan(evolve(flushing, data_node=FENCED.data_node), now=2).can_terminate


def test_fence_is_acknowledged_for_a_silent_data_node_only_after_its_lease():
    machine = build_machine()
    machine.cache.apply_read_result(TABLE, Revision("1"), request_sent_at=5, now=5)
    deadline = machine.compute_plan(SERVING, now=5).lease_deadline
    machine.cache.apply_read_result(
        evolve(TABLE, epoch=8, phase=Phase.FENCE), Revision("2"), request_sent_at=6, now=6
    )
    silent = LocalState(frontend=SERVING_NODE)
    assert not machine.compute_plan(silent, now=deadline - 0.1).member_status.is_acknowledged
    assert machine.compute_plan(silent, now=deadline).member_status.is_acknowledged


def test_join_to_an_empty_table_waits_for_other_pods_instead_of_aborting():
    machine = build_machine(table=Table(8, Phase.FENCE, (), "u0", Cause.JOIN))
    assert machine.compute_plan(FENCED, now=0).decision.table is None
    for uid in ("u1", "u2"):
        record_status(machine, uid)
    assert get_member_uids(machine.compute_plan(FENCED, now=0.1)) == ["u0", "u1", "u2"]


def test_unconfirmed_fence_waits_for_the_lease_of_a_stopped_daemon_outside_the_table():
    pods = [PODS[0], evolve(PODS[1], is_daemon_running=False)]
    machine = build_machine(table=Table(8, Phase.FENCE, (), "u0", Cause.JOIN), pods=pods)
    assert machine.compute_plan(FENCED, now=TIMEOUTS.lease).decision.table is None
    assert get_member_uids(machine.compute_plan(FENCED, now=TIMEOUTS.lease_expiry_wait)) == ["u0"]


@pytest.mark.parametrize("cause", Cause)
def test_flush_timeout_aborts_every_handoff_but_a_recovery(cause):
    machine = build_machine(table=evolve(TABLE, phase=Phase.FENCE, cause=cause))
    for now in (0, TIMEOUTS.flush_timeout - 1, TIMEOUTS.flush_timeout):
        record_status(machine, "u1", now, is_acknowledged=False, is_flushing=True)
        plan = machine.compute_plan(FENCED, now)
        assert bool(plan.decision.table) == (now == TIMEOUTS.flush_timeout and cause is not Cause.RECOVER)
    if table := plan.decision.table:
        assert (table.slots, table.abort_reason) == (TABLE.slots, "hsds-1 is still flushing")


def test_recovery_evicts_a_data_node_that_is_still_flushing_at_the_flush_timeout():
    machine = build_machine(table=evolve(TABLE, phase=Phase.FENCE, cause=Cause.RECOVER))
    assert machine.compute_plan(SERVING, TIMEOUTS.flush_timeout - 1).data_node_shard_map.slots == TABLE.slots
    assert machine.compute_plan(SERVING, TIMEOUTS.flush_timeout).data_node_shard_map.slots == ()


@pytest.mark.parametrize("storage", [None, UNKNOWN_STORAGE])
def test_storage_identity_survives_a_restart_of_the_data_node(storage):
    machine = build_machine()
    machine.compute_plan(SERVING, now=0)
    status = machine.compute_plan(evolve(SERVING, storage=storage), now=1).member_status
    assert status.storage == evolve(STORAGE, is_usable=False)


@pytest.mark.parametrize(
    ("first_member", "second_member", "candidate", "can_join"),
    [
        (UNKNOWN_STORAGE, STORAGE, STORAGE, True),
        (UNKNOWN_STORAGE, STORAGE, OTHER_STORAGE, False),
        (UNKNOWN_STORAGE, STORAGE, evolve(STORAGE, is_writable=False), False),
        (UNKNOWN_STORAGE, UNKNOWN_STORAGE, STORAGE, False),
        (None, None, STORAGE, True),  # members of the previous release
        (STORAGE, STORAGE, None, True),  # a candidate of the previous release
    ],
)
def test_commit_compares_a_candidate_with_every_member(first_member, second_member, candidate, can_join):
    coordinator = Pod("hsds-3", "u3", Address("127.0.0.5", PORTS), is_managed=True)
    machine = build_machine("u3", evolve(TABLE, phase=Phase.FENCE, driver="u3"), [*PODS, coordinator])
    for uid, storage in (("u0", first_member), ("u1", second_member), ("u2", candidate)):
        record_status(machine, uid, storage=storage)
    plan = machine.compute_plan(LocalState(), now=0)
    assert get_member_uids(plan) == ["u0", "u1", "u2"][: 2 + can_join]


def test_storage_mismatch_lasts_exactly_as_long_as_the_pod_of_the_member():
    machine, local = build_machine("u2"), evolve(FENCED, storage=OTHER_STORAGE)
    record_status(machine, "u0")
    machine.cache.apply_read_result(evolve(TABLE, epoch=8, slots=()), Revision("2"), request_sent_at=1, now=1)
    plan = machine.compute_plan(local, now=60)
    assert (plan.storage_mismatch, plan.member_status.can_join) == ("sees other storage than hsds-0", False)
    machine.update_pods(PODS[1:], listed_at=0, now=61)
    assert machine.compute_plan(local, now=61).member_status.can_join


def test_recovery_keeps_the_storage_of_the_pods_that_are_ready():
    pods = [PODS[0], *(evolve(pod, is_ready=True) for pod in PODS[1:])]
    machine = build_machine(table=Table(8, Phase.FENCE, build_slots(pods), "u0", Cause.RECOVER), pods=pods)
    for uid in ("u1", "u2"):
        record_status(machine, uid)
    assert get_member_uids(machine.compute_plan(evolve(FENCED, storage=OTHER_STORAGE), now=0)) == ["u1", "u2"]
