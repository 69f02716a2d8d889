"""The record of recent handoffs. The daemon that writes a step of one appends to it in the same write."""

from datetime import datetime

from attrs import evolve, frozen

from roster.serialization import DecodeError
from roster.sharding.formats import UnsupportedFormatError, deserialize_versioned, serialize_versioned
from roster.sharding.handoff import CoordinatorDecision, PodReason
from roster.sharding.table import Cause, Phase, Table
from roster.text import format_timestamp

MAX_HANDOFF_COUNT = 20
MAX_POD_REASON_COUNT = 3
"""Every daemon receives the history at each step, so its size must not grow with the cluster."""


@frozen
class PodDetail:
    pod: str
    detail: str


@frozen
class PhaseRecord:
    phase: Phase
    milliseconds: int
    waited_for: tuple[PodDetail, ...] = ()
    """The last pods that the phase waited for."""


@frozen
class HandoffRecord:
    epoch: int
    began_at: str
    cause: Cause
    pod: str
    reason: str
    phases: tuple[PhaseRecord, ...] = ()
    """Those that have ended."""
    evicted: tuple[PodDetail, ...] = ()
    abandoned: str = ""
    member_count: int | None = None
    """None until the handoff has ended."""


@frozen
class History:
    handoffs: tuple[HandoffRecord, ...] = ()
    """The oldest first."""


def parse_history(text: str) -> History:
    """Raise DecodeError or UnsupportedFormatError unless `text` is empty or a history."""
    return deserialize_versioned(text, History) if text else History()


def append_step(
    text: str,
    previous_table: Table | None,
    decision: CoordinatorDecision,
    *,
    phase_duration: float,
    waited_for: tuple[PodReason, ...],
    now: datetime,
) -> str:
    """Return the history `text` after `decision`, which ends the phase of `previous_table`."""
    try:
        handoffs = list(parse_history(text).handoffs)
    except DecodeError:
        handoffs = []
    except UnsupportedFormatError:
        return text
    table = decision.table
    assert table
    is_continued = previous_table is not None and previous_table.epoch == table.epoch
    if is_continued and handoffs and handoffs[-1].epoch == table.epoch:
        record = handoffs.pop()
    else:
        record = HandoffRecord(
            table.epoch, format_timestamp(now), table.cause, table.subject, decision.reason
        )
    if previous_table and is_continued:
        phase = PhaseRecord(previous_table.phase, round(1000 * phase_duration), _build_details(waited_for))
        record = evolve(
            record,
            phases=(*record.phases, phase),
            evicted=record.evicted + _build_details(decision.evictions),
            abandoned=table.abort_reason,
            member_count=len(table.slots) if table.phase is Phase.OPEN else None,
        )
    return serialize_versioned(History((*handoffs, record)[-MAX_HANDOFF_COUNT:]))


def _build_details(reasons: tuple[PodReason, ...]) -> tuple[PodDetail, ...]:
    return tuple(PodDetail(*reason) for reason in reasons[:MAX_POD_REASON_COUNT])
