"""Run roster, stock HSDS and tuned stock HSDS through the same scenarios, and print how they compare.

Run it under `python -m benchmarks.lab exec`. It skips what the results file already has, and its tables show
the whole file, so that several commands can fill one comparison. It exits 1 if a scenario did not finish.
"""

import json
import time
import traceback
from collections.abc import Sequence
from itertools import product
from operator import itemgetter
from pathlib import Path

import click

from benchmarks.cluster import (
    Record,
    append_record,
    context_option,
    format_load_average,
    read_records,
    results_option,
)
from benchmarks.compare.deployments import (
    ROSTER,
    STOCK,
    STORAGE_NAMES,
    SYSTEM_NAMES,
    TUNED_STOCK,
    open_deployment,
)
from benchmarks.compare.picture import render_svg
from benchmarks.compare.scenarios import JOIN, POD_COUNT, SCENARIOS
from benchmarks.compare.table import Results
from benchmarks.lab.node import require_lab_node

PANEL_TITLES = {STOCK: "Stock HSDS", TUNED_STOCK: "Tuned stock HSDS", ROSTER: "With roster"}


def run_trial(context: str, trial: Record, scenario_names: Sequence[str], results_path: Path) -> bool:
    """Run the scenarios on one install. After an error, return False and leave out the remaining ones."""
    started_at = time.monotonic()

    def print_progress(text: str) -> None:
        elapsed = time.monotonic() - started_at
        click.echo(
            f"run {trial['run']}, {trial['system']} on {trial['storage']}, {elapsed:.0f} s: {text}", err=True
        )

    with open_deployment(context, trial["system"], trial["storage"]) as deployment:
        try:
            deployment.install(replicas := POD_COUNT - (JOIN in scenario_names))
            deployment.check_readiness_period()
            deployment.wait_for_convergence(replicas)
            print_progress("installed")
            for name in scenario_names:
                measurements = SCENARIOS[name].run(deployment)
                append_record(results_path, trial | {"scenario": name, "measurements": measurements})
                summary = {
                    key: round(value, 3) if isinstance(value, float) else value
                    for key, value in measurements.items()
                    if key != "timeline"
                }
                print_progress(f"{name} {json.dumps(summary)}")
        except Exception:
            print_progress(f"failed\n{deployment.namespace.collect_diagnostics()}\n{traceback.format_exc()}")
            return False
    return True


def draw_rollouts(records: Sequence[Record], path: Path) -> None:
    """Draw each system's rolling restart on POSIX storage that has the median gap."""
    rollouts = {}
    for system, title in PANEL_TITLES.items():
        key = (system, "posix", "restart")
        runs = [
            item["measurements"]
            for item in records
            if itemgetter("system", "storage", "scenario")(item) == key
        ]
        if runs:
            rollouts[title] = sorted(runs, key=itemgetter("gap"))[len(runs) // 2]
    if not rollouts:
        raise click.ClickException("--picture needs a result of the scenario restart on posix")
    path.write_text(render_svg(rollouts))


@click.command(help=__doc__, context_settings={"show_default": True})
@context_option
@results_option
@click.option(
    "--scenario", "scenario_names", type=click.Choice(list(SCENARIOS)), multiple=True, default=list(SCENARIOS)
)
@click.option(
    "--system",
    "system_names",
    type=click.Choice(SYSTEM_NAMES),
    multiple=True,
    default=[ROSTER, TUNED_STOCK, STOCK],
)
@click.option(
    "--storage", "storage_names", type=click.Choice(STORAGE_NAMES), multiple=True, default=STORAGE_NAMES
)
@click.option(
    "--runs", "run_count", type=click.IntRange(0), default=1, help="With 0, only print the results."
)
@click.option(
    "--picture", "picture_path", type=click.Path(dir_okay=False, path_type=Path), help="An SVG file to draw."
)
def main(
    context: str,
    results_path: Path,
    scenario_names: Sequence[str],
    system_names: Sequence[str],
    storage_names: Sequence[str],
    run_count: int,
    picture_path: Path | None,
) -> None:
    if run_count:
        require_lab_node()
    completed = set(map(itemgetter("run", "storage", "system", "scenario"), read_records(results_path)))
    is_complete = True
    # The systems alternate, so that background load affects all of them equally.
    for run, storage, system in product(range(1, run_count + 1), storage_names, system_names):
        pending_names = [
            name
            for name, scenario in SCENARIOS.items()
            if name in scenario_names
            and system in scenario.system_names
            and (run, storage, system, name) not in completed
        ]
        if pending_names:
            trial = {"run": run, "storage": storage, "system": system}
            is_complete &= run_trial(context, trial, pending_names, results_path)

    records = read_records(results_path)
    for storage in STORAGE_NAMES:
        if selected := [record for record in records if record["storage"] == storage]:
            results = Results(storage, selected)
            click.echo(
                f"{results.format_runs()}\n\n{results.format_targets()}\n\n{format_load_average(selected)}\n"
            )
    if picture_path:
        draw_rollouts(records, picture_path)
    raise SystemExit(0 if is_complete else 1)


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.compare")
