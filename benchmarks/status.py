"""How long `roster status` takes through the real API server, with fake healthy pods."""

import time
from statistics import median

import click
import trio

from benchmarks.cluster import context_option
from benchmarks.fakes import FakePod, add_fake_pod_network
from benchmarks.json_server import serve_json
from benchmarks.lab.namespace import create_namespace
from benchmarks.tables import format_table
from roster.adapters.hsds.adapter import build_ports
from roster.adapters.hsds.nodes import NodeState, Role
from roster.core.pods import Address, Slot
from roster.core.probes import build_member
from roster.core.verdict import ClusterState
from roster.daemon.reports import Report, Status
from roster.daemon.settings import Mode
from roster.serialization import unstructure
from roster.sharding.table import Cause, MemberStatus, Phase, Table
from roster.synchronization import map_concurrently

RUN_COUNT = 7


def build_responses(slots, mode):
    """Yield the host, the port and the response bodies by path of each server."""
    table = Table(1, Phase.OPEN, slots, "", Cause.JOIN)
    flags = dict.fromkeys(["is_acknowledged", "has_lease", "is_connected", "can_stay"], True)
    flags |= dict.fromkeys(["is_diverged", "is_flushing", "is_leaving", "can_join"], False)
    member_status = MemberStatus(table.version, **flags)
    nodes_by_slot = {
        slot: {
            role: NodeState(f"{role}-{slot.pod}", "READY", len(slots), index if role is Role.DN else None)
            for role in Role
        }
        for index, slot in enumerate(slots)
    }
    members = tuple(build_member(slot, nodes) for slot, nodes in nodes_by_slot.items())
    status = unstructure(Status(ClusterState.READY, (), members, mode, table=table))
    for slot, nodes in nodes_by_slot.items():
        host, ports = slot.address.host, slot.address.ports
        if mode is Mode.LEAD:
            report = Report(slot.uid, mode, nodes, ClusterState.READY, 0, member_status, version="1")
            yield host, ports["http"], {"/report": unstructure(report), "/status": status}
            continue
        for role, node in nodes.items():
            info = {"id": node.id, "type": role, "state": node.state}
            info |= {"node_count": node.dn_count, "node_number": node.number}
            yield host, ports[role], {"/info": {"node": info}}


def time_status(namespace):
    started_at = time.monotonic()
    result = namespace.run_roster("status")
    assert result.returncode == 0, result.stdout + result.stderr
    return time.monotonic() - started_at


async def measure_status(namespace, pod_count, mode):
    await map_concurrently(
        lambda pod: pod.create(namespace, mode), map(FakePod, range(pod_count)), max_concurrency=2
    )
    slots = tuple(Slot(pod.uid, pod.name, Address(pod.ip, build_ports())) for pod in namespace.list_pods())
    async with trio.open_nursery() as nursery:
        for host, port, bodies_by_path in build_responses(slots, mode):
            await nursery.start(serve_json, bodies_by_path, host, port)
        seconds = median([await trio.to_thread.run_sync(time_status, namespace) for _ in range(RUN_COUNT)])
        nursery.cancel_scope.cancel()
    # One request for the collection: kubectl would delete five pods a second.
    namespace.run_kubectl("delete", f"--raw=/api/v1/namespaces/{namespace.name}/pods?labelSelector=app=hsds")
    return f"{seconds:.2f}"


@click.command(help=__doc__)
@context_option
@click.argument("pod_counts", nargs=-1, type=int, required=True)
def main(context, pod_counts):
    add_fake_pod_network()
    with create_namespace(context) as namespace:
        rows = [
            [str(pod_count), *(trio.run(measure_status, namespace, pod_count, mode) for mode in Mode)]
            for pod_count in pod_counts
        ]
    click.echo(format_table(["pods", *(f"{mode}, s" for mode in Mode)], rows))


if __name__ == "__main__":
    main()
