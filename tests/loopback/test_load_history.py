import pytest
from hypothesis import given
from hypothesis import strategies as st

from roster.loopback.load_history import KeyHistory, LossCause, LostWrite


def replay_events(events):
    """`w1` is an acknowledged write of 1, `f1` a failed one, `r1` a read of 1, and `u` a failed audit."""
    history, stale_values = KeyHistory("g-1", "key"), []
    for event in events.split():
        match event[0], int(event[1:] or 0):
            case "w", value:
                history.record_acknowledged_write(value, acknowledged_at=value * 10)
            case "f", value:
                history.record_failed_write(value)
            case "r", value if not history.check_read(value):
                stale_values.append(value)
            case "u", _:
                history.record_unreadable()
    return history, stale_values


@pytest.mark.parametrize(
    ("events", "expected_stale_values", "expected_losses"),
    [
        pytest.param("r0 w1 r1 w2 r2", [], {}, id="no fault"),
        pytest.param("w1 r0", [0], {1: "missing"}, id="missing"),
        pytest.param("w1 w2 r2 r1 r1", [1, 1], {2: "reverted"}, id="reverted"),
        pytest.param("w1 w2 r1 r2", [1], {}, id="stale read of a stored write"),
        pytest.param("w1 r0 w2 r2", [0], {1: "missing"}, id="overwrite does not hide a loss"),
        pytest.param("w1 r0 f2 r2", [0], {1: "missing"}, id="failed write does not hide a loss"),
        pytest.param("w1 f2 r1 r1", [], {}, id="failed write has no effect"),
        pytest.param("w1 f2 r1 r2 r2", [], {}, id="failed write takes effect"),
        pytest.param("w1 f2 f3 r3 r2", [], {}, id="failed writes take effect in any order"),
        pytest.param("w1 f2 f3 r3 r2 r3", [3], {}, id="failed write takes effect twice"),
        pytest.param("w1 f2 r2 r1", [1], {}, id="observed failed write is undone"),
        pytest.param("f1 w2 r2 r1", [1], {2: "overwritten-by-failed-write"}, id="late failed write"),
        pytest.param("w1 r9", [9], {1: "corrupt"}, id="value never written"),
        pytest.param("r9", [9], {}, id="value in a key never written"),
        pytest.param("w1 w2 u", [], {2: "unreadable"}, id="failed audit"),
        pytest.param("w1 r0 u", [0], {1: "missing"}, id="failed audit keeps a known cause"),
        pytest.param("f1 u", [], {}, id="failed audit with no acknowledged write"),
    ],
)
def test_history_is_classified(events, expected_stale_values, expected_losses):
    history, stale_values = replay_events(events)
    assert stale_values == expected_stale_values
    assert {write.value: write.cause for write in history.lost_writes} == expected_losses


def test_lost_write_has_object_time_and_observed_value():
    history, _ = replay_events("w1 w2 r1")
    assert history.lost_writes == [LostWrite("g-1", "key", 2, 20, LossCause.REVERTED, 1)]


@pytest.mark.parametrize("events", ["w0", "w1 w1", "f2 w1", "f2 r2 f2"])
def test_values_must_increase(events):
    with pytest.raises(ValueError, match="must exceed the previous value"):
        replay_events(events)


@given(st.lists(st.sampled_from(["acknowledge", "fail", "apply_oldest", "apply_newest", "read"])))
def test_correct_register_has_no_violation_until_it_is_reverted(actions):
    history, stored_value, in_flight_values = KeyHistory("g-1", "key"), 0, []
    for value, action in enumerate(actions, start=1):
        if action == "acknowledge":
            history.record_acknowledged_write(value, 0)
            stored_value, in_flight_values = value, []
        elif action == "fail":
            history.record_failed_write(value)
            in_flight_values.append(value)
        elif action == "read":
            assert history.check_read(stored_value)
        elif in_flight_values:
            stored_value = in_flight_values.pop(0 if action == "apply_oldest" else -1)
    assert history.lost_writes == []

    final_value = len(actions) + 1
    history.record_acknowledged_write(final_value, 0)
    assert not history.check_read(stored_value)
    assert [write.value for write in history.lost_writes] == [final_value]
