"""The systems to compare, each a cluster of two pods on loopback."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
from attrs import evolve, frozen

from benchmarks.hsds_client import HsdsClient
from benchmarks.lab.stock_cluster import open_stock_cluster
from roster.adapters.hsds.settings import WriteMode
from roster.loopback.local_cluster import DEFAULT_SETTINGS, open_local_cluster

POD_COUNT = 2
STOCK, TUNED_STOCK = "stock", "tuned-stock"
WRITE_BACK, WRITE_THROUGH = WriteMode.WRITE_BACK.value, WriteMode.WRITE_THROUGH.value
SYSTEM_NAMES = (STOCK, TUNED_STOCK, WRITE_BACK, WRITE_THROUGH)

_TUNED_SETTINGS = {"node_sleep_time": 1, "s3_age_time": 0}


@frozen
class System:
    name: str
    urls: list[str]
    credentials: tuple[str, str]
    node_pids: list[int]
    directory: Path

    def create_client(self, domain: str, index: int = 0) -> HsdsClient:
        return HsdsClient(self.urls[index % len(self.urls)], self.credentials, domain)

    def get_cpu_seconds(self) -> float:
        """Return the sum for all sns and dns. The daemons are not in the path of a request."""
        return float(sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in self.node_pids))


@asynccontextmanager
async def open_system(name: str, directory: Path, settings: Mapping[str, object]) -> AsyncIterator[System]:
    if name in (STOCK, TUNED_STOCK):
        settings = {**settings, **(_TUNED_SETTINGS if name == TUNED_STOCK else {})}
        async with open_stock_cluster(directory, POD_COUNT, **settings) as stock:  # type: ignore[arg-type]
            pids = [node.process.pid for node in stock.nodes]
            yield System(name, stock.get_urls(), stock.credentials, pids, directory)
        return
    daemon_settings = evolve(DEFAULT_SETTINGS, write_mode=WriteMode(name))
    async with open_local_cluster(directory, daemon_settings, **settings) as cluster:  # type: ignore[arg-type]
        await cluster.scale(POD_COUNT)
        pids = [node.process.pid for pod in cluster.pods for node in pod.nodes.values()]
        yield System(name, cluster.get_urls(), cluster.credentials, pids, directory)
