"""An API outage that begins inside a handoff: where the members go on serving, and why a fence cannot."""

from unittest.mock import patch

import pytest
from attrs import evolve

from roster.sharding.machine import MembershipStateMachine
from roster.sharding.table import Phase, Table
from tests.sim.agent import DAEMON
from tests.sim.frontend import Outcome
from tests.sim.invariants import InvariantViolation
from tests.sim.network import build_api_links
from tests.sim.scenario import complete_request, get_member_uids, start_cluster


def begin_outage_in_phase(simulation, phase, unaware_pods):
    """Stop the API as `phase` is written. Only `unaware_pods` miss that write. Return the blocked links."""
    api, links = simulation.api, []
    store_table = api.store_table

    def block_api(pods):
        new_links = build_api_links([pod.uid for pod in pods])
        simulation.network.block_links(new_links)
        links.extend(new_links)

    def store_table_and_stop(table, writer):
        block_api(unaware_pods if table.phase is phase else ())
        store_table(table, writer)
        block_api(simulation.pods.values() if table.phase is phase else ())

    def has_outage_begun():
        return links

    with patch.object(api, "store_table", store_table_and_stop):
        simulation.wait_until(has_outage_begun, poll_interval=0.01)
    return links


def serve_through_outage(phase, unaware_count, is_join):
    simulation, pods = start_cluster(3)
    simulation.invariants.are_failures_allowed = False
    simulation.create_pod() if is_join else pods[2].delete()
    links = begin_outage_in_phase(simulation, phase, pods[:unaware_count])
    # A pod that is still a member stops at the end of its leave timeout.
    is_leave_pending = not is_join and phase is Phase.HOLD
    for _ in range(int(simulation.timeouts.leave_timeout) - 3 if is_leave_pending else 120):
        simulation.run_for(1)
        assert all(pod.data_node.is_serving for pod in pods[:2])
    simulation.network.unblock_links(links)
    simulation.run_until_converged(timeout=10)


@pytest.mark.parametrize("is_join", [True, False], ids=["join", "leave"])
@pytest.mark.parametrize(
    ("phase", "unaware_count"), [(Phase.HOLD, 0), (Phase.HOLD, 1), (Phase.COMMIT, 0), (Phase.OPEN, 1)]
)
def test_outage_outside_the_fence_fails_no_request(phase, unaware_count, is_join):
    serve_through_outage(phase, unaware_count, is_join)


def test_leases_expire_without_confirmation_across_phases():
    equal_versions = property(lambda table: (table.version, table.version))
    with patch.object(Table, "confirming_versions", equal_versions), pytest.raises(AssertionError):
        serve_through_outage(Phase.HOLD, 1, is_join=True)


def test_other_members_serve_every_frontend_while_one_has_missed_the_commit():
    simulation, (unaware_pod, pod, _) = start_cluster(3, has_load=False)
    simulation.create_pod()
    begin_outage_in_phase(simulation, Phase.COMMIT, [unaware_pod])
    simulation.run_for(60)
    assert not unaware_pod.data_node.is_serving
    request = complete_request(simulation, unaware_pod, pod.data_node.own_index, is_write=True)
    assert request.outcome is Outcome.OK


def test_members_poll_only_the_one_that_keeps_them_from_confirming():
    simulation, pods = start_cluster(20, has_load=False)
    simulation.network.block_links(build_api_links([pod.uid for pod in pods]))
    pods[0].freeze_process(DAEMON, 20)
    simulation.run_for(15)
    assert max(len(pod.daemon.plan.peers_to_poll) for pod in pods[1:]) <= 2
    simulation.run_for(8)
    assert simulation.is_converged()


def test_uninstalled_pods_do_not_wait_for_each_other():
    simulation, pods = start_cluster(3, has_load=False)
    simulation.network.block_links(build_api_links([pod.uid for pod in pods]))
    for pod in pods:
        pod.delete()
    simulation.run_for(simulation.timeouts.lease + 3)
    assert simulation.get_data_nodes() == []


def miss_commit_in_outage():
    """The members cannot tell this from an outage in which no commit was written."""
    simulation, pods = start_cluster(2)
    candidate = simulation.create_pod()
    links = begin_outage_in_phase(simulation, Phase.COMMIT, pods)
    simulation.network.unblock_links(build_api_links([candidate.uid]))
    simulation.run_for(8)
    assert candidate.uid in get_member_uids(simulation)
    simulation.network.unblock_links(links[:-1])
    simulation.run_until_converged()


def test_members_that_resumed_in_a_fence_would_be_second_owners():
    compute_plan = MembershipStateMachine.compute_plan

    def compute_plan_that_resumes(machine, local, now):
        plan, table = compute_plan(machine, local, now), machine.cache.table
        if table is None or table.phase is not Phase.FENCE or plan.member_status.is_connected:
            return plan
        shard_map = evolve(plan.data_node_shard_map, phase=Phase.HOLD)
        return evolve(plan, data_node_shard_map=shard_map, is_owner=True, lease_deadline=now + 1)

    miss_commit_in_outage()
    with (
        patch.object(MembershipStateMachine, "compute_plan", compute_plan_that_resumes),
        pytest.raises(InvariantViolation, match="both own key"),
    ):
        miss_commit_in_outage()
