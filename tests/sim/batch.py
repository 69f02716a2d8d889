"""Runs a batch of schedules, in a worker process or in the caller's."""

import gc
import time
from collections import Counter

from tests.sim.invariants import InvariantViolation
from tests.sim.schedule import Schedule


def run_batch(seeds, *, should_trace):
    """Return the summed counts, and the lines to print."""
    gc.disable()  # a simulation's objects live until it ends, so one collection for the batch suffices
    totals, lines, started_at = Counter(), [], time.process_time()
    for seed in seeds:
        schedule = Schedule(seed)
        simulation = schedule.simulation
        try:
            schedule.run()
        except InvariantViolation as violation:
            totals["failures"] += 1
            lines.append(f"seed {seed}: {violation.invariant}: {violation.detail}")
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        if should_trace:
            lines = simulation.format_trace()
        totals.update(simulation.counts)
        totals["simulated seconds"] += simulation.now
    gc.collect()
    gc.enable()
    totals["CPU seconds"] = time.process_time() - started_at
    return totals, lines
