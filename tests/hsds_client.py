"""A small HSDS client, and assertions on a load's result, for tests on a loopback cluster."""

import json
import random
import socket
from array import array
from base64 import b64encode
from hashlib import md5

import httpx
import trio

from roster.adapters.hsds.nodes import Role
from roster.loopback.load import LoadOptions
from roster.loopback.waiting import wait_until

INTEGER_TYPE = "H5T_STD_I32LE"
BINARY = "application/octet-stream"


class HsdsClient(httpx.AsyncClient):
    """Sends each request to `pod`, or else to a random ready pod. It never retries."""

    def __init__(self, cluster, pod=None, domain="/test.h5", timeout=60):
        super().__init__(
            auth=cluster.credentials,
            headers={"X-Hdf-domain": domain},
            timeout=timeout,
            limits=httpx.Limits(max_connections=None),
            trust_env=False,
            verify=False,
        )
        self._get_urls = (lambda: [pod.url]) if pod else cluster.get_urls

    def build_request(self, method, url, **options):
        base_url = random.choice(self._get_urls()) if url.startswith("/") else ""
        return super().build_request(method, base_url + url, **options)

    async def create_domain(self):
        """Return the id of its root group."""
        return (await self.put("/", json={})).raise_for_status().json()["root"]

    async def create_group(self):
        return (await self.post("/groups", json={})).raise_for_status().json()["id"]

    async def create_dataset(self, length, chunk_length=None):
        """Create a one-dimensional dataset of 32-bit integers, and return its id."""
        layout = {"class": "H5D_CHUNKED", "dims": [chunk_length or length]}
        body = {"type": INTEGER_TYPE, "shape": [length], "creationProperties": {"layout": layout}}
        return (await self.post("/datasets", json=body)).raise_for_status().json()["id"]

    async def write_values(self, dataset_id, value, stop, start=0, **options):
        """Set the elements from `start` to `stop` to `value`, and return the response."""
        return await self.put(
            f"/datasets/{dataset_id}/value?select=[{start}:{stop}]",
            content=(array("i", [value]) * (stop - start)).tobytes(),
            headers={"Content-Type": BINARY},
            **options,
        )

    async def read_values(self, dataset_id):
        response = await self.get(f"/datasets/{dataset_id}/value", headers={"Accept": BINARY})
        return array("i", response.raise_for_status().content)

    async def write_attribute(self, group_id, name, value, **options):
        """Create or replace the attribute, and return the response."""
        body = {"type": INTEGER_TYPE, "value": value}
        return await self.put(f"/groups/{group_id}/attributes/{name}?replace=1", json=body, **options)

    async def read_attribute(self, group_id, name):
        return (await self.get(f"/groups/{group_id}/attributes/{name}")).raise_for_status().json()["value"]

    async def create_group_on(self, cluster, pod):
        """Create groups until the dn of `pod` owns one, and return its id."""
        for _ in range(100):
            if get_owner(cluster, group_id := await self.create_group()) is pod:
                return group_id
        raise AssertionError(f"{pod.name} owns none of 100 groups")


def get_owner(cluster, key):
    """Return the pod whose dn owns `key`, by HSDS's own hash."""
    slots = cluster.api.table.slots
    slot = slots[int(md5(key.encode()).hexdigest()[:5], 16) % len(slots)]
    return next(pod for pod in cluster.pods if pod.pod.uid == slot.uid)


def read_agent_log(pod, role):
    """Return the JSON lines that the agent of a node has logged."""
    lines = (pod.settings.state_directory / f"{role}.log").read_text(errors="replace").splitlines()
    return [json.loads(line) for line in lines if line.startswith('{"event"')]


NO_ERRORS = {"failed": {}, "stale": [], "lost": []}


def get_load_errors(result):
    assert result.acknowledged_count > 20
    return {
        "failed": dict(result.failures_by_cause),
        "stale": list(result.stale_reads),
        "lost": result.lost_writes,
    }


LIGHT_LOAD = LoadOptions(request_interval=0.15)


async def wait_for_requests(result, request_count=50):
    """Wait until a load has made `request_count` more requests. 50 make one pass over its objects."""
    expected_count = len(result.requests) + request_count
    await wait_until(lambda: len(result.requests) >= expected_count)


def get_metric(pod, name, **labels):
    return pod.daemon.context.metrics.registry.get_sample_value(name, labels)


async def wait_for_metric(pod, name, expected, **labels):
    await wait_until(
        lambda: get_metric(pod, name, **labels) == expected,
        describe_state=lambda: (name, labels, get_metric(pod, name, **labels)),
    )


async def wait_for_refusals(pod, cause, expected_count):
    """Check the metric against the log, and return the method and the path of each log line."""
    await wait_for_metric(pod, "roster_gate_refusals_total", expected_count, cause=cause)
    failures = [line for line in read_agent_log(pod, Role.SN) if line["event"] == "request failed"]
    failures = [line for line in failures if line["cause"] == cause]
    assert [line["client"] for line in failures] == ["127.0.0.1"] * expected_count
    return [(line["method"], line["path"]) for line in failures]


async def wait_for_members(cluster, *pods):
    """Wait until the table is open and has exactly these members."""

    def has_members():
        table = cluster.api.table
        return table.phase == "open" and {slot.pod for slot in table.slots} == {pod.name for pod in pods}

    await wait_until(has_members, describe_state=lambda: cluster.api.table)


class RawConnection(trio.abc.AsyncResource):
    """A connection to an sn whose bytes and pace the test controls."""

    def __init__(self, stream, credentials):
        self.stream, self._credentials, self._buffer = stream, credentials, bytearray()

    @classmethod
    async def open(cls, cluster, pod):
        client_socket = trio.socket.socket()
        # Otherwise the kernel would receive megabytes on behalf of a client that does not read.
        client_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        await client_socket.connect(("127.0.0.1", pod.address.ports[Role.SN]))
        return cls(trio.SocketStream(client_socket), cluster.credentials)

    def build_head(self, method, path, *header_lines):
        authorization = f"Authorization: Basic {b64encode(':'.join(self._credentials).encode()).decode()}"
        lines = [f"{method} {path} HTTP/1.1", "Host: hsds", "X-Hdf-domain: /test.h5", authorization]
        return "\r\n".join([*lines, *header_lines, "", ""]).encode()

    async def send_head(self, method, path, *header_lines):
        await self.stream.send_all(self.build_head(method, path, *header_lines))

    async def receive_status(self):
        """Read a response's head and return its status code."""
        while b"\r\n\r\n" not in self._buffer:
            await self._fill_buffer()
        head, _, self._buffer = self._buffer.partition(b"\r\n\r\n")
        return int(head.split()[1])

    async def receive_bytes(self, byte_count):
        while len(self._buffer) < byte_count:
            await self._fill_buffer()
        data, self._buffer = self._buffer[:byte_count], self._buffer[byte_count:]
        return bytes(data)

    async def receive_until_closed(self):
        try:
            while True:
                await self._fill_buffer()
        except EOFError, trio.BrokenResourceError:
            return bytes(self._buffer)

    async def aclose(self):
        await self.stream.aclose()

    async def _fill_buffer(self):
        with trio.fail_after(60):
            if not (data := await self.stream.receive_some()):
                raise EOFError("the sn closed the connection")
        self._buffer += data
