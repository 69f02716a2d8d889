"""A partition hides that a client has gone. Its waiting write must not resume when the partition ends."""

import ctypes
import socket
import struct

import pytest
import trio

from roster.adapters.hsds.nodes import Role
from roster.agent.sockets import KEEPALIVE_IDLE, KEEPALIVE_INTERVAL, KEEPALIVE_PROBE_COUNT
from tests.agent_mutation import mutate_agent
from tests.hsds_client import HsdsClient, wait_for_metric

SO_ATTACH_FILTER = 26
DROP_EVERY_PACKET = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))  # BPF: return 0
KEEPALIVE_TIMEOUT = KEEPALIVE_IDLE + KEEPALIVE_INTERVAL * KEEPALIVE_PROBE_COUNT
OLD, ABANDONED = 1, 2


@pytest.mark.parametrize("has_keepalive", [True, False], ids=["with", "without keepalive"])
async def test_write_of_an_unreachable_client_is_dropped(start_cluster, monkeypatch, has_keepalive):
    if not has_keepalive:
        mutate_agent(monkeypatch, "connections.py", "enable_keepalive(self._socket)", "pass")
    async with (
        start_cluster(1, {"hold_timeout": 90}, {"lease": 90}) as cluster,
        HsdsClient(cluster, cluster.pods[0]) as client,
        trio.open_nursery() as nursery,
    ):
        (pod,) = cluster.pods
        root_id = await client.create_domain()
        response = await client.write_attribute(root_id, "a", OLD)
        client_socket = response.extensions["network_stream"].get_extra_info("socket")
        await pod.kill_node(Role.DN)
        nursery.start_soon(client.write_attribute, root_id, "a", ABANDONED)  # on the same connection
        await wait_for_metric(pod, "roster_gate_held", 1)
        await trio.sleep(0.5)  # for the acknowledgement of the request
        program = struct.pack("HP", 1, ctypes.addressof(DROP_EVERY_PACKET))
        client_socket.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, program)
        await trio.sleep(KEEPALIVE_TIMEOUT + 2)

        await pod.start_node(Role.DN)
        await wait_for_metric(pod, "roster_gate_in_flight", 0)
        async with HsdsClient(cluster, pod) as other_client:
            assert await other_client.read_attribute(root_id, "a") == (OLD if has_keepalive else ABANDONED)
        nursery.cancel_scope.cancel()
