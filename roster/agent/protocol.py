"""Messages between an agent and the daemon of its pod: one JSON object a line, over loopback TCP."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from enum import Enum

BUSY_SIGNAL = b"\n"
"""Sent in place of a status while the event loop is blocked by computation."""
HEARTBEAT_INTERVAL = 1.0
HOLD_BUCKETS = (0.01, 0.03, 0.1, 0.3, 1, 1.5, 3, 10, 30)


class FailureCause(str, Enum):
    """Why the gate failed a client's request."""

    HEAD_TOO_LARGE = "head_too_large"
    STALLED = "stalled"
    TOO_MANY_CONNECTIONS = "too_many_connections"
    QUEUE_FULL = "queue_full"
    HOLD_EXPIRED = "hold_expired"
    NO_ANSWER = "no_answer"
    CUT = "cut"
    STORAGE = "storage"


@dataclass(frozen=True)
class Member:
    uid: str
    dn_url: str


@dataclass(frozen=True)
class Assignment:
    """From the daemon: the table, and the conditions under which the node acts on it."""

    pod_uid: str = ""
    sequence: int = 0
    """Changes with `epoch`, `phase` or `members`. The agent echoes it once it has applied them."""
    epoch: int = 0
    phase: str = "fence"
    members: tuple[Member, ...] = ()
    lease_deadline: float = 0.0
    """On `time.monotonic()`, which the containers of a pod share. A delayed message cannot extend it."""
    is_leaving: bool = False
    """The pod is terminating or cordoned."""
    is_released: bool = False
    """The dn of a stopping pod may exit."""
    is_storage_suspect: bool = False
    """Some member reports a storage error."""
    has_member_fault: bool = False
    """Some member's dn does not answer or reports a storage error, so it may have left a write in transit."""
    is_write_back: bool = False
    hold_timeout: float = 30.0
    """The default applies to requests that arrive before the first assignment."""
    linger: float = 0.0
    leave_timeout: float = 0.0

    @property
    def own_index(self) -> int | None:
        return next((index for index, member in enumerate(self.members) if member.uid == self.pod_uid), None)

    @classmethod
    def decode(cls, line: bytes) -> Assignment:
        fields = json.loads(line)
        return cls(**{**fields, "members": tuple(Member(**member) for member in fields["members"])})


@dataclass(frozen=True)
class StorageStatus:
    identity: str = ""
    """Equal for nodes that use the same bucket. Empty until a probe has read it."""
    is_writable: bool = False
    """A write has succeeded since the node started."""
    is_usable: bool = False
    """The last probe succeeded."""
    is_verified: bool = False
    """A member has read an object that this node wrote, or no member can."""
    error: str = ""
    warning: str = ""


@dataclass
class GateStatistics:
    request_count: int = 0
    connection_count: int = 0
    in_flight_count: int = 0
    held_count: int = 0
    queued_count: int = 0
    failure_counts: dict[str, int] = field(default_factory=dict)
    hold_bucket_counts: list[int] = field(default_factory=lambda: [0] * (len(HOLD_BUCKETS) + 1))
    hold_seconds: float = 0.0


@dataclass(frozen=True)
class AgentStatus:
    """From the agent: sent on each change, and every HEARTBEAT_INTERVAL."""

    role: str
    node_id: str
    port: int = 0
    error: str = ""
    """Why the agent cannot run in this version of HSDS."""
    applied_sequence: int = -1
    is_stopping: bool = False
    dirty_count: int = 0
    """Write-back objects that are acknowledged and not yet stored."""
    lost_count: int = 0
    """Write-back objects that this process has dropped without storing them."""
    storage: StorageStatus = StorageStatus()
    gate: GateStatistics | None = None


def encode_message(message: Assignment | AgentStatus) -> bytes:
    return json.dumps(message, default=vars, separators=(",", ":")).encode() + b"\n"
