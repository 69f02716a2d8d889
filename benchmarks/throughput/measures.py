"""The workloads. Each is set up once for a system, and then sampled once in every round."""

import os
import subprocess
import sys
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from statistics import median

from attrs import frozen

from benchmarks.hsds_client import KIB, MIB
from benchmarks.throughput.systems import System

SAMPLE_DURATION = 0.5
CLIENT_COUNT = 8
CHUNKS_PER_CLIENT = 4
"""Several, so that each dn owns about as many, whatever the dataset's id."""
BULK_SIZE, BULK_REQUEST_SIZE = 100 * MIB, 20 * MIB
HSLOAD_DATASET_COUNT = 50


@frozen
class Sample:
    value: float
    request_count: int = 0


class Workload(ABC):
    def __init__(self, system: System) -> None:
        self._system, self._domain = system, f"/{uuid.uuid4().hex}.h5"
        self._client = system.create_client(self._domain)
        self._client.create_domain()

    @abstractmethod
    def take_sample(self) -> Sample: ...


class RequestLoop(Workload):
    """Clients that each read or overwrite their own cached chunks, with no pause between requests."""

    def __init__(
        self, system: System, *, is_write: bool, size: int, chunk_size: int, client_count: int = CLIENT_COUNT
    ) -> None:
        super().__init__(system)
        self._is_write, self._size, self._chunk_size = is_write, size, chunk_size
        self._clients = [system.create_client(self._domain, index) for index in range(client_count)]
        dataset_size = client_count * CHUNKS_PER_CLIENT * chunk_size
        self._dataset_id = self._client.create_dataset(dataset_size, chunk_size)
        self._client.write_bytes(self._dataset_id, 0, os.urandom(dataset_size))
        self._run_clients(SAMPLE_DURATION / 5)  # opens the connections

    def take_sample(self) -> Sample:
        """Return requests per second, or for one client the median milliseconds of a request."""
        started_at = time.perf_counter()
        durations = self._run_clients(SAMPLE_DURATION)
        rate = len(durations) / (time.perf_counter() - started_at)
        return Sample(1000 * median(durations) if len(self._clients) == 1 else rate, len(durations))

    def _run_clients(self, duration: float) -> list[float]:
        send_requests = partial(self._send_requests, deadline=time.perf_counter() + duration)
        with ThreadPoolExecutor(len(self._clients)) as executor:
            results = executor.map(send_requests, range(len(self._clients)))
            return [duration for durations in results for duration in durations]

    def _send_requests(self, index: int, deadline: float) -> list[float]:
        client, data = self._clients[index], bytearray(self._size)
        durations: list[float] = []
        while (started_at := time.perf_counter()) < deadline:
            start = (index * CHUNKS_PER_CLIENT + len(durations) % CHUNKS_PER_CLIENT) * self._chunk_size
            if self._is_write:
                data[:8] = os.urandom(8)  # HSDS skips a write that changes nothing
                client.write_bytes(self._dataset_id, start, bytes(data))
            elif len(client.open_selection(self._dataset_id, start, start + self._size).read()) != self._size:
                raise ValueError(f"a read did not return {self._size} bytes")
            durations.append(time.perf_counter() - started_at)
        return durations


class BulkWrite(Workload):
    def take_sample(self) -> Sample:
        dataset_id, data = self._client.create_dataset(BULK_SIZE, 2 * MIB), os.urandom(BULK_REQUEST_SIZE)
        started_at = time.perf_counter()
        for start in range(0, BULK_SIZE, BULK_REQUEST_SIZE):
            self._client.write_bytes(dataset_id, start, data)
        self._client.flush_domain()
        return Sample(time.perf_counter() - started_at)


class Hsload(Workload):
    def take_sample(self) -> Sample:
        system, domain = self._system, f"/{uuid.uuid4().hex}.h5"
        username, password = system.credentials
        options = ["--endpoint", system.urls[0], "--user", username, "--password", password]
        source_path = _create_source_file(system.directory.parent)
        started_at = time.perf_counter()
        subprocess.run(
            [str(Path(sys.executable).with_name("hsload")), *options, str(source_path), domain],
            env={"HOME": str(system.directory)},  # no user configuration and no proxy
            cwd=system.directory,
            check=True,
        )
        duration = time.perf_counter() - started_at
        # What is still cached would otherwise be stored during the next system's sample.
        system.create_client(domain).flush_domain()
        return Sample(duration)


@cache
def _create_source_file(directory: Path) -> Path:
    import h5py  # type: ignore[import-untyped]
    import numpy as np

    with h5py.File(path := directory / "source.h5", "w") as file:
        for index in range(HSLOAD_DATASET_COUNT):
            values = np.frombuffer(os.urandom(BULK_SIZE // HSLOAD_DATASET_COUNT), "<i4")
            file.create_dataset(f"dataset{index}", data=values).attrs["index"] = index
    return path


@frozen
class Measure:
    title: str
    create_workload: Callable[[System], Workload]
    rounds_per_run: int = 3


_small_requests = partial(RequestLoop, size=KIB, chunk_size=64 * KIB)
_large_requests = partial(RequestLoop, size=MIB, chunk_size=MIB)
MEASURES = {
    "small-reads": Measure("1 KiB reads, per second", partial(_small_requests, is_write=False)),
    "large-reads": Measure("1 MiB reads, per second", partial(_large_requests, is_write=False)),
    "small-writes": Measure("1 KiB writes, per second", partial(_small_requests, is_write=True)),
    "large-writes": Measure("1 MiB writes, per second", partial(_large_requests, is_write=True)),
    "latency": Measure("one 1 KiB write, ms", partial(_small_requests, is_write=True, client_count=1), 2),
    "bulk": Measure("100 MiB write and flush, s", BulkWrite, 1),
    "hsload": Measure("`hsload` of 100 MiB in 50 datasets, s", Hsload, 1),
}
