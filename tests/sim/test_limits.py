"""Each stated limit is real, and is recognized as such."""

import pytest

from tests.sim.limits import Limit, LimitReachedError
from tests.sim.scenario import isolate_pod, start_cluster, write_owned_key
from tests.sim.storage import Fencing, StorageFault


def test_force_deleting_the_only_member_while_it_is_partitioned_gives_two_owners():
    simulation, (old_pod,) = start_cluster(1)
    isolate_pod(simulation, old_pod, from_api=True, from_peers=True)
    simulation.api.remove_pod(old_pod.uid)
    simulation.create_pod()
    with pytest.raises(LimitReachedError, match=Limit.FORCE_DELETION):
        simulation.run_for(30)


def test_force_deleting_one_partitioned_member_of_two_is_within_the_limits():
    simulation, pods = start_cluster(2)
    isolate_pod(simulation, pods[0], from_api=True, from_peers=True)
    simulation.api.remove_pod(pods[0].uid)
    simulation.create_pod()
    simulation.run_until_converged()
    assert simulation.limits.ownership_limit is None


def test_rollback_while_the_members_are_partitioned_gives_two_owners():
    simulation, (first_pod,) = start_cluster(1)
    second_pod = simulation.create_pod()
    simulation.run_until_converged()
    first_pod.delete()
    simulation.run_for(10)
    isolate_pod(simulation, second_pod, from_api=True, from_peers=True)
    simulation.api.replace_table(simulation.api.history[0])
    simulation.create_pod()
    with pytest.raises(LimitReachedError, match=Limit.UNDETECTED_ROLLBACK):
        simulation.run_for(40)


def test_late_write_on_posix_is_not_fenced_after_epochs_have_started_again():
    simulation, _ = start_cluster(1, has_load=False, fencing=Fencing.STAGING_DIRECTORIES)
    simulation.create_pod()
    simulation.run_until_converged()
    old_pods = list(simulation.pods.values())
    simulation.storage.add_fault(StorageFault(old_pods[0].uid, write_latency=30))
    late_write = simulation.clients.send_request(old_pods[0], old_pods[0].data_node.own_index, is_write=True)
    simulation.run_for(0.5)
    for pod in old_pods:
        pod.remove()
    simulation.api.replace_table(None)
    new_pod = simulation.create_pod()
    simulation.run_until_converged()
    simulation.clients.send_request(new_pod, late_write.key, is_write=True)
    with pytest.raises(LimitReachedError, match=Limit.EPOCH_REUSE):
        simulation.run_for(45)


def test_recovery_during_a_storage_outage_drops_the_backlog_and_converges():
    simulation, pods = start_cluster(
        2, is_write_back=True, has_load=False, fencing=Fencing.STAGING_DIRECTORIES
    )
    write_owned_key(simulation, pods[0])
    simulation.storage.add_fault(outage := StorageFault(fails_writes=True))
    simulation.api.replace_table(None)
    simulation.run_for(simulation.timeouts.lease + 2)
    simulation.storage.remove_fault(outage)
    simulation.run_until_converged(timeout=20)
    assert simulation.counts[f"limit: {Limit.BACKLOG_IN_RECOVERY}"] == 1


def test_pod_with_other_storage_joins_once_no_member_is_left():
    simulation, (member,) = start_cluster(1, has_load=False)
    simulation.create_pod(storage_identity="other bucket")
    simulation.run_for(5)
    member.delete()
    simulation.run_for(10)
    assert simulation.counts[f"limit: {Limit.NO_STORAGE_REFERENCE}"] == 1
