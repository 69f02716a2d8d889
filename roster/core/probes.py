"""The results of probing the components of a pod. A component is one process of the service."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Protocol

from attrs import evolve, field, frozen

from roster.core.fields import IS_INLINE, SERIALIZED_NAME
from roster.core.pods import Pod, Slot

MAX_DETAIL_LENGTH = 1000


class ProbeErrorKind(StrEnum):
    REFUSED = "refused"
    NO_RESPONSE = "silent"
    INVALID_RESPONSE = "nonsense"
    WRONG_POD = "foreign"


@frozen
class ProbeError:
    """A probe got no usable response. It is a value for the verdict, not an exception."""

    kind: ProbeErrorKind
    detail: str


class ComponentState(Protocol):
    """What a component reports about itself. Each adapter defines it as an attrs class with no `kind`."""

    @property
    def id(self) -> str:
        """Changes when the component restarts."""


type ProbeResult = ComponentState | ProbeError
type ProbeResults = Mapping[str, ProbeResult]
"""By component name."""

NOT_PROBED = ProbeError(ProbeErrorKind.NO_RESPONSE, "has not been probed yet")


@frozen
class Member:
    pod: str
    uid: str
    host: str
    components: ProbeResults = field(metadata={IS_INLINE: True})
    waiting_reason: str = field(default="", metadata={SERIALIZED_NAME: "trouble"})

    @property
    def has_probe_error(self) -> bool:
        return any(isinstance(result, ProbeError) for result in self.components.values())


def build_member(slot: Slot, components: ProbeResults) -> Member:
    return Member(slot.pod, slot.uid, slot.address.host, components)


def add_waiting_reasons(members: Iterable[Member], pods: Mapping[str, Pod]) -> tuple[Member, ...]:
    return tuple(
        evolve(member, waiting_reason=pod.waiting_reason)
        if (pod := pods.get(member.uid)) and pod.waiting_reason
        else member
        for member in members
    )
