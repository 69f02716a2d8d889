"""Fake HSDS nodes: one whose agent applies each assignment at once, and one that is headless."""

from dataclasses import replace

import trio

from benchmarks.json_server import serve_json
from roster.agent.protocol import HEARTBEAT_INTERVAL, AgentStatus, Assignment, StorageStatus, encode_message
from roster.defaults import LOOPBACK

_STORAGE = StorageStatus("fake", is_writable=True, is_usable=True, is_verified=True)


async def run_fake_node(role: str, pod_name: str, host: str, port: int, head_port: int) -> None:
    """Serve /info, and stay connected to the daemon until it exits."""
    status = AgentStatus(role, f"{role}-{pod_name}", port, storage=_STORAGE)
    info = {"id": status.node_id, "type": role, "state": "WAITING", "node_count": 0, "node_number": -1}
    async with trio.open_nursery() as nursery:
        await nursery.start(serve_json, {"/info": {"node": info}}, host, port)
        async with await trio.open_tcp_stream(LOOPBACK, head_port) as stream:
            buffer, heartbeat_at = b"", 0.0
            while True:
                if trio.current_time() >= heartbeat_at:
                    await stream.send_all(encode_message(status))
                    heartbeat_at = trio.current_time() + HEARTBEAT_INTERVAL
                with trio.move_on_at(heartbeat_at):
                    if not (data := await stream.receive_some()):
                        break
                    *lines, buffer = (buffer + data).split(b"\n")
                    if (
                        lines
                        and (assignment := Assignment.decode(lines[-1])).sequence != status.applied_sequence
                    ):
                        info.update(_describe_assignment(assignment))
                        status, heartbeat_at = replace(status, applied_sequence=assignment.sequence), 0.0
        nursery.cancel_scope.cancel()


async def run_headless_node(role: str, pod_name: str, host: str, port: int, number: int, count: int) -> None:
    """Serve the /info of a node that has numbered itself."""
    info = {"id": f"{role}-{pod_name}", "type": role, "state": "READY"}
    await serve_json({"/info": {"node": info | {"node_count": count, "node_number": number}}}, host, port)


def _describe_assignment(assignment: Assignment) -> dict[str, object]:
    if assignment.phase == "fence" or assignment.own_index is None:
        return {"state": "WAITING", "node_count": 0, "node_number": -1}
    return {"state": "READY", "node_count": len(assignment.members), "node_number": assignment.own_index}
