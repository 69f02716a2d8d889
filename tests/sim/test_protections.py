"""Without each protection, the simulator finds a violation."""

import pytest

from tests.sim import protections
from tests.sim.frontend import Outcome
from tests.sim.invariants import Invariant, InvariantViolation
from tests.sim.scenario import complete_request, get_member_uids, get_owned_key, isolate_pod, start_cluster
from tests.sim.schedule import CYCLE_LENGTH, Schedule
from tests.sim.storage import StorageFault

MAX_CYCLE_COUNT = 500
KNOWN_FAILURES = [
    (protections.remove_fence, Invariant.ONE_OWNER, 0),
    (protections.remove_compare_and_swap, Invariant.ONE_OWNER, 118681),
    (protections.remove_lease_expiry, Invariant.ONE_OWNER, 15463),
    (protections.remove_bound_on_confirming_versions, Invariant.ONE_OWNER, 295),
    (protections.remove_wait_for_lease, Invariant.ONE_OWNER, 1144),
    (protections.remove_conditional_writes, Invariant.NO_LOST_WRITE, 10689),
    (protections.remove_staging_directories, Invariant.NO_LOST_WRITE, 2894),
    (protections.remove_write_through, Invariant.NO_LOST_WRITE, 0),
    (protections.remove_overwriting_of_late_writes, Invariant.NO_LOST_WRITE, 197777),
    (protections.remove_dropping_of_abandoned_calls, Invariant.NO_LATER_EFFECT, 44),
    (protections.remove_per_peer_timing, Invariant.NO_EARLY_EVICTION, 13331),
    (protections.remove_storage_comparison, Invariant.SAME_STORAGE, 3),
    (protections.remove_pause, Invariant.PAUSE, 6),
]


def find_failing_seed(invariant, known_seed):
    """A change in timing can make `known_seed` pass. The same faults then fail in a later cycle."""
    for seed in range(known_seed, known_seed + MAX_CYCLE_COUNT * CYCLE_LENGTH, CYCLE_LENGTH):
        try:
            Schedule(seed).run()
        except InvariantViolation as violation:
            if violation.invariant is invariant:
                return seed
    return None


@pytest.mark.parametrize(
    ("remove_protection", "invariant", "known_seed"),
    KNOWN_FAILURES,
    ids=[remove_protection.__name__ for remove_protection, *_ in KNOWN_FAILURES],
)
def test_schedule_fails_only_without_the_protection(remove_protection, invariant, known_seed):
    with remove_protection():
        seed = find_failing_seed(invariant, known_seed)
    assert seed is not None
    Schedule(seed).run()


def store_write_after_eviction():
    """Storage accepts the write because the successor has only read the key. Return the write's outcome."""
    simulation, (old_owner, successor, leaving_pod) = start_cluster(3, has_load=False)
    key = get_owned_key(old_owner)
    isolate_pod(simulation, old_owner, from_api=True, from_peers=True)
    leaving_pod.delete()
    simulation.run_for(5)
    simulation.storage.add_fault(StorageFault(old_owner.uid, write_latency=13))
    write = simulation.clients.send_request(old_owner, key, is_write=True, is_repeatable=False)
    assert complete_request(simulation, successor, key, is_write=False).outcome is Outcome.OK
    assert (get_member_uids(simulation), write.outcome) == ({successor.uid}, None)
    simulation.run_for(15)
    assert simulation.storage.values[key] == write.value
    return write.outcome


def test_successor_is_stale_without_the_lease_check_before_acknowledging():
    assert store_write_after_eviction() is Outcome.CUT
    with protections.remove_lease_check_before_acknowledging(), pytest.raises(InvariantViolation) as raised:
        store_write_after_eviction()
    assert raised.value.invariant is Invariant.NO_STALE_READ
