from hypothesis import given
from hypothesis import strategies as st

from roster.core.backoff import Backoff


@given(st.integers(0, 10**6), st.floats(0, 1))
def test_delay_grows_from_initial_delay_to_max_delay(failure_count, jitter):
    compute_delay = Backoff().compute_delay
    assert 0.075 <= round(compute_delay(failure_count, jitter), 9) <= compute_delay(failure_count + 1) <= 5
    assert (compute_delay(0), compute_delay(6)) == (0.1, 5)
