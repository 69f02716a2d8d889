"""How long each command takes on an install with real daemons and fake nodes. Run it under `lab exec`."""

import tempfile
import time
from pathlib import Path
from statistics import median

import click
import trio

from benchmarks.cluster import context_option
from benchmarks.fakes import add_fake_pod_network
from benchmarks.lab.namespace import create_namespace
from benchmarks.scale import FakeCluster
from benchmarks.tables import format_table
from roster.daemon.settings import Mode

RUN_COUNT = 3


def time_commands(namespace, directory, run_index):
    commands = [
        *(["status"], ["wait"], ["history"], ["pause"], ["resume"]),
        ["support-bundle", "--output", directory / f"bundle-{run_index}.tar.gz"],
        *(["cordon", "p1"], ["uncordon", "p1"]),
    ]
    seconds_by_command = {}
    for command in commands:
        started_at = time.monotonic()
        result = namespace.run_roster(*command)
        assert result.returncode == 0, result.stdout + result.stderr
        seconds_by_command[command[0]] = time.monotonic() - started_at
    return seconds_by_command


async def measure_commands(namespace, pod_count):
    runs = []
    with tempfile.TemporaryDirectory() as directory:
        async with trio.open_nursery() as nursery:
            cluster = FakeCluster(namespace, nursery, Path(directory), pod_count)
            await cluster.start(Mode.LEAD)
            for run_index in range(RUN_COUNT):
                await cluster.wait_for_convergence()
                runs.append(
                    await trio.to_thread.run_sync(time_commands, namespace, Path(directory), run_index)
                )
            nursery.cancel_scope.cancel()
    return {command: median(run[command] for run in runs) for command in runs[0]}


@click.command(help=__doc__)
@context_option
@click.argument("pod_counts", nargs=-1, type=click.IntRange(min=2), required=True)
def main(context, pod_counts):
    add_fake_pod_network()
    columns = []
    for pod_count in pod_counts:
        with create_namespace(context) as namespace:
            columns.append(trio.run(measure_commands, namespace, pod_count))
    rows = [[command, *(f"{column[command]:.2f}" for column in columns)] for command in columns[0]]
    click.echo(format_table(["command", *(f"{count} pods, s" for count in pod_counts)], rows))


if __name__ == "__main__":
    main()
