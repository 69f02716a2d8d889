"""The sn bounds what a client connection can cost, and logs and counts each refusal."""

from contextlib import AsyncExitStack

import psutil
import trio

from roster.adapters.hsds.nodes import Role
from roster.agent.connections import MAX_PIPELINED_REQUESTS
from roster.agent.request_scanner import MAX_HEAD_BYTES
from tests.agent_mutation import mutate_agent
from tests.hsds_client import BINARY, HsdsClient, RawConnection, wait_for_metric, wait_for_refusals

CONNECTION_COUNT = 181
MANY_HEADERS = b"a: b\r\n" * 10_000
MAX_MEMORY_GROWTH = 32 * 2**20
STALL_TIMEOUT = 4


async def open_connections(stack, cluster, count):
    pod = cluster.pods[0]
    return [await stack.enter_async_context(await RawConnection.open(cluster, pod)) for _ in range(count)]


async def test_oversized_heads_are_refused_in_bounded_memory(start_cluster):
    large_head = b"GET /large HTTP/1.1\r\nHost: hsds\r\n" + MANY_HEADERS
    chunked_head = b"PUT /large HTTP/1.1\r\nHost: hsds\r\nTransfer-Encoding: chunked\r\n\r\n"
    payloads = [
        large_head,
        b"\r\n\r\n" + large_head,
        chunked_head + b"0\r\n" + MANY_HEADERS,
        b"GET /large?" + b"a" * MAX_HEAD_BYTES,
    ]
    async with start_cluster(1) as cluster, AsyncExitStack() as stack:
        (pod,) = cluster.pods
        process = psutil.Process(pod.nodes[Role.SN].process.pid)
        initial_memory, statuses = process.memory_info().rss, set()
        for index, connection in enumerate(await open_connections(stack, cluster, CONNECTION_COUNT)):
            await connection.stream.send_all(payloads[index % len(payloads)])
            statuses.add(await connection.receive_status())
        assert process.memory_info().rss - initial_memory < MAX_MEMORY_GROWTH
        assert statuses == {431}
        refusals = await wait_for_refusals(pod, "head_too_large", CONNECTION_COUNT)
        assert set(refusals) == {("GET", "/large"), ("PUT", "/large")}

        # Behind another request, a refusal would be taken for the answer to that one.
        large, deep, valid = await open_connections(stack, cluster, 3)
        request = valid.build_head("GET", "/about")
        await large.stream.send_all(request + large_head)
        await deep.stream.send_all(request * (MAX_PIPELINED_REQUESTS + 1))
        assert await large.receive_until_closed() == await deep.receive_until_closed() == b""
        assert await wait_for_refusals(pod, "queue_full", 1) == [("GET", "/about")]

        last_request = valid.build_head("PUT", "/", "Transfer-Encoding: chunked", "Connection: close")
        await valid.stream.send_all(
            request * (MAX_PIPELINED_REQUESTS - 1) + last_request + b"2\r\n{}\r\n0\r\n\r\n"
        )
        responses = await valid.receive_until_closed()
        assert responses.count(b"HTTP/1.1 200") == MAX_PIPELINED_REQUESTS - 1
        assert responses.count(b"HTTP/1.1 201") == 1


async def test_connection_above_the_limit_is_refused_until_an_idle_one_expires(start_cluster, monkeypatch):
    mutate_agent(monkeypatch, "connections.py", "MAX_CONNECTIONS = 4096", "MAX_CONNECTIONS = 8")
    mutate_agent(monkeypatch, "connections.py", "IDLE_TIMEOUT = 3600.0", "IDLE_TIMEOUT = 8")
    async with start_cluster(1) as cluster, HsdsClient(cluster) as client, AsyncExitStack() as stack:
        (pod,) = cluster.pods
        *idle_connections, silent_connection = await open_connections(stack, cluster, 9)
        response = await client.put("/refused", content=bytes(2**20))
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        assert await silent_connection.receive_status() == 503
        assert ("PUT", "/refused") in await wait_for_refusals(pod, "too_many_connections", 2)
        assert [await connection.receive_until_closed() for connection in idle_connections] == [b""] * 8
        await wait_for_metric(pod, "roster_gate_connections", 0)
        await client.create_domain()


async def test_stalled_clients_are_disconnected_and_slow_ones_are_served(start_cluster, monkeypatch):
    async def stall_in_head(connection):
        await connection.stream.send_all(b"GET /head HTTP/1.1\r\nHost")
        assert await connection.receive_status() == 408

    async def stall_in_body(connection):
        await connection.send_head("POST", "/groups", "Content-Length: 2")
        assert await connection.receive_status() == 408

    async def stall_in_download(connection):
        await connection.send_head("GET", path, f"Accept: {BINARY}")
        await wait_for_metric(pod, "roster_gate_refusals_total", 3, cause="stalled")
        assert len(await connection.receive_until_closed()) < byte_count

    async def upload_slowly(connection):
        await connection.send_head("POST", "/datasets", "Content-Length: 100")
        for byte in b'{"type": "H5T_STD_I32LE"}'.ljust(100):
            await connection.stream.send_all(bytes([byte]))
            await trio.sleep(1.5 * STALL_TIMEOUT / 100)
        assert await connection.receive_status() == 201

    async def download_slowly(connection):
        await connection.send_head("GET", path, f"Accept: {BINARY}")
        assert await connection.receive_status() == 200
        for _ in range(32):  # too little for the kernel to take more from the sn
            await connection.receive_bytes(2**14)
            await trio.sleep(1.5 * STALL_TIMEOUT / 32)
        await connection.receive_bytes(byte_count - 32 * 2**14)

    async def idle_after_empty_line(connection):
        await connection.stream.send_all(b"\r\n")
        await trio.sleep(1.5 * STALL_TIMEOUT)
        await connection.send_head("GET", "/")
        assert await connection.receive_status() == 200

    mutate_agent(monkeypatch, "connections.py", "STALL_TIMEOUT = 60.0", f"STALL_TIMEOUT = {STALL_TIMEOUT}")
    byte_count = 2**24
    clients = [stall_in_head, stall_in_body, stall_in_download]
    clients += [upload_slowly, download_slowly, idle_after_empty_line]
    async with start_cluster(1) as cluster, HsdsClient(cluster) as client, AsyncExitStack() as stack:
        (pod,) = cluster.pods
        await client.create_domain()
        path = f"/datasets/{await client.create_dataset(byte_count // 4, 2**18)}/value"
        async with trio.open_nursery() as nursery:
            for run_client in clients:
                nursery.start_soon(run_client, *await open_connections(stack, cluster, 1))
        refusals = await wait_for_refusals(pod, "stalled", 3)
        assert set(refusals) == {("GET", "/head"), ("POST", "/groups"), ("GET", path)}
        await wait_for_metric(pod, "roster_gate_in_flight", 0)
