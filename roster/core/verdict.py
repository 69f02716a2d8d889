"""The verdict: whether the cluster serves, and if not, which pod prevents it and why."""

from collections.abc import Iterator, Sequence
from enum import StrEnum

from attrs import field, frozen

from roster.core.fields import SERIALIZED_NAME
from roster.core.probes import Member, ProbeError, ProbeErrorKind


class ClusterState(StrEnum):
    READY = "READY"
    WAITING = "WAITING"


class ReasonKind(StrEnum):
    """The kinds that any service can have, causes before symptoms. An adapter adds its own after them."""

    DISCOVERY = "discovery"
    TABLE = "table"
    UNMANAGED = "not-led"
    HANDOFF = "handoff"
    EMPTY = "empty"
    CANDIDATE = "candidate"
    NO_RESPONSE = "silent"
    INVALID_RESPONSE = "nonsense"
    WRONG_POD = "foreign"


PROBE_ERROR_KINDS = frozenset({ReasonKind.NO_RESPONSE, ReasonKind.INVALID_RESPONSE, ReasonKind.WRONG_POD})


@frozen
class Reason:
    kind: str
    detail: str
    pod: str | None = None
    component: str | None = field(default=None, metadata={SERIALIZED_NAME: "node"})

    def __str__(self) -> str:
        subject = " ".join(filter(None, (self.pod, self.component)))
        return f"{subject}: {self.detail}" if subject else self.detail


@frozen
class Verdict:
    reasons: tuple[Reason, ...]

    @property
    def state(self) -> ClusterState:
        return ClusterState.WAITING if self.reasons else ClusterState.READY


def find_probe_errors(members: Sequence[Member]) -> Iterator[Reason]:
    for member in members:
        for component, result in member.components.items():
            if isinstance(result, ProbeError):
                is_refused = result.kind is ProbeErrorKind.REFUSED
                kind = ReasonKind.NO_RESPONSE if is_refused else ReasonKind(result.kind.value)
                yield Reason(kind, append_note(result.detail, member.waiting_reason), member.pod, component)


def append_note(detail: str, note: str) -> str:
    return f"{detail} ({note})" if note else detail
