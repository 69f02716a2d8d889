"""The table that all daemons of an install share, and the status that each reports about its part in it."""

from collections import Counter
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from attrs import field, frozen, validators

from roster.core.fields import IS_OPTIONAL, SERIALIZED_NAME
from roster.core.pods import Slot

_SLOT_PORT_NAMES = frozenset({"http", "sn", "dn", "gate"})
"""Required by format 1."""


class Phase(StrEnum):
    """The steps of a handoff, in order. Between handoffs the table is OPEN."""

    HOLD = "hold"
    FENCE = "fence"
    COMMIT = "commit"
    OPEN = "open"


class Cause(StrEnum):
    JOIN = "join"
    LEAVE = "leave"
    EVICT = "evict"
    RECOVER = "recover"


class TableVersion(NamedTuple):
    """Identifies one state of the table. Every write increases it."""

    epoch: int
    phase_index: int


INITIAL_VERSION = TableVersion(0, 0)
_PHASE_INDEXES = {phase: index for index, phase in enumerate(Phase)}


@frozen
class Table:
    epoch: int = field(validator=validators.gt(0))
    phase: Phase
    slots: tuple[Slot, ...] = field()
    """The old members until the commit, the new ones from then on. A data node's number is its index."""
    driver: str
    """The UID of the last writer, which is the first to coordinate the next step."""
    cause: Cause
    subject: str = ""
    """The pod for which the handoff began."""
    abort_reason: str = field(default="", metadata={SERIALIZED_NAME: "abandoned"})
    """Why the handoff changed nothing, if it did not."""

    @slots.validator
    def _validate_slots(self, _: object, slots: tuple[Slot, ...]) -> None:
        if duplicate_uids := [uid for uid, count in Counter(slot.uid for slot in slots).items() if count > 1]:
            raise ValueError(f"slots contains duplicate pod UIDs: {duplicate_uids}")
        if not all(_SLOT_PORT_NAMES.issubset(slot.address.ports) for slot in slots):
            raise ValueError(f"each slot needs the ports {sorted(_SLOT_PORT_NAMES)}")

    @cached_property
    def version(self) -> TableVersion:
        return TableVersion(self.epoch, _PHASE_INDEXES[self.phase])

    @cached_property
    def index_by_uid(self) -> dict[str, int]:
        return {slot.uid: index for index, slot in enumerate(self.slots)}

    @cached_property
    def takeover_order(self) -> tuple[str, ...]:
        """The UIDs of the driver and the members, in the order in which they may coordinate a handoff."""
        return self.driver, *(uid for uid in self.index_by_uid if uid != self.driver)

    @cached_property
    def takeover_index_by_uid(self) -> dict[str, int]:
        return {uid: index for index, uid in enumerate(self.takeover_order)}

    @cached_property
    def confirming_versions(self) -> tuple[TableVersion, TableVersion]:
        """The lowest and highest version at which a member confirms that these slots are still in force.

        They run from the fence that led to these slots to the last version before the next fence.
        """
        epoch = self.epoch - (self.phase is Phase.HOLD)
        return (
            TableVersion(epoch, _PHASE_INDEXES[Phase.FENCE]),
            TableVersion(epoch + 1, _PHASE_INDEXES[Phase.HOLD]),
        )

    @property
    def is_recovering(self) -> bool:
        """True while `slots` lists every pod, including those that never were members."""
        return self.cause is Cause.RECOVER and self.phase is Phase.FENCE

    def has_member(self, uid: str) -> bool:
        return uid in self.index_by_uid

    def format_summary(self) -> str:
        return (
            f"epoch {self.epoch}, phase {self.phase} ({' '.join(filter(None, (self.cause, self.subject)))})"
        )


@frozen
class StorageAccess:
    """The storage that a data node uses."""

    identity: str = field(validator=validators.max_len(64))
    """Equal for data nodes that use the same storage. Empty until it has been read."""
    is_writable: bool
    """A write has succeeded since the data node started."""
    is_usable: bool
    """The last probe succeeded."""

    def is_better_than(self, other: StorageAccess) -> bool:
        """Return True if this access works, and `other` does not or lacks write access that this one has."""
        return self.is_usable and (self.is_writable, self.is_usable) > (other.is_writable, other.is_usable)

    def find_mismatch(self, expected: StorageAccess) -> str:
        """Return why this access is no substitute for `expected`, or "" if it is."""
        if expected.identity and self.identity != expected.identity:
            return "sees other storage than"
        return "has no write access, unlike" if expected.is_writable and not self.is_writable else ""


@frozen
class MemberStatus:
    """What a daemon reports to its peers: phase acknowledgement, lease confirmation and heartbeat."""

    version: TableVersion = field(metadata={SERIALIZED_NAME: "stamp"})
    is_acknowledged: bool = field(metadata={SERIALIZED_NAME: "acknowledged"})
    """The pod has done what the phase at `version` requires."""
    is_diverged: bool = field(metadata={SERIALIZED_NAME: "lost"})
    """The daemon has found the stored table missing or rolled back."""
    has_lease: bool = field(metadata={SERIALIZED_NAME: "leased"})
    is_connected: bool = field(metadata={SERIALIZED_NAME: "connected"})
    """The daemon has recently read the table from the API."""
    is_flushing: bool = field(metadata={SERIALIZED_NAME: "flushing"})
    """The data node responds, and is still working on the fence."""
    is_leaving: bool = field(metadata={SERIALIZED_NAME: "leaving"})
    can_stay: bool
    can_join: bool
    storage: StorageAccess | None = field(default=None, metadata={IS_OPTIONAL: True})
