"""A fence that has outlasted the lease must not commit because one poll fails."""

import pytest

from roster.sharding.table import Phase
from tests.sim.agent import DAEMON
from tests.sim.invariants import InvariantViolation
from tests.sim.protections import remove_per_peer_timing
from tests.sim.scenario import get_member_uids, start_cluster, wait_for_phase, write_owned_key
from tests.sim.storage import StorageFault

FENCE_AGE = 17.0


def start_long_fence(pod_count):
    """The first pod leaves, and the second has an acknowledged write that storage refuses."""
    simulation, pods = start_cluster(pod_count, is_write_back=True, has_load=False)
    request = write_owned_key(simulation, pods[1])
    simulation.storage.add_fault(outage := StorageFault(fails_writes=True))
    pods[0].delete()
    wait_for_phase(simulation, Phase.FENCE)
    simulation.run_for(FENCE_AGE)
    assert simulation.api.table.phase is Phase.FENCE

    def finish_fence():
        simulation.run_for(2)
        assert simulation.api.table.phase is Phase.FENCE
        simulation.storage.remove_fault(outage)
        simulation.run_until_converged(timeout=10)
        assert get_member_uids(simulation) == {pod.uid for pod in pods[1:]}
        assert simulation.storage.values[request.key] == request.value

    return simulation, pods, finish_fence


def restart_daemon_of_dirty_data_node():
    _, pods, finish_fence = start_long_fence(3)
    pods[1].restart_process(DAEMON, 0.5)
    finish_fence()


def fail_one_poll_of_standby_coordinator():
    """A failed poll of each predecessor makes it coordinate with no status from the rest."""
    simulation, pods, finish_fence = start_long_fence(6)
    takeover_order = simulation.api.table.takeover_order
    index = max(index for index, uid in enumerate(takeover_order) if uid != pods[1].uid)
    standby = simulation.pods[takeover_order[index]].daemon
    assert not standby.plan.decision.waiting_for
    for uid in takeover_order[1:index]:
        standby.machine.record_poll_failure(uid, standby.pod.get_time(), is_refused=False)
    standby.reconcile()
    assert standby.plan.decision.waiting_for
    finish_fence()


SCENARIOS = [restart_daemon_of_dirty_data_node, fail_one_poll_of_standby_coordinator]


@pytest.mark.parametrize("run_scenario", SCENARIOS)
def test_one_failed_poll_does_not_commit_a_long_fence(run_scenario):
    run_scenario()


@pytest.mark.parametrize("run_scenario", SCENARIOS)
def test_one_failed_poll_evicts_a_member_without_per_peer_timing(run_scenario):
    with remove_per_peer_timing(), pytest.raises(InvariantViolation, match="evicts"):
        run_scenario()
