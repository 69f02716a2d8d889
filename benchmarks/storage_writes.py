"""Times one durable write of an object, with neither HSDS nor roster in its path."""

import os
import time
from pathlib import Path
from statistics import median

import httpx

from benchmarks.hsds_client import KIB
from benchmarks.lab.object_stores import BUCKET, SeaweedFs

OBJECT_SIZE = 64 * KIB
WRITE_COUNT = 50


def time_posix_write(directory: Path) -> float:
    """Return the median seconds to write and sync a file, rename it and sync its directory."""
    durations, temporary_path = [], directory / "bare-write.tmp"
    for _ in range(WRITE_COUNT):
        data, started_at = os.urandom(OBJECT_SIZE), time.perf_counter()
        with temporary_path.open("wb", buffering=0) as file:
            file.write(data)
            os.fsync(file.fileno())
        temporary_path.replace(directory / "bare-write")
        descriptor = os.open(directory, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
        durations.append(time.perf_counter() - started_at)
    return median(durations)


def time_s3_write(store: SeaweedFs, endpoint: str) -> float:
    """Return the median seconds of a PUT that is already signed, on an open connection."""
    durations = []
    with httpx.Client(trust_env=False, verify=False) as client:
        for _ in range(WRITE_COUNT):
            request = client.build_request(
                "PUT", f"{endpoint}/{BUCKET}/bare-write", content=os.urandom(OBJECT_SIZE)
            )
            store.sign_request(request)
            started_at = time.perf_counter()
            client.send(request).raise_for_status()
            durations.append(time.perf_counter() - started_at)
    return median(durations)
