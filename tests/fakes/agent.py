"""A pod in lead mode: a real daemon, and fake agents that connect to its head port."""

from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import trio

from roster.adapters.hsds.service import open_hsds_daemon
from roster.adapters.hsds.settings import HsdsSettings
from roster.agent.protocol import (
    HEARTBEAT_INTERVAL,
    AgentStatus,
    Assignment,
    GateStatistics,
    StorageStatus,
    encode_message,
)
from roster.core.pods import Pod
from roster.daemon.settings import Mode
from roster.defaults import LOOPBACK
from roster.loopback.memory_api import MemoryApiClient
from roster.loopback.waiting import wait_until
from tests.fakes.daemon import DaemonRunner, choose_loopback_subnet
from tests.fakes.hsds import PORTS, FakeNode

RECONNECT_INTERVAL = 0.05
HEALTHY_STORAGE = StorageStatus("bucket", is_writable=True, is_usable=True, is_verified=True)


class FakeAgent:
    """Like the real agent, it sends heartbeats, echoes each assignment's sequence, and reconnects."""

    def __init__(self, pod, role, node_id, **fields):
        self._pod = pod
        gate = GateStatistics() if role == "sn" else None
        self.status = replace(
            AgentStatus(role, node_id, PORTS[role], storage=HEALTHY_STORAGE, gate=gate), **fields
        )
        self.node = FakeNode(pod.nursery, role, node_id, pod.host, PORTS[role])
        self.node.info["node_number"] = -1
        self.assignments = []
        self.should_apply = self.should_connect = True
        self.is_silent = False
        self.connection_count = 0
        self._stream, self._is_listening = None, False

    async def start(self, *, should_listen=True):
        if should_listen:
            await self.node.start()
        self._is_listening = should_listen
        await self._pod.nursery.start(self._run)
        return self

    def exit(self):
        self._cancel_scope.cancel()
        if self._is_listening:
            self.node.stop()

    async def send_data(self, data):
        if self._stream:
            with suppress(OSError):
                await self._stream.socket.send(data)

    async def update_status(self, **fields):
        self.status = replace(self.status, **fields)
        if not self.is_silent:
            await self.send_data(encode_message(self.status))

    async def apply_last_assignment(self):
        assignment = self.assignments[-1]
        is_owner = assignment.phase != "fence" and assignment.own_index is not None
        self.node.info["node_number"] = assignment.own_index if is_owner else -1
        await self.update_status(applied_sequence=assignment.sequence)

    async def _run(self, task_status):
        with trio.CancelScope() as self._cancel_scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._run_connection_loop)
                task_status.started()
                while True:
                    await trio.sleep(HEARTBEAT_INTERVAL)
                    await self.update_status()

    async def _run_connection_loop(self):
        while True:
            await wait_until(lambda: self.should_connect, float("inf"), poll_interval=0.5)
            with suppress(OSError, trio.BrokenResourceError):
                async with await self._pod.connect_to_head_port() as self._stream:
                    self.connection_count += 1
                    await self.update_status()
                    await self._receive_assignments()
            self._stream = None
            await trio.sleep(RECONNECT_INTERVAL)

    async def _receive_assignments(self):
        buffer = b""
        async for chunk in self._stream:
            *lines, buffer = (buffer + chunk).split(b"\n")
            self.assignments += map(Assignment.decode, lines)
            if lines and self.should_apply and not self.is_silent:
                await self.apply_last_assignment()


class FakeLeadPod(DaemonRunner):
    def __init__(self, nursery, api, name, state_directory, head_port):
        super().__init__(nursery, name, f"{choose_loopback_subnet()}.1", PORTS)
        self.state_directory, self.head_port = state_directory, head_port
        self.api = api
        self.pod = Pod(self.name, f"uid-{name}", self.address, is_managed=True)
        self.api.put_pod(self.pod)
        self.sn, self.dn = (FakeAgent(self, role, f"{role}-{name}") for role in ("sn", "dn"))

    @asynccontextmanager
    async def open_daemon(self, **settings):
        settings = HsdsSettings(
            pod_name=self.name,
            mode=Mode.LEAD,
            ports=PORTS,
            bind_address=self.host,
            head_port=self.head_port,
            state_directory=self.state_directory,
            **settings,
        )
        client = MemoryApiClient(self.api, self.name)
        async with open_hsds_daemon(settings, client, client) as daemon:
            yield daemon

    async def start(self, **settings):
        await self.start_daemon(**settings)
        await self.sn.start()
        await self.dn.start()
        await self.wait_until_ready()

    async def wait_until_ready(self):
        await wait_until(
            lambda: self.is_ready and not self.reasons,
            poll_interval=0.1,
            describe_state=lambda: (self.status.reasons, self.daemon.snapshot.readiness_failures),
        )

    async def connect_to_head_port(self):
        return await trio.open_tcp_stream(LOOPBACK, self.head_port)

    def get_event_messages(self, reason):
        return [message for event_reason, message in self.api.events if event_reason == reason]
