"""What a daemon publishes: a report for its peers, and a status for people."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from attrs import define, field, frozen

from roster.core.adapter import ServiceAdapter
from roster.core.fields import IS_INLINE, IS_OPTIONAL, SERIALIZED_NAME
from roster.core.pods import Pod, Slot
from roster.core.probes import MAX_DETAIL_LENGTH, Member, ProbeError, ProbeResult, ProbeResults
from roster.core.verdict import ClusterState, Reason, ReasonKind
from roster.daemon.settings import Mode
from roster.serialization import DecodeError, load_json, structure
from roster.sharding.handoff import MAX_RELAYED_POD_COUNT, PodReason
from roster.sharding.table import INITIAL_VERSION, MemberStatus, Phase, Table
from roster.synchronization import Condition

LONG_POLL_TIMEOUT = 2.0
"""A request for the next report is answered after this long even if nothing has changed."""
MAX_COUNTER = 2**48
IS_CORDONED = "is cordoned"


@frozen
class Report:
    uid: str
    mode: Mode
    components: ProbeResults = field(metadata={IS_INLINE: True})
    state: ClusterState
    state_change_count: int = field(metadata={SERIALIZED_NAME: "alarm"})
    member_status: MemberStatus | None = field(default=None, metadata={SERIALIZED_NAME: "standing"})
    version: str = field(default="", eq=False)
    waiting_for: tuple[PodReason, ...] = field(default=(), metadata={IS_OPTIONAL: True})
    collector_uid: str | None = field(
        default=None, metadata={SERIALIZED_NAME: "collector", IS_OPTIONAL: True}
    )
    is_poll_requested: bool | None = field(
        default=None, metadata={SERIALIZED_NAME: "poll_requested", IS_OPTIONAL: True}
    )


@frozen
class Candidate:
    pod: str
    detail: str


@frozen
class Status:
    cluster_state: ClusterState
    reasons: tuple[Reason, ...]
    members: tuple[Member, ...]
    mode: Mode
    candidates: tuple[Candidate, ...] = ()
    table: Table | None = None
    waiting_for: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    service: str = field(default="", metadata={IS_OPTIONAL: True})
    pause_note: str = field(default="", metadata={SERIALIZED_NAME: "paused", IS_OPTIONAL: True})


@define
class StatusSnapshot:
    """The results of the last reconciliation, which the endpoints serve."""

    updated: Condition = field(factory=Condition)
    report_changed: Condition = field(factory=Condition)
    status: Status | None = None
    report: Report | None = None
    readiness_failures: tuple[Reason, ...] = (Reason(ReasonKind.DISCOVERY, "the daemon is starting"),)
    is_joining: bool = False
    """A handoff that may admit this pod is in progress."""
    liveness_failures: dict[str, Reason] = field(factory=dict)


def parse_report(body: bytes, adapter: ServiceAdapter) -> Report:
    """Decode a peer's report, or raise DecodeError. Fields are bounded, because they are republished."""
    report = structure(_nest_components(load_json(body), adapter), Report)
    epoch, phase_index = report.member_status.version if report.member_status else INITIAL_VERSION
    check_version(report.version)
    if not 0 <= report.state_change_count <= MAX_COUNTER:
        raise DecodeError(f"alarm {report.state_change_count} is out of range")
    if not (0 <= epoch <= MAX_COUNTER and 0 <= phase_index < len(Phase)):
        raise DecodeError(f"stamp [{epoch}, {phase_index}] is out of range")
    if len(report.waiting_for) > MAX_RELAYED_POD_COUNT:
        raise DecodeError(f"waiting_for has more than {MAX_RELAYED_POD_COUNT} pods")
    check_probe_errors(report.components)
    _check_lengths("detail", map("".join, report.waiting_for))
    _check_lengths("collector", [report.collector_uid or ""])
    return report


def parse_status(body: bytes | str, adapter: ServiceAdapter) -> Status:
    return structure(load_document_with_members(body, adapter), Status)


def load_document_with_members(body: bytes | str, adapter: ServiceAdapter) -> Any:
    document = load_json(body)
    if isinstance(document, dict) and isinstance(members := document.get("members"), list):
        document["members"] = [_nest_components(member, adapter) for member in members]
    return document


def check_version(version: str) -> None:
    if not re.fullmatch(r"[\w.-]{1,64}", version, re.ASCII):
        raise DecodeError("version is not 1 to 64 URL-safe characters")


def check_probe_errors(components: ProbeResults) -> None:
    _check_lengths("detail", (r.detail for r in components.values() if isinstance(r, ProbeError)))


def find_candidates(pods: Collection[Pod], slots: Iterable[Slot]) -> tuple[Candidate, ...]:
    """Return the selected pods that wait for a slot."""
    member_uids = {slot.uid for slot in slots}

    def describe_candidate(pod: Pod) -> str:
        if pod.is_cordoned:
            return IS_CORDONED
        return pod.waiting_reason or ("waits for a slot" if pod.address else "has no address yet")

    return tuple(
        Candidate(pod.name, describe_candidate(pod))
        for pod in sorted(pods, key=lambda pod: pod.name)
        if pod.uid not in member_uids and not (pod.is_terminating or pod.is_finished)
    )


def _check_lengths(field_name: str, texts: Iterable[str]) -> None:
    if any(len(text) > MAX_DETAIL_LENGTH for text in texts):
        raise DecodeError(f"{field_name} exceeds {MAX_DETAIL_LENGTH} characters")


def _nest_components(document: Any, adapter: ServiceAdapter) -> Any:
    """In JSON each component is a field of its pod. Decode them into the one field `components`."""

    def decode_component(name: str) -> ProbeResult:
        value = document.get(name)
        try:
            if isinstance(value, dict) and "kind" in value:
                return structure(value, ProbeError)
            return structure(value, adapter.state_type)
        except DecodeError as error:
            raise DecodeError(str(error).replace("@ $", f"@ $.{name}")) from None

    if not isinstance(document, dict):
        raise DecodeError("expected an object")
    return document | {"components": {name: decode_component(name) for name in adapter.components}}
