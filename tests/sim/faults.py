"""Every kind of fault and planned change.

Each function takes the simulation, a target pod and a duration, and returns details for the trace, if any.
"""

from tests.sim.agent import DAEMON, DATA_NODE, FRONTEND
from tests.sim.network import build_api_links, build_peer_links
from tests.sim.storage import StorageFault

MAX_POD_COUNT = 6


def add_pod(simulation, pod, duration):
    return simulation.create_pod().uid if len(simulation.pods) < MAX_POD_COUNT else "no capacity"


def delete_pod(simulation, pod, duration):
    pod.delete()


def stop_data_node(simulation, pod, duration):
    """SIGTERM without a deletion, as after a failed liveness probe."""
    if data_node := pod.data_node:
        data_node.call_later(0, data_node.stop)


def delete_all_pods(simulation, pod, duration):
    for other in list(simulation.pods.values()):
        other.delete()
    simulation.call_later(duration, simulation.create_pod)


def add_pod_that_cannot_start(simulation, pod, duration):
    return simulation.create_pod(can_start=False).uid


def add_pod_with_other_storage(simulation, pod, duration):
    return simulation.create_pod(storage_identity="other bucket").uid


def add_pod_with_read_only_storage(simulation, pod, duration):
    return simulation.create_pod(has_write_access=False).uid


def add_unmanaged_pod(simulation, pod, duration):
    unmanaged_pod = simulation.create_pod(can_start=False, is_managed=False)
    simulation.call_later(duration, unmanaged_pod.remove)
    return unmanaged_pod.uid


def cordon_pod(simulation, pod, duration):
    pod.add_cordon(1)
    simulation.call_later(duration, pod.add_cordon, -1)


def pause_membership(simulation, pod, duration):
    simulation.api.add_pause(1)
    simulation.call_later(duration, simulation.api.add_pause, -1)


def kill_daemon(simulation, pod, duration):
    pod.restart_process(DAEMON, duration)


def kill_data_node(simulation, pod, duration):
    pod.restart_process(DATA_NODE, duration)


def kill_frontend(simulation, pod, duration):
    pod.restart_process(FRONTEND, duration)


def freeze_daemon(simulation, pod, duration):
    pod.freeze_process(DAEMON, duration)


def freeze_data_node(simulation, pod, duration):
    pod.freeze_process(DATA_NODE, duration)


def delay_assignments(simulation, pod, duration):
    max_delay = simulation.random.choice((0.5, 3.0, 12.0))
    pod.assignment_delays.append(max_delay)
    simulation.call_later(duration, pod.assignment_delays.remove, max_delay)
    return f"by up to {max_delay} s"


def fail_state_saves(simulation, pod, duration):
    def end_fault():
        pod.state_save_fault_count -= 1

    pod.state_save_fault_count += 1
    simulation.call_later(duration, end_fault)


def power_off_node(simulation, pod, duration):
    pod.power_off()
    simulation.call_later(duration, pod.remove)


def force_delete_pod(simulation, pod, duration):
    """The pod leaves the list at once, and its processes go on for `duration`."""
    simulation.api.remove_pod(pod.uid)
    simulation.call_later(duration, pod.power_off)


def lose_messages(simulation, pod, duration):
    def end_fault():
        network.message_fault_rate = max(0.0, round(network.message_fault_rate - rate, 6))

    network, rate = simulation.network, simulation.random.choice((0.02, 0.1, 0.3))
    network.message_fault_rate += rate
    simulation.call_later(duration, end_fault)
    return f"at rate {rate}"


def partition_from_api(simulation, pod, duration):
    uids = _draw_partition(simulation, pod)
    return _block_links(simulation, build_api_links(uids), duration, uids)


def partition_from_peers(simulation, pod, duration):
    uids = _draw_partition(simulation, pod)
    links = build_peer_links(uids, get_possible_uids(simulation))
    if simulation.random.random() < 0.3:
        inbound_links = [(caller, callee) for caller, callee in links if callee in uids]
        return _block_links(simulation, inbound_links, duration, uids) + ", inbound only"
    return _block_links(simulation, links, duration, uids)


def partition_from_api_and_peers(simulation, pod, duration):
    uids = _draw_partition(simulation, pod)
    links = build_api_links(uids) + build_peer_links(uids, get_possible_uids(simulation))
    return _block_links(simulation, links, duration, uids)


def stop_api_server(simulation, pod, duration):
    _block_links(simulation, build_api_links(get_possible_uids(simulation)), duration, ())


def slow_down_api_server(simulation, pod, duration):
    """Delays above the takeover delay make coordinators race."""
    max_delay = simulation.random.choice((1.0, 3.0, 6.0))
    simulation.api.request_delays.append(max_delay)
    simulation.call_later(duration, simulation.api.request_delays.remove, max_delay)
    return f"by up to {max_delay} s"


def delete_table(simulation, pod, duration):
    simulation.api.replace_table(None)


def roll_back_table(simulation, pod, duration):
    simulation.api.replace_table(simulation.random.choice(simulation.api.history or [None]))


def fail_storage_for_all_pods(simulation, pod, duration):
    return _add_storage_fault(simulation, _draw_outage(simulation, None), duration)


def fail_storage_for_one_pod(simulation, pod, duration):
    return _add_storage_fault(simulation, _draw_outage(simulation, pod.uid), duration)


def slow_down_storage(simulation, pod, duration):
    """In write-back mode this is a slow flush."""
    random = simulation.random
    latency = random.choice((1.0, 3.0, 10.0))
    fault = StorageFault(random.choice((None, pod.uid)), read_latency=latency / 4, write_latency=latency)
    return _add_storage_fault(simulation, fault, duration)


def delay_storage_writes(simulation, pod, duration):
    fault = StorageFault(simulation.random.choice((None, pod.uid)), late_write_rate=0.5)
    return _add_storage_fault(simulation, fault, duration)


def get_possible_uids(simulation):
    """Include pods that have yet to be created."""
    return [f"p{number}" for number in range(1, simulation.counts["pods"] + MAX_POD_COUNT)]


def _draw_partition(simulation, pod):
    return [uid for uid in simulation.pods if uid == pod.uid or simulation.random.random() < 0.2]


def _block_links(simulation, links, duration, uids):
    simulation.network.block_links(links)
    simulation.call_later(duration, simulation.network.unblock_links, links)
    return " ".join(uids)


def _draw_outage(simulation, uid):
    """Storage refuses everything, is full, or times out."""
    fails_reads, latency = simulation.random.choice(((True, 0.0), (False, 0.0), (True, 10.0)))
    return StorageFault(uid, fails_reads, True, latency, latency)


def _add_storage_fault(simulation, fault, duration):
    simulation.storage.add_fault(fault)
    simulation.call_later(duration, simulation.storage.remove_fault, fault)
    return ", ".join(f"{name}={value}" for name, value in fault._asdict().items() if value)


HARMLESS_KINDS = (
    add_pod,
    delete_pod,
    add_pod_that_cannot_start,
    add_pod_with_other_storage,
    add_pod_with_read_only_storage,
    cordon_pod,
    pause_membership,
)
"""These must fail no request, while one member remains."""
FAULT_KINDS = (
    *HARMLESS_KINDS,
    stop_data_node,
    delete_all_pods,
    add_unmanaged_pod,
    kill_daemon,
    kill_data_node,
    kill_frontend,
    freeze_daemon,
    freeze_data_node,
    delay_assignments,
    fail_state_saves,
    power_off_node,
    force_delete_pod,
    lose_messages,
    partition_from_api,
    partition_from_peers,
    partition_from_api_and_peers,
    stop_api_server,
    slow_down_api_server,
    delete_table,
    roll_back_table,
    fail_storage_for_all_pods,
    fail_storage_for_one_pod,
    slow_down_storage,
    delay_storage_writes,
)
