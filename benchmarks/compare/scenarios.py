"""Disturbs a deployment under load, and records what its clients saw. The steps are the same for all."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

from attrs import frozen

from benchmarks.compare import costs
from benchmarks.compare.deployments import ROSTER_SYSTEM_NAMES, SYSTEM_NAMES, Deployment
from benchmarks.compare.transfers import BulkWrite, SlowDownload, SlowUpload, Transfer

POD_COUNT = 3
FREEZE_DURATION = 40.0
TRAILING_LOAD_DURATION = 1.5

type Measurements = dict[str, Any]


@contextmanager
def measure_load(deployment: Deployment) -> Iterator[Measurements]:
    """Run a load during the block and until convergence. Its objects are new, so a loss has one cause."""
    measurements: Measurements = {}
    with deployment.generate_load() as result:
        started_at = time.time()
        yield measurements
        deployment.wait_for_convergence(POD_COUNT)
        time.sleep(TRAILING_LOAD_DURATION)
        ended_at = time.time()
    # After the end, clients send nothing new, so that interval is not a gap in service.
    served_times = [served_at for served_at in result.timeline if started_at < served_at < ended_at]
    requests = [request for request in result.requests if request.ended_at > started_at]
    measurements |= {
        "requests": len(result.requests),
        "failed": len(result.failed_requests),
        "failures_by_cause": result.failures_by_cause,
        "stale": len(result.stale_reads),
        "acknowledged": result.acknowledged_count,
        "lost": len(result.lost_writes),
        "wait": max(request.duration for request in requests),
        "gap": max(end - start for start, end in pairwise([started_at, *served_times, ended_at])),
        "seconds": ended_at - started_at,
        "timeline": [
            (
                round(item.started_at - started_at, 3),
                round(item.ended_at - started_at, 3),
                item.operation,
                item.outcome,
            )
            for item in requests
        ],
    }


def add_pod(deployment: Deployment) -> Measurements:
    with measure_load(deployment) as measurements:
        measurements["to_ready"] = deployment.add_pod()
    return measurements


def restart_pods(deployment: Deployment, transfer_types: Sequence[type[Transfer]] = ()) -> Measurements:
    transfers = [
        transfer_type(deployment.get_url(), deployment.credentials) for transfer_type in transfer_types
    ]
    storage_write_seconds = deployment.time_storage_write()
    with measure_load(deployment) as measurements, ThreadPoolExecutor() as executor:
        futures = [executor.submit(transfer.run) for transfer in transfers]
        try:
            started_at = time.monotonic()
            deployment.restart_pods()
            measurements["rollout"] = time.monotonic() - started_at
            for future in futures:
                future.result()
        finally:
            for transfer in transfers:
                transfer.stop_requested.set()
    for transfer in transfers:
        transfer.verify_data()
    if transfers:
        errors = {type(transfer).__name__: transfer.error for transfer in transfers if transfer.error}
        measurements |= {"failed_transfers": len(errors), "transfer_errors": errors}
    return measurements | {"storage_write": storage_write_seconds}


def kill_dn_twice(deployment: Deployment) -> Measurements:
    with measure_load(deployment) as measurements:
        deployment.kill_container("dn")
        deployment.wait_for_convergence(POD_COUNT)
        time.sleep(TRAILING_LOAD_DURATION)  # so that the second kill finds recent writes too
        deployment.kill_container("dn")
    return measurements


def freeze_dn(deployment: Deployment) -> Measurements:
    with measure_load(deployment) as measurements, deployment.freeze_dn():
        time.sleep(FREEZE_DURATION)
    return measurements


def kill_daemon(deployment: Deployment) -> Measurements:
    with measure_load(deployment) as measurements:
        deployment.kill_container("roster")
    return measurements


@frozen
class Scenario:
    title: str
    run: Callable[[Deployment], Measurements]
    system_names: Sequence[str] = SYSTEM_NAMES


JOIN = "join"
"""The only scenario that starts with one pod fewer than POD_COUNT, and so the first."""
SCENARIOS = {
    JOIN: Scenario("scale 2 → 3", add_pod),
    "idle": Scenario("idle", costs.measure_idle_costs),
    "probe": Scenario("commands", costs.measure_commands),
    "restart": Scenario("rolling restart of 3", restart_pods),
    "transfers": Scenario(
        "restart in a 60 s upload and download",
        partial(restart_pods, transfer_types=[SlowUpload, SlowDownload]),
    ),
    "bulk": Scenario(
        "restart in a 500 MiB write of 128 KiB chunks", partial(restart_pods, transfer_types=[BulkWrite])
    ),
    "daemon-kill": Scenario("a daemon killed", kill_daemon, ROSTER_SYSTEM_NAMES),
    "dn-kill": Scenario("a dn killed twice", kill_dn_twice),
    "dn-freeze": Scenario("a dn frozen for 40 s", freeze_dn),
}
