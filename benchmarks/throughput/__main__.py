"""Measure HSDS with and without the agent, on loopback. The systems alternate in rounds.

It needs the extras `hsds` and `clients`. S3 also needs `weed`, and CAP_SYS_ADMIN for a network namespace.
"""

import logging
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click
import structlog
import trio

from benchmarks.lab.network_namespace import NamespaceUnavailableError, isolate_network
from benchmarks.lab.object_stores import SeaweedFs
from benchmarks.lab.server_process import ProgramNotFoundError
from benchmarks.storage_writes import time_posix_write, time_s3_write
from benchmarks.throughput.measures import MEASURES
from benchmarks.throughput.report import Report, Series
from benchmarks.throughput.systems import SYSTEM_NAMES, System, open_system
from roster.synchronization import map_concurrently

STORAGE_NAMES = ("posix", "s3")


def run_measure(
    name: str, systems: Sequence[System], run_count: int, report: Report, time_write: Callable[[], float]
) -> None:
    measure = MEASURES[name]
    workloads = [(system, measure.create_workload(system)) for system in systems]
    report.series[name] = {system.name: Series() for system in systems}
    for _ in range(run_count * measure.rounds_per_run):
        for system, workload in workloads:
            series, cpu_seconds = report.series[name][system.name], system.get_cpu_seconds()
            sample = workload.take_sample()
            series.values.append(sample.value)
            series.request_count += sample.request_count
            series.cpu_seconds += system.get_cpu_seconds() - cpu_seconds
        workloads.reverse()  # no system always follows the same one
        if name == "latency":
            report.storage_write_milliseconds.append(1000 * time_write())
    click.echo(report.format_rows(name))


async def run_measures(
    report: Report,
    measure_names: Sequence[str],
    run_count: int,
    directory: Path,
    settings: Mapping[str, object],
    time_write: Callable[[], float],
) -> None:
    async def run_system(name: str, task_status: trio.TaskStatus[System]) -> None:
        async with open_system(name, directory / name, settings) as system:
            task_status.started(system)
            await trio.sleep_forever()

    async with trio.open_nursery() as nursery:
        systems = await map_concurrently(partial(nursery.start, run_system), report.system_names)
        click.echo(report.format_header())
        for name in measure_names:
            await trio.to_thread.run_sync(
                run_measure, name, list(systems.values()), run_count, report, time_write
            )
        nursery.cancel_scope.cancel()


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option(
    "--measure", "measure_names", type=click.Choice(list(MEASURES)), multiple=True, default=list(MEASURES)
)
@click.option(
    "--system", "system_names", type=click.Choice(SYSTEM_NAMES), multiple=True, default=SYSTEM_NAMES
)
@click.option(
    "--storage", "storage_names", type=click.Choice(STORAGE_NAMES), multiple=True, default=STORAGE_NAMES
)
@click.option(
    "--runs", "run_count", type=click.IntRange(1), default=2, help="A run has 1 to 3 rounds of a measure."
)
@click.option(
    "--directory",
    "parent_directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default="/var/tmp",
    help="Where data is stored. On tmpfs, fsync would cost nothing.",
)
def main(
    measure_names: Sequence[str],
    system_names: Sequence[str],
    storage_names: Sequence[str],
    run_count: int,
    parent_directory: Path,
) -> None:
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    click.echo(f"Load average at the start: {os.getloadavg()[0]:.1f}, on {os.cpu_count()} cores.\n")
    for storage in storage_names:
        with ExitStack() as stack:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent_directory)))
            settings: dict[str, object] = {}
            time_write = partial(time_posix_write, directory)
            if storage == "s3":
                try:
                    stack.enter_context(isolate_network())
                    store = stack.enter_context(SeaweedFs(directory / "store"))
                except (NamespaceUnavailableError, ProgramNotFoundError) as error:
                    raise click.ClickException(f"--storage s3: {error}") from None
                settings, time_write = (
                    store.get_hsds_settings(),
                    partial(time_s3_write, store, store.endpoint),
                )
            report = Report(storage, list(dict.fromkeys(system_names)))
            trio.run(run_measures, report, measure_names, run_count, directory, settings, time_write)
        click.echo(f"\n{report.format_targets()}\n")


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.throughput")
