"""Measure rollouts of Dynamo workers under load, with roster and without. It takes about 7 minutes.

Two frontends and two mocker workers, with maxUnavailable 1, maxSurge 0 and probes every second. The load is
25 short streams a second, and in the quick rollouts also one stream of 18 s a second. No client retries.
"""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

import click

from benchmarks.cluster import (
    Record,
    append_record,
    context_option,
    fetch_metrics,
    format_load_average,
    read_records,
    results_option,
)
from benchmarks.lab.dynamo import LONG_TOKEN_COUNT, SHORT_TOKEN_COUNT, DynamoInstall, DynamoVariant
from benchmarks.lab.namespace import create_namespace
from benchmarks.lab.stream_load import StreamLoadResult
from benchmarks.tables import format_table

SHORT_RATE, LONG_RATE = 25, 1
IDLE_DURATION = 20
REGISTRATION_DELAY = 20
VARIANTS = {
    "stock": DynamoVariant(has_roster=False, has_migration=False),
    "min-ready": DynamoVariant(has_roster=False, has_migration=False, min_ready_seconds=10),
    "roster": DynamoVariant(has_migration=False),
    "stock+migration": DynamoVariant(has_roster=False),
    "roster+migration": DynamoVariant(),
}


def summarize_load(result: StreamLoadResult) -> Record:
    return {"count": len(result.requests), "failures": result.failures_by_cause}


def format_load(summary: Record) -> str:
    causes = ", ".join(f"{cause}: {count}" for cause, count in sorted(summary["failures"].items()))
    return f"{sum(summary['failures'].values())} of {summary['count']}" + (f" ({causes})" if causes else "")


def measure_quick_rollouts(dynamo: DynamoInstall, rollout_count: int) -> Record:
    durations = []
    with (
        dynamo.generate_load(LONG_TOKEN_COUNT, LONG_RATE) as streams,
        dynamo.generate_load(SHORT_TOKEN_COUNT, SHORT_RATE) as requests,
    ):
        for _ in range(rollout_count):
            started_at = time.monotonic()
            dynamo.start_rollout()
            dynamo.wait_for_rollout()
            durations.append(time.monotonic() - started_at)
        dynamo.wait_until_replaced()
        replacement_seconds = time.monotonic() - started_at
    return {
        "replacement_seconds": replacement_seconds,
        "short": summarize_load(requests),
        "long": summarize_load(streams),
        "long_seconds": streams.median_duration,
        "rollout_seconds": durations,
    }


def measure_slow_rollout(dynamo: DynamoInstall) -> Record:
    with dynamo.generate_load(SHORT_TOKEN_COUNT, SHORT_RATE) as requests:
        registration_seconds = dynamo.roll_out_with_slow_registration(REGISTRATION_DELAY)
        dynamo.wait_for_rollout()
        dynamo.wait_until_replaced()
    return {"short": summarize_load(requests), "registration_seconds": registration_seconds}


def measure_idle_sidecars(dynamo: DynamoInstall) -> Record:
    """The sidecars answer the kubelet's probes meanwhile. Return the figures of the more costly one."""
    workers = dynamo.wait_for_workers()
    started_at = time.monotonic()
    before = [fetch_metrics(dynamo.namespace, pod) for pod in workers]
    time.sleep(IDLE_DURATION)
    elapsed = time.monotonic() - started_at
    after = [fetch_metrics(dynamo.namespace, pod) for pod in workers]
    cpu_metric = "process_cpu_seconds_total"
    cpu_seconds = max(end[cpu_metric] - start[cpu_metric] for start, end in zip(before, after, strict=True))
    return {
        "cpu_percent": 100 * cpu_seconds / elapsed,
        "memory_mib": max(metrics["process_resident_memory_bytes"] for metrics in after) / 2**20,
    }


def format_record(record: Record) -> str:
    match record["scenario"]:
        case "quick":
            durations = record["rollout_seconds"]
            return (
                f"rollout {median(durations):.1f} s ({min(durations):.1f} to {max(durations):.1f}), "
                f"old workers unrouted after {record['replacement_seconds']:.1f} s; "
                f"failed {format_load(record['short'])}; "
                f"of streams of {record['long_seconds']:.0f} s, {format_load(record['long'])}"
            )
        case "slow":
            return (
                f"registration {record['registration_seconds']:.0f} s; failed {format_load(record['short'])}"
            )
        case _:
            return f"{record['cpu_percent']:.2f}% of a core, {record['memory_mib']:.0f} MiB"


def measure_variant(
    dynamo: DynamoInstall, variant: DynamoVariant, rollout_count: int
) -> Iterator[tuple[str, Record]]:
    """Yield the name and the figures of each scenario."""
    dynamo.apply_variant(variant)
    dynamo.wait_until_serving()
    yield "quick", measure_quick_rollouts(dynamo, rollout_count)
    # In a shared namespace a frontend has nothing to download for a new worker, so nothing can be delayed.
    if not variant.has_migration:
        yield "slow", measure_slow_rollout(dynamo)
    elif variant.has_roster:
        yield "idle", measure_idle_sidecars(dynamo)


@click.command(help=__doc__)
@context_option
@results_option
@click.option("--variant", "names", multiple=True, type=click.Choice(VARIANTS), help="The default is all.")
@click.option("--rollouts", "rollout_count", type=click.IntRange(1, 10), default=2, show_default=True)
def main(context: str, results_path: Path, names: Sequence[str], rollout_count: int) -> None:
    for name in names or VARIANTS:
        with create_namespace(context) as namespace:
            for scenario, figures in measure_variant(DynamoInstall(namespace), VARIANTS[name], rollout_count):
                record = {"variant": name, "scenario": scenario} | figures
                append_record(results_path, record)
                click.echo(f"{name}, {scenario}: {format_record(record)}", err=True)
    records = read_records(results_path)
    rows = [[record["variant"], record["scenario"], format_record(record)] for record in records]
    click.echo(f"{format_table(['variant', 'scenario', 'result'], rows)}\n\n{format_load_average(records)}")


if __name__ == "__main__":
    main()
