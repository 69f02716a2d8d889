"""The state of an HSDS node, and its source in observe mode: `/info` and `/about`."""

from enum import StrEnum

from attrs import field, frozen, validators

from roster.core.fields import IS_OPTIONAL, SERIALIZED_NAME
from roster.core.probes import MAX_DETAIL_LENGTH
from roster.serialization import DecodeError, decode

_IS_IDENTIFIER = validators.matches_re(r"[\w.:-]{1,100}")

_KNOWN_DEFECTS = {
    "1.0.0": "HSDS 1.0.0 never leaves WAITING without a head: use 1.0.1 or later, or lead mode",
    "0.9.4": "HSDS 0.9.4 only polls again when a pod's address changes",
}


class Role(StrEnum):
    SN = "sn"
    DN = "dn"


@frozen
class NodeState:
    id: str = field(validator=_IS_IDENTIFIER)
    state: str = field(validator=_IS_IDENTIFIER)
    dn_count: int = field(metadata={SERIALIZED_NAME: "count"})
    number: int | None = None
    """A dn's index among the dns, or -1 until it has one. None for an sn."""
    is_dirty: bool = field(default=False, eq=False, metadata={SERIALIZED_NAME: "dirty"})
    """A dn has writes that are not yet in storage. It changes too often to trigger a poll."""
    note: str = field(default="", validator=validators.max_len(MAX_DETAIL_LENGTH))
    """A known cause of its state."""
    storage_error: str = field(
        default="", validator=validators.max_len(MAX_DETAIL_LENGTH), metadata={IS_OPTIONAL: True}
    )

    @property
    def is_ready(self) -> bool:
        return self.state == "READY"


@frozen
class _InfoNode:
    id: str = field(validator=_IS_IDENTIFIER)
    type: str = field(validator=_IS_IDENTIFIER)
    state: str = field(validator=_IS_IDENTIFIER)
    node_count: int
    node_number: int | None = None


@frozen
class _CacheStatistics:
    dirty_count: int = 0


@frozen
class _Info:
    node: _InfoNode
    meta_cache_stats: _CacheStatistics = field(factory=_CacheStatistics)
    chunk_cache_stats: _CacheStatistics = field(factory=_CacheStatistics)


@frozen
class _About:
    hsds_version: str


def parse_info(body: bytes, role: Role) -> NodeState:
    info = decode(body, _Info)
    node = info.node
    if node.type != role:
        raise DecodeError(f"its type is {node.type}, not {role}")
    if role is Role.DN and node.node_number is None:
        raise DecodeError("no node_number")
    is_dirty = info.meta_cache_stats.dirty_count > 0 or info.chunk_cache_stats.dirty_count > 0
    return NodeState(
        node.id, node.state, node.node_count, node.node_number if role is Role.DN else None, is_dirty
    )


def find_known_defect(about_body: bytes) -> str:
    """Return why a headless node of this version may stay WAITING, or "" if no reason is known."""
    return _KNOWN_DEFECTS.get(decode(about_body, _About).hsds_version, "")
