from collections import Counter
from itertools import combinations

import pytest

from tests.sim.faults import FAULT_KINDS
from tests.sim.schedule import CYCLE_LENGTH, FAULT_PAIRS, Schedule
from tests.sim.storage import Fencing


def test_every_pair_of_fault_kinds_overlaps_in_a_schedule_that_passes():
    counts, overlapping_pairs = Counter(), set()
    for seed in range(CYCLE_LENGTH):
        schedule = Schedule(seed).run()
        counts.update(schedule.simulation.counts)
        overlapping_pairs.update(
            frozenset((first.kind, second.kind))
            for first, second in combinations(schedule.injected_faults, 2)
            if second.started_at < first.ended_at
        )
    assert overlapping_pairs == {
        frozenset((first, second)) for first in FAULT_KINDS for second in FAULT_KINDS
    }
    assert counts["requests: ok"] > 30 * CYCLE_LENGTH
    for name in (
        "retries",
        "requests: client_timeout",
        "requests: storage",
        "writes refused by fencing",
        "write-back values forfeited",
    ):
        assert counts[name] > 0, f"no schedule has {name}"
    assert sum(count for name, count in counts.items() if name.startswith("limit")) < CYCLE_LENGTH / 50


@pytest.mark.parametrize("index", [0, len(FAULT_PAIRS) - 1, CYCLE_LENGTH - 1])
def test_four_cycles_combine_both_write_modes_with_both_kinds_of_fencing(index):
    simulations = [Schedule(cycle * CYCLE_LENGTH + index).simulation for cycle in range(4)]
    assert {(simulation.is_write_back, simulation.storage.fencing) for simulation in simulations} == {
        (is_write_back, fencing) for is_write_back in (False, True) for fencing in Fencing
    }


def test_seed_replays_exactly():
    first, second = (Schedule(255).run().simulation for _ in range(2))
    assert (first.format_trace(), first.counts) == (second.format_trace(), second.counts)
