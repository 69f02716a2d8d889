"""Incidents, one a test. The invariants are checked throughout each."""

from unittest.mock import patch

import pytest

from roster.sharding.handoff import HandoffCoordinator
from roster.sharding.table import Phase
from roster.sharding.timeouts import Timeouts
from tests.sim.agent import DAEMON, DATA_NODE
from tests.sim.frontend import Outcome
from tests.sim.invariants import InvariantViolation
from tests.sim.scenario import (
    complete_request,
    get_member_uids,
    get_owned_key,
    isolate_pod,
    start_cluster,
    wait_for_phase,
    write_owned_key,
)
from tests.sim.simulation import Simulation
from tests.sim.storage import Fencing, StorageFault


@pytest.mark.parametrize("pod_count", [1, 2, 5])
def test_members_keep_serving_through_an_api_outage(pod_count):
    simulation, pods = start_cluster(pod_count)
    simulation.invariants.are_failures_allowed = False
    for pod in pods:
        isolate_pod(simulation, pod, from_api=True)
    for _ in range(600):
        simulation.run_for(0.5)
        assert simulation.is_converged()


def test_daemon_that_restarts_in_an_api_outage_gets_its_lease_from_its_peers():
    simulation, pods = start_cluster(3)
    for pod in pods:
        isolate_pod(simulation, pod, from_api=True)
    simulation.run_for(20)
    pods[0].restart_process(DAEMON, 1)
    simulation.run_for(2 * simulation.timeouts.lease)
    assert simulation.is_converged()


@pytest.mark.parametrize(
    "options", [{"can_start": False}, {"storage_identity": "other bucket"}, {"has_write_access": False}]
)
def test_pod_that_cannot_work_changes_nothing(options):
    simulation, _ = start_cluster(2)
    simulation.invariants.are_failures_allowed = False
    resource_version = simulation.api.resource_version
    simulation.create_pod(**options)
    simulation.run_for(120)
    assert simulation.api.resource_version == resource_version


def test_pod_with_other_storage_does_not_replace_a_member_whose_daemon_is_down():
    simulation, (member,) = start_cluster(1)
    simulation.create_pod(storage_identity="other bucket")
    simulation.run_for(5)
    member.restart_process(DAEMON, 60)
    simulation.run_for(60)
    simulation.run_until_converged(timeout=5)
    assert get_member_uids(simulation) == {member.uid}


def test_cold_start_does_not_wait_indefinitely_for_a_pod_that_cannot_start():
    simulation = Simulation(1)
    simulation.create_pod(can_start=False)
    working_pod = simulation.create_pod()
    simulation.run_until_converged(timeout=20)
    assert get_member_uids(simulation) == {working_pod.uid}


def test_data_node_that_restarts_in_place_keeps_its_slot():
    simulation, pods = start_cluster(3)
    table = simulation.api.table
    pods[1].restart_process(DATA_NODE, 3)
    simulation.run_for(30)
    assert simulation.api.table == table
    assert simulation.is_converged()


def test_data_node_that_stays_down_is_evicted_and_can_rejoin():
    simulation, pods = start_cluster(3)
    pods[1].kill_process(DATA_NODE)
    simulation.run_for(15)
    assert get_member_uids(simulation) == {"p1", "p3"}
    pods[1].start_process(DATA_NODE)
    simulation.run_until_converged(timeout=20)


@pytest.mark.parametrize("from_api", [False, True])
@pytest.mark.parametrize("index", range(3))
def test_majority_evicts_a_partitioned_member(index, from_api):
    simulation, pods = start_cluster(3)
    isolate_pod(simulation, pods[index], from_api=from_api, from_peers=True)
    simulation.run_for(40)
    assert get_member_uids(simulation) == {"p1", "p2", "p3"} - {pods[index].uid}
    assert not pods[index].data_node.is_serving
    resource_version = simulation.api.resource_version
    simulation.run_for(120)
    assert simulation.api.resource_version == resource_version, "the evicted pod keeps beginning handoffs"


@pytest.mark.parametrize("pod_count", [2, 3, 5])
@pytest.mark.parametrize("delay", [0, 0.5, 1, 1.5])
def test_dead_node_is_evicted_within_15_seconds_and_other_pods_fail_no_request(pod_count, delay):
    with patch("tests.sim.simulation.TIMEOUTS", Timeouts()), patch("tests.sim.pod.MAX_CLOCK_DRIFT", 0):
        simulation, (dead_pod, pod, *_) = start_cluster(pod_count, has_load=False)
    key = get_owned_key(dead_pod)
    simulation.run_for(delay)  # through the period of the long poll
    dead_pod.power_off()
    died_at = simulation.now
    assert complete_request(simulation, pod, key, is_write=True).outcome is Outcome.OK
    assert simulation.now - died_at < 15


def test_daemon_that_restarts_within_the_eviction_timeout_causes_no_handoff():
    simulation, pods = start_cluster(3)
    table = simulation.api.table
    pods[1].restart_process(DAEMON, simulation.timeouts.eviction_timeout - 2)
    simulation.run_for(30)
    assert simulation.api.table == table


def replace_partitioned_only_member(**options):
    simulation, (old_pod,) = start_cluster(1, **options)
    isolate_pod(simulation, old_pod, from_api=True, from_peers=True)
    simulation.api.update_pod(old_pod.uid, is_terminating=True)
    simulation.api.replace_table(None)
    new_pod = simulation.create_pod()
    simulation.run_for(120)
    return simulation, old_pod, new_pod


def test_terminating_pod_that_is_partitioned_is_not_replaced_until_it_is_removed():
    simulation, old_pod, new_pod = replace_partitioned_only_member()
    assert old_pod.data_node.is_serving
    assert not new_pod.data_node.is_serving
    old_pod.remove()
    simulation.run_until_converged(timeout=simulation.timeouts.lease_expiry_wait + 2)


def test_partitioned_pod_is_a_second_owner_without_the_check_of_the_pod_list():
    with (
        patch.object(HandoffCoordinator, "_may_be_serving", lambda *_: False),
        pytest.raises(InvariantViolation, match="both own key"),
    ):
        replace_partitioned_only_member()


def test_member_that_sees_a_fence_late_has_time_to_flush():
    simulation, old_pod, _ = replace_partitioned_only_member(is_write_back=True, has_load=False)
    simulation.network.blocked_links.clear()
    api_links = isolate_pod(simulation, old_pod, from_api=True)
    simulation.run_for(10)
    simulation.storage.add_fault(StorageFault(old_pod.uid, write_latency=4))
    request = write_owned_key(simulation, old_pod)
    assert old_pod.data_node.backlog
    simulation.network.unblock_links(api_links)
    old_pod.delete()
    simulation.run_until_converged()
    assert simulation.storage.values[request.key] == request.value


def test_pods_that_flap_share_handoffs():
    simulation, _ = start_cluster(2)
    simulation.invariants.are_failures_allowed = False
    epoch = simulation.api.table.epoch
    added_pods = [simulation.create_pod() for _ in range(8)]
    simulation.run_until_converged()
    for pod in added_pods:
        pod.delete()
    for _ in range(10):  # these are deleted before their nodes start
        pod = simulation.create_pod()
        simulation.run_for(0.5)
        pod.delete()
    simulation.run_until_converged()
    assert simulation.api.table.epoch - epoch <= 4


def test_join_is_aborted_with_backoff_while_a_data_node_cannot_flush():
    simulation, pods = start_cluster(2, is_write_back=True, has_load=False)
    request = write_owned_key(simulation, pods[0])
    faults = [StorageFault(pod.uid, fails_writes=True) for pod in pods]
    for fault in faults:
        simulation.storage.add_fault(fault)
    pods[1].data_node.probe.schedule_probe(0)
    simulation.create_pod()
    simulation.run_for(300)
    aborted = [table for table in simulation.api.history if table.phase is Phase.OPEN and table.abort_reason]
    assert {table.abort_reason.split()[0] for table in aborted} == {pods[0].name}
    assert 3 <= len(aborted) <= 7
    for fault in faults:
        simulation.storage.remove_fault(fault)
    simulation.run_until_converged()
    assert simulation.storage.values[request.key] == request.value


@pytest.mark.parametrize("fencing", Fencing)
def test_backlog_survives_a_storage_outage_that_outlasts_the_lease_in_a_fence(fencing):
    simulation, pods = start_cluster(3, is_write_back=True, has_load=False, fencing=fencing)
    request = write_owned_key(simulation, pods[0])
    simulation.storage.add_fault(outage := StorageFault(fails_writes=True))
    pods[1].delete()
    wait_for_phase(simulation, Phase.FENCE)
    simulation.run_for(simulation.timeouts.lease + 2)
    simulation.storage.remove_fault(outage)
    simulation.run_until_converged(timeout=40)
    assert simulation.storage.values[request.key] == request.value


def test_backlog_survives_a_recovery_that_outlasts_the_lease():
    simulation, pods = start_cluster(2, is_write_back=True, has_load=False)
    request = write_owned_key(simulation, pods[0])
    simulation.storage.add_fault(outage := StorageFault(fails_writes=True))
    simulation.create_pod()  # the recovery table lists it too
    simulation.run_for(0.1)
    simulation.api.replace_table(None)
    simulation.run_for(simulation.timeouts.lease + 2)
    simulation.storage.remove_fault(outage)
    simulation.run_until_converged()
    assert simulation.storage.values[request.key] == request.value


def test_storage_outage_for_all_pods_evicts_none_and_a_leave_completes():
    simulation, pods = start_cluster(3)
    table = simulation.api.table
    simulation.storage.add_fault(StorageFault(fails_writes=True))
    simulation.run_for(45)
    assert simulation.api.table == table
    simulation.clients.is_generating_load = False
    pods[0].delete()
    simulation.run_for(2)
    assert get_member_uids(simulation) == {"p2", "p3"}
    assert complete_request(simulation, pods[1], 0, is_write=True).outcome is Outcome.STORAGE
    assert complete_request(simulation, pods[1], 0, is_write=False).outcome is Outcome.OK


def test_member_whose_storage_alone_fails_evicts_itself_and_rejoins():
    simulation, pods = start_cluster(3)
    simulation.storage.add_fault(outage := StorageFault(pods[0].uid, fails_reads=True, fails_writes=True))
    simulation.run_for(20)
    assert get_member_uids(simulation) == {"p2", "p3"}
    simulation.storage.remove_fault(outage)
    simulation.run_until_converged(timeout=10)


def test_frozen_data_node_is_evicted_and_drops_the_call_of_a_client_that_gave_up():
    simulation, pods = start_cluster(3, has_load=False)
    key = get_owned_key(pods[0])
    pods[0].freeze_process(DATA_NODE, 40)
    assert (
        complete_request(simulation, pods[1], key, is_write=True, timeout=2).outcome is Outcome.CLIENT_TIMEOUT
    )
    later_write = complete_request(simulation, pods[1], key, is_write=True)
    assert (later_write.outcome, get_member_uids(simulation)) == (Outcome.OK, {"p2", "p3"})
    simulation.run_until_converged()
    assert simulation.storage.values[key] == later_write.value


def test_no_table_opens_beside_an_unmanaged_pod():
    simulation, pods = start_cluster(2, is_write_back=True)
    unmanaged_pod = simulation.create_pod(can_start=False, is_managed=False)
    pods[0].delete()
    simulation.run_for(60)
    assert simulation.api.table.phase is Phase.FENCE
    assert pods[1].daemon.plan.decision.waiting_for == ((unmanaged_pod.name, "is not led"),)
    assert simulation.counts["write-back values forfeited"] == 0
    unmanaged_pod.remove()
    simulation.run_until_converged()


@pytest.mark.parametrize("new_pod_count", [1, 3])
def test_last_members_leave_an_empty_table_that_new_pods_join_at_once(new_pod_count):
    simulation, pods = start_cluster(3, is_write_back=True)
    for pod in pods:
        pod.delete()
    simulation.run_for(1)
    assert (simulation.api.table.phase, get_member_uids(simulation)) == (Phase.OPEN, set())
    simulation.run_for(40)  # each sn holds its last requests until they time out
    assert (simulation.pods, simulation.counts["write-back values forfeited"]) == ({}, 0)
    for _ in range(new_pod_count):
        simulation.create_pod()
    simulation.run_until_converged(timeout=5)


@pytest.mark.parametrize("history_index", [None, 0, -2])
def test_epoch_is_not_reused_when_the_table_is_deleted_or_rolled_back(history_index):
    simulation, _ = start_cluster(2)
    simulation.create_pod()
    simulation.run_until_converged()
    epoch = simulation.api.table.epoch
    simulation.api.replace_table(None if history_index is None else simulation.api.history[history_index])
    simulation.run_for(1)
    simulation.run_until_converged(timeout=5)
    assert simulation.api.table.epoch > epoch


def measure_messages_per_pod(pod_count):
    """Return the count in 20 idle seconds, and the additional count of a leave."""
    simulation, pods = start_cluster(pod_count)

    def count_messages():
        return simulation.counts["peer requests"] + simulation.counts["API calls"]

    initial_count = count_messages()
    simulation.run_for(20)
    idle_count = count_messages() - initial_count
    pods[0].delete()
    simulation.run_for(20)
    return idle_count / pod_count, (count_messages() - initial_count - 2 * idle_count) / pod_count


def test_idle_cost_is_constant_and_handoff_cost_is_linear():
    small, large = measure_messages_per_pod(20), measure_messages_per_pod(80)
    assert large[0] <= 1.1 * small[0]
    assert large[1] <= 1.5 * small[1]


def measure_join_requests_per_pod(pod_count):
    """As many candidates as there are members wait through a pause, and then join."""
    simulation, _ = start_cluster(pod_count, has_load=False)
    simulation.api.add_pause(1)
    initial_count = simulation.counts["peer requests"]
    for _ in range(pod_count):
        simulation.create_pod()
    simulation.run_for(20)
    simulation.api.add_pause(-1)
    simulation.run_until_converged(timeout=5)
    return (simulation.counts["peer requests"] - initial_count) / pod_count


def test_cost_of_many_candidates_is_linear():
    assert measure_join_requests_per_pod(40) <= 1.5 * measure_join_requests_per_pod(10)


def test_candidate_joins_although_every_earlier_one_cannot():
    simulation, _ = start_cluster(1)
    pods = [simulation.create_pod() for _ in range(8)]
    *faulty_pods, _ = sorted(pods, key=lambda pod: pod.name)
    for pod in faulty_pods:
        simulation.storage.add_fault(StorageFault(pod.uid, fails_reads=True, fails_writes=True))
    simulation.run_for(10)
    assert get_member_uids(simulation) == {"p1"} | {pod.uid for pod in pods if pod not in faulty_pods}


def test_stalled_handoff_is_not_coordinated_by_every_daemon():
    simulation, pods = start_cluster(9)
    isolate_pod(simulation, pods.pop(4), from_api=True, from_peers=True)
    wait_for_phase(simulation, Phase.FENCE)
    simulation.create_pod(can_start=False, is_managed=False)  # keeps the fence from ending
    simulation.run_for(9 * simulation.timeouts.takeover_delay)
    assert simulation.api.table.phase is Phase.FENCE
    assert 2 <= sum(bool(pod.daemon.plan.decision.waiting_for) for pod in pods) <= 3


def test_candidate_names_the_member_that_delays_a_handoff():
    simulation, pods = start_cluster(3, is_write_back=True, has_load=False)
    write_owned_key(simulation, pods[1])
    simulation.storage.add_fault(StorageFault(fails_writes=True))
    pods[0].delete()
    wait_for_phase(simulation, Phase.FENCE)
    candidate = simulation.create_pod()
    simulation.run_for(9 * simulation.timeouts.takeover_delay)
    assert simulation.api.table.phase is Phase.FENCE
    assert candidate.daemon.plan.decision.waiting_for == ((pods[1].name, "is still flushing"),)
