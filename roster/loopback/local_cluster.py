"""A set of pods on loopback that share one bucket."""

import secrets
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

import trio
from attrs import evolve

from roster.adapters.hsds.settings import HsdsSettings
from roster.core.verdict import ClusterState
from roster.loopback.local_pod import GRACE_PERIOD, LocalPod
from roster.loopback.memory_api import MemoryApi
from roster.loopback.waiting import wait_until
from roster.synchronization import map_concurrently

BUCKET_NAME = "bucket"
DEFAULT_SETTINGS = HsdsSettings(pod_name="", linger=0.5)
"""On loopback no route has to be updated, so a short linger is enough."""


class LocalCluster:
    def __init__(
        self,
        directory: Path,
        nursery: trio.Nursery,
        settings: HsdsSettings,
        python: str,
        hsds_settings: dict[str, object],
    ) -> None:
        self.api = MemoryApi()
        self.pods: list[LocalPod] = []
        self.credentials = ("admin", secrets.token_hex())
        self.storage_directory = directory / "data"
        (self.storage_directory / BUCKET_NAME).mkdir(parents=True, exist_ok=True)
        (directory / "passwd").write_text(":".join(self.credentials))
        self._directory, self._nursery, self._settings, self._python = directory, nursery, settings, python
        self._pod_names = (f"hsds-{number}" for number in count())
        self.hsds_settings = {
            "root_dir": str(self.storage_directory),
            "bucket_name": BUCKET_NAME,
            "password_file": str(directory / "passwd"),
            "groups_file": "",
            "allow_noauth": False,
            "log_level": "WARNING",
        } | hsds_settings

    def get_urls(self) -> list[str]:
        """Return the URLs that a Service would route to."""
        return [pod.url for pod in self.pods if pod.is_ready and not pod.pod.is_terminating]

    async def add_pod(self, python: str | None = None, **hsds_settings: object) -> LocalPod:
        name = next(self._pod_names)
        settings = evolve(self._settings, pod_name=name, state_directory=self._directory / name)
        pod = LocalPod(
            settings, self.api, self._nursery, self.hsds_settings | hsds_settings, python or self._python
        )
        await pod.start_daemon()
        self.pods.append(pod)
        await pod.start_nodes()
        return pod

    async def delete_pod(self, pod: LocalPod, grace_period: float = GRACE_PERIOD) -> None:
        await pod.delete(grace_period)
        self.pods.remove(pod)

    async def scale(self, pod_count: int) -> None:
        """Add or delete pods, the newest first, and wait for convergence."""
        while len(self.pods) < pod_count:
            await self.add_pod()
        await map_concurrently(self.delete_pod, self.pods[pod_count:])
        await self.wait_for_convergence()

    async def wait_for_convergence(self, timeout: float = 60) -> None:
        """Wait until every pod is a ready member whose verdict is READY."""

        def has_converged(pod: LocalPod) -> bool:
            is_complete = len(pod.status.members) == len(self.pods)
            return pod.is_ready and is_complete and pod.status.cluster_state is ClusterState.READY

        await wait_until(
            lambda: all(map(has_converged, self.pods)), timeout, describe_state=self.list_reasons
        )

    def list_reasons(self) -> list[str]:
        """Return every pod's reasons for WAITING and for not being ready."""
        reasons = (
            r for pod in self.pods for r in (*pod.status.reasons, *pod.daemon.snapshot.readiness_failures)
        )
        return sorted(set(map(str, reasons)))


@asynccontextmanager
async def open_local_cluster(
    directory: Path,
    settings: HsdsSettings = DEFAULT_SETTINGS,
    python: str = sys.executable,
    **hsds_settings: object,
) -> AsyncIterator[LocalCluster]:
    """Yield a cluster with no pod. `python` is an interpreter that has HSDS installed."""
    async with trio.open_nursery() as nursery:
        cluster = LocalCluster(directory, nursery, settings, python, hsds_settings)
        try:
            yield cluster
        finally:
            for pod in cluster.pods:
                await pod.kill()
            nursery.cancel_scope.cancel()
