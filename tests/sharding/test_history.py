from datetime import UTC, datetime

import pytest
from attrs import evolve

from roster.sharding.handoff import CoordinatorDecision, PodReason
from roster.sharding.history import MAX_HANDOFF_COUNT, append_step, parse_history
from roster.sharding.table import Phase
from tests.sharding.test_machine import TABLE

NOW = datetime(2027, 1, 2, 3, 4, 5, tzinfo=UTC)


def append_handoff(text, epoch, phases=tuple(Phase), waited_for=()):
    previous = (
        evolve(TABLE, epoch=epoch - 1)
        if phases[0] is Phase.HOLD
        else evolve(TABLE, epoch=epoch, phase=Phase.HOLD)
    )
    for phase in phases:
        table = evolve(TABLE, epoch=epoch, phase=phase, subject="hsds-1")
        decision = CoordinatorDecision(table, reason="why" if phase is Phase.HOLD else "")
        text = append_step(text, previous, decision, phase_duration=0.25, waited_for=waited_for, now=NOW)
        previous = table
    return text


def test_size_grows_with_neither_handoffs_nor_pods():
    text, waited_for = "", tuple(PodReason(f"hsds-{index}", "has not fenced") for index in range(1000))
    for epoch in range(2, 50):
        text = append_handoff(text, epoch, waited_for=waited_for)
    assert [handoff.epoch for handoff in parse_history(text).handoffs] == list(
        range(50 - MAX_HANDOFF_COUNT, 50)
    )
    assert len(text) < 20_000


def test_handoff_whose_beginning_was_not_recorded_has_its_later_phases():
    text = append_handoff(append_handoff("", 8), 9, (Phase.FENCE, Phase.COMMIT, Phase.OPEN))
    assert [(item.epoch, item.reason, len(item.phases)) for item in parse_history(text).handoffs] == [
        (8, "why", 3),
        (9, "", 3),
    ]


@pytest.mark.parametrize("text", ["{oops", "[]", '{"format": 1, "handoffs": [7]}'])
def test_malformed_history_is_replaced(text):
    assert append_handoff(text, 8) == append_handoff("", 8)


def test_history_of_a_later_format_is_unchanged():
    assert append_handoff('{"format": 2}', 8) == '{"format": 2}'
