"""Steps that the scenario tests share."""

from tests.sim.faults import get_possible_uids
from tests.sim.frontend import Outcome
from tests.sim.network import build_api_links, build_peer_links
from tests.sim.simulation import Simulation


def start_cluster(pod_count, seed=1, *, has_load=True, **options):
    simulation = Simulation(seed, **options)
    pods = simulation.create_members(pod_count)
    if has_load:
        simulation.clients.start_load()
    simulation.run_until_converged()
    simulation.run_for(3)
    return simulation, pods


def get_member_uids(simulation):
    return set(simulation.api.table.index_by_uid)


def isolate_pod(simulation, pod, *, from_api=False, from_peers=False):
    """Return the links that this blocks."""
    links = build_api_links([pod.uid]) if from_api else []
    links += build_peer_links([pod.uid], get_possible_uids(simulation)) if from_peers else []
    simulation.network.block_links(links)
    return links


def wait_for_phase(simulation, phase):
    def has_phase():
        return simulation.api.table.phase is phase

    simulation.wait_until(has_phase, poll_interval=0.01)


def get_owned_key(pod):
    return pod.data_node.own_index


def complete_request(simulation, pod, key, **options):
    request = simulation.clients.send_request(pod, key, **options)

    def has_outcome():
        return request.outcome

    simulation.wait_until(has_outcome, poll_interval=0.01)
    return request


def write_owned_key(simulation, pod):
    request = complete_request(simulation, pod, get_owned_key(pod), is_write=True)
    assert request.outcome is Outcome.OK
    return request
