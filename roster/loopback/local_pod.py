"""One pod on loopback: a daemon as a task, and two HSDS nodes as processes. It acts as their kubelet."""

import sys
import uuid
from collections.abc import Mapping
from contextlib import ExitStack

import trio
from attrs import evolve

from roster.adapters.hsds.adapter import build_ports
from roster.adapters.hsds.agent_archive import install_agent
from roster.adapters.hsds.nodes import Role
from roster.adapters.hsds.service import open_hsds_daemon
from roster.adapters.hsds.settings import HsdsSettings
from roster.core.pods import Address, Pod
from roster.daemon.daemon import Daemon
from roster.daemon.reports import Status
from roster.daemon.settings import Mode
from roster.defaults import LOOPBACK
from roster.loopback.memory_api import MemoryApi, MemoryApiClient
from roster.loopback.node_process import NodeProcess
from roster.loopback.ports import reserve_port
from roster.synchronization import map_concurrently

GRACE_PERIOD = 60.0


class LocalPod:
    def __init__(
        self,
        settings: HsdsSettings,
        api: MemoryApi,
        nursery: trio.Nursery,
        hsds_settings: Mapping[str, object],
        python: str = sys.executable,
    ) -> None:
        self._port_reservations = ExitStack()
        http, sn, dn, head = (self._port_reservations.enter_context(reserve_port()) for _ in range(4))
        ports = build_ports(http, sn, dn)
        self.name = settings.pod_name
        self.settings = evolve(settings, mode=Mode.LEAD, bind_address=LOOPBACK, ports=ports, head_port=head)
        self.address = Address(LOOPBACK, ports)
        self.pod = Pod(self.name, str(uuid.uuid4()), self.address, is_managed=True)
        self.nodes: dict[Role, NodeProcess] = {}
        self.daemon: Daemon
        self._api, self._nursery, self._python = api, nursery, python
        self._hsds_settings = {**hsds_settings, "head_port": head, "sn_port": sn, "dn_port": dn}
        self._daemon_scope, self._stop_requested, self._daemon_exited = (
            trio.CancelScope(),
            trio.Event(),
            trio.Event(),
        )
        settings.state_directory.mkdir()
        self._agent_archive = install_agent(settings.state_directory)

    @property
    def url(self) -> str:
        return self.address.build_url(Role.SN)

    @property
    def is_ready(self) -> bool:
        return not self._daemon_exited.is_set() and not self.daemon.snapshot.readiness_failures

    @property
    def status(self) -> Status:
        assert self.daemon.snapshot.status
        return self.daemon.snapshot.status

    async def start_daemon(self) -> None:
        self._daemon_scope, self._stop_requested, self._daemon_exited = (
            trio.CancelScope(),
            trio.Event(),
            trio.Event(),
        )

        async def run_daemon(task_status: trio.TaskStatus[Daemon]) -> None:
            client = MemoryApiClient(self._api, self.name)
            with self._daemon_scope:
                async with open_hsds_daemon(self.settings, client, client) as daemon:
                    task_status.started(daemon)
                    await self._stop_requested.wait()
            self._daemon_exited.set()

        self.daemon = await self._nursery.start(run_daemon)

    async def stop_daemon(self) -> None:
        """As SIGTERM does."""
        self._stop_requested.set()
        await self._daemon_exited.wait()

    async def kill_daemon(self) -> None:
        self._daemon_scope.cancel()
        await self._daemon_exited.wait()

    async def start_nodes(self) -> None:
        self._api.put_pod(self.pod)
        for role in Role:
            await self.start_node(role)

    async def start_node(self, role: Role, *, with_agent: bool = True, **hsds_settings: object) -> None:
        self.nodes[role] = await NodeProcess.start(
            self._nursery,
            role,
            self.settings.state_directory,
            self._hsds_settings | hsds_settings,
            self._agent_archive if with_agent else None,
            self._python,
        )

    async def stop_node(self, role: Role, grace_period: float = GRACE_PERIOD) -> None:
        await self.nodes[role].terminate(grace_period)
        self.nodes.pop(role, None)

    async def kill_node(self, role: Role) -> None:
        await self.nodes.pop(role).kill()

    async def delete(self, grace_period: float = GRACE_PERIOD) -> None:
        """As Kubernetes does: mark the pod, stop the nodes, and stop the daemon last."""
        self.pod = evolve(self.pod, is_terminating=True)
        self._api.put_pod(self.pod)
        await map_concurrently(lambda role: self.stop_node(role, grace_period), list(self.nodes))
        await self.stop_daemon()
        await self.kill()
        self._api.remove_pod(self.name)

    async def kill(self) -> None:
        self._daemon_scope.cancel()
        for role in list(self.nodes):
            await self.kill_node(role)
        self._port_reservations.close()
