"""Pods whose daemons are real processes, and whose nodes are fakes in this process."""

import json
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import httpx
import psutil
import trio

from benchmarks.cluster import parse_samples
from benchmarks.fake_node import run_fake_node, run_headless_node
from benchmarks.lab.commands import run_command
from benchmarks.lab.node_store import require_lab_node
from roster.adapters.worker.http import send_request
from roster.core.probes import ProbeError
from roster.defaults import DN_PORT, HTTP_PORT, SN_PORT
from roster.loopback.waiting import wait_until

NODE_PORTS = {"sn": SN_PORT, "dn": DN_PORT}
NETWORK_PREFIX = "10.250.0"
"""Local to the lab's network namespace."""


def add_fake_pod_network():
    """The API server does not proxy to 127.x, which `roster status` needs."""
    require_lab_node()
    run_command("ip", "route", "replace", "local", f"{NETWORK_PREFIX}.0/24", "dev", "lo")


class FakePod:
    def __init__(self, index):
        self.name, self.host, self.head_port = f"p{index}", f"{NETWORK_PREFIX}.{index + 1}", 25000 + index
        self.index = index

    async def create(self, namespace, mode="lead"):
        """The pod is never scheduled, so no kubelet overwrites the status that is set here."""
        container = {"name": "roster", "image": "none", "args": [f"--mode={mode}"]}
        manifest = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": self.name, "labels": {"app": "hsds"}},
            "spec": {"schedulerName": "none", "containers": [container]},
        }
        await trio.to_thread.run_sync(lambda: namespace.api.post("pods", json=manifest).raise_for_status())
        addresses = {"podIP": self.host, "podIPs": [{"ip": self.host}]}
        container_statuses = [{"name": "roster", "state": {"running": {}}}]
        await self._patch_status(namespace, addresses | {"containerStatuses": container_statuses})

    async def _patch_status(self, namespace, status):
        headers = {"Content-Type": "application/merge-patch+json"}
        patch = partial(
            namespace.api.patch, f"pods/{self.name}/status", json={"status": status}, headers=headers
        )
        (await trio.to_thread.run_sync(patch)).raise_for_status()

    async def start_daemon(self, nursery, namespace, directory, mode):
        """Return once the process exists, which is long before it listens."""
        (state_directory := directory / self.name).mkdir()
        # At a normal priority the daemons would starve the fake nodes and the API server of CPU.
        command = ["nice", "-n19", Path(sys.executable).with_name("roster"), "run", f"--mode={mode}"]
        command += [*namespace.kubectl_flags, f"--pod-name={self.name}", f"--bind={self.host}"]
        command += [f"--head-port={self.head_port}", f"--state-dir={state_directory}"]

        async def kill_process(process):
            process.kill()

        process = partial(trio.run_process, command, stderr=subprocess.DEVNULL, deliver_cancel=kill_process)
        self.process = psutil.Process((await nursery.start(process)).pid)

    async def fetch_path(self, path):
        """Return the body of the daemon's response, or "" if there is none."""
        response = await send_request(httpx.URL(f"http://{self.host}:{HTTP_PORT}{path}"), timeout=30)
        return "" if isinstance(response, ProbeError) else response.body.decode()

    async def wait_until_listening(self):
        """A plain socket, because 100 failing HTTP requests a second would take CPU from the daemons."""

        def is_listening():
            with socket.socket() as connection:
                return connection.connect_ex((self.host, HTTP_PORT)) == 0

        await wait_until(is_listening, 300, poll_interval=1)

    async def run_readiness_probe(self, namespace):
        """Probe once a second, as the chart's kubelet does, and publish each change."""
        await self.wait_until_listening()
        was_ready = False
        while True:
            if (body := await self.fetch_path("/readyz")) and body.startswith("READY") != was_ready:
                was_ready = not was_ready
                await self._patch_status(
                    namespace, {"conditions": [{"type": "Ready", "status": str(was_ready)}]}
                )
            await trio.sleep(1)

    async def is_cluster_ready(self, member_count):
        status = json.loads(await self.fetch_path("/status") or "{}")
        return status.get("cluster_state") == "READY" and len(status["members"]) == member_count

    async def count_peer_requests(self):
        polls = (
            sample
            for sample in parse_samples(await self.fetch_path("/metrics"))
            if sample.name == "roster_polls_total"
        )
        return sum(sample.value for sample in polls if sample.labels["target"] == "daemon")

    async def run_node(self, role):
        await self.wait_until_listening()
        await run_fake_node(role, self.name, self.host, NODE_PORTS[role], self.head_port)

    async def run_headless_node(self, role, pod_count):
        await run_headless_node(role, self.name, self.host, NODE_PORTS[role], self.index, pod_count)
