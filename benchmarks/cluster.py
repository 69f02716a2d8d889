"""Options, result files and metrics that the cluster benchmarks share."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from benchmarks.lab.namespace import NamespaceFixture
from benchmarks.lab.pod import Pod
from roster.defaults import HTTP_PORT

type Record = dict[str, Any]

context_option = click.option(
    "--context", required=True, help="The kubeconfig context of a disposable cluster, such as the lab."
)
results_option = click.option(
    "--results",
    "results_path",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="Each raw result is appended to this file as a line of JSON.",
)


def append_record(results_path: Path, record: Record) -> None:
    with results_path.open("a") as file:
        print(json.dumps(record | {"load_average": os.getloadavg()[0]}), file=file)


def read_records(results_path: Path) -> list[Record]:
    lines = results_path.read_text().splitlines() if results_path.exists() else []
    return [json.loads(line) for line in lines]


def format_load_average(records: Sequence[Record]) -> str:
    averages = [record["load_average"] for record in records]
    return f"Load average: {min(averages):.1f} to {max(averages):.1f}, on {os.cpu_count()} cores."


def parse_samples(metrics: str) -> list[Sample]:
    return [sample for family in text_string_to_metric_families(metrics) for sample in family.samples]


def fetch_metrics(namespace: NamespaceFixture, pod: Pod, port: int = HTTP_PORT) -> dict[str, float]:
    """Return the value of each metric that has no labels, by name."""
    status_code, metrics = namespace.toolbox.fetch_path(f"{pod.ip}:{port}", "/metrics")
    if status_code != 200:
        raise ConnectionError(f"/metrics on port {port} of {pod.name} answered {status_code}: {metrics}")
    return {sample.name: sample.value for sample in parse_samples(metrics) if not sample.labels}
