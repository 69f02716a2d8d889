"""Stock HSDS on loopback, with no agent and no daemon: the baseline of tests and benchmarks."""

import secrets
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import httpx
import trio
from attrs import define, field
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from roster.daemon.http_server import ServerLimits, serve
from roster.defaults import LOOPBACK
from roster.loopback.local_cluster import BUCKET_NAME
from roster.loopback.node_process import NodeProcess
from roster.loopback.ports import reserve_port
from roster.loopback.waiting import wait_until

_ROLES = ("sn", "dn")
_HEAD_LIMITS = ServerLimits(max_connections=256, idle_timeout=3600)


@define
class StockCluster:
    """Has the attributes of LocalCluster that a client needs."""

    storage_directory: Path
    credentials: tuple[str, str]
    nodes: list[NodeProcess] = field(factory=list)
    ports: dict[str, list[int]] = field(factory=lambda: {role: [] for role in _ROLES})

    def get_urls(self) -> list[str]:
        return [f"http://{LOOPBACK}:{port}" for port in self.ports["sn"]]


class _Head:
    """Numbers a fixed set of dns through HSDS's head protocol.

    HSDS's own head answers WAITING until all nodes have registered, and a node then sleeps for 10 s. This one
    delays its answer instead, so that nodes with default settings are READY after their first call.
    """

    def __init__(self, dn_count: int) -> None:
        self._dn_count = dn_count
        self._ids_by_port: dict[int, str] = {}
        self._all_registered = trio.Event()

    async def register_node(self, request: Request) -> JSONResponse:
        node = await request.json()
        if node["node_type"] == "dn":
            self._ids_by_port[node["port"]] = node["id"]
            if len(self._ids_by_port) == self._dn_count:
                self._all_registered.set()
        await self._all_registered.wait()
        dn_urls = [f"http://{LOOPBACK}:{port}" for port in self._ids_by_port]
        dn_ids = list(self._ids_by_port.values())
        return JSONResponse({"cluster_state": "READY", "dn_urls": dn_urls, "dn_ids": dn_ids})


@asynccontextmanager
async def open_stock_cluster(
    directory: Path, pod_count: int, python: str = sys.executable, **hsds_settings: object
) -> AsyncIterator[StockCluster]:
    """Yield `pod_count` pairs of an sn and a dn once all are READY, configured as in a LocalCluster."""
    cluster = StockCluster(directory / "data", ("admin", secrets.token_hex()))
    (cluster.storage_directory / BUCKET_NAME).mkdir(parents=True, exist_ok=True)
    (directory / "passwd").write_text(":".join(cluster.credentials))
    listeners = await trio.open_tcp_listeners(0, host=LOOPBACK)
    settings = {
        "root_dir": str(cluster.storage_directory),
        "bucket_name": BUCKET_NAME,
        "password_file": str(directory / "passwd"),
        "groups_file": "",
        "allow_noauth": False,
        "log_level": "WARNING",
        "head_port": listeners[0].socket.getsockname()[1],
    } | hsds_settings
    head = Starlette(routes=[Route("/register", _Head(pod_count).register_node, methods=["POST"])])
    with ExitStack() as reservations:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve, head, listeners, _HEAD_LIMITS)
            try:
                for index in range(pod_count):
                    (pod_directory := directory / f"stock-{index}").mkdir()
                    for role in _ROLES:
                        cluster.ports[role].append(port := reservations.enter_context(reserve_port()))
                        node_settings = settings | {f"{role}_port": port}
                        node = await NodeProcess.start(
                            nursery, role, pod_directory, node_settings, None, python
                        )
                        cluster.nodes.append(node)
                for port in cluster.ports["dn"] + cluster.ports["sn"]:
                    await _wait_for_ready_node(port)
                yield cluster
            finally:
                for node in cluster.nodes:
                    await node.kill()
                nursery.cancel_scope.cancel()


async def _wait_for_ready_node(port: int) -> None:
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:

        async def is_ready() -> bool:
            response = await client.get(f"http://{LOOPBACK}:{port}/info")
            return bool(response.json()["node"]["state"] == "READY")

        await wait_until(is_ready, poll_interval=0.1, retry_on=httpx.TransportError)
