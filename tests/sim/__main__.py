import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from itertools import batched

import click

from tests.sim.batch import run_batch


@click.command()
@click.option("--first", default=0, help="The first seed.")
@click.option("--count", default=1, help="The number of schedules. For one, the trace is printed.")
@click.option("--jobs", default=1, help="The number of worker processes.")
def main(first, count, jobs):
    """Run seeded schedules of faults against the state machine."""
    totals = Counter()
    run = partial(run_batch, should_trace=count == 1)
    with ProcessPoolExecutor(jobs) if jobs > 1 else nullcontext() as pool:
        for counts, lines in (pool.map if pool else map)(
            run, batched(range(first, first + count), 100, strict=False)
        ):
            totals.update(counts)
            for line in lines:
                click.echo(line)
    failure_count, cpu_seconds = totals.pop("failures", 0), totals.pop("CPU seconds")
    for name, total in sorted(totals.items()):
        click.echo(f"{total:>14,.0f}  {name}")
    click.echo(f"{count} schedules, {failure_count} failed, {1000 * cpu_seconds / count:.1f} ms of CPU each")
    sys.exit(bool(failure_count))


if __name__ == "__main__":
    main()
