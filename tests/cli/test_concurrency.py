"""How many pods a command polls at once."""

import pytest
import trio

from roster.synchronization import map_adaptively


@pytest.mark.parametrize(("duration", "expected_peak"), [(0.5, 1), (1000, 8)])
async def test_concurrency_grows_only_while_calls_are_slow(autojump_clock, duration, expected_peak):
    async def negate(number):
        running.add(number)
        counts.append(len(running))
        await trio.sleep(duration)
        running.remove(number)
        return -number

    running, counts = set(), []
    results = await map_adaptively(negate, range(20), max_concurrency=8, stall_timeout=1)
    assert (results, max(counts)) == ({number: -number for number in range(20)}, expected_peak)
