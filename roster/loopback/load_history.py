"""Check the history of one key. No I/O and no clock.

A key has one client, which sends one request at a time and never writes a value twice. The client therefore
knows which values a read may return.
"""

from enum import StrEnum

from attrs import frozen

INITIAL_VALUE = 0
"""The value of a key before its first write."""


class LossCause(StrEnum):
    MISSING = "missing"
    """The key has its initial value."""
    REVERTED = "reverted"
    """The key has the value of an earlier acknowledged write."""
    OVERWRITTEN_BY_FAILED_WRITE = "overwritten-by-failed-write"
    """The key has the value of an earlier write for which the client got an error."""
    CORRUPT = "corrupt"
    """The key has a value that was never written to it."""
    UNREADABLE = "unreadable"
    """The final audit could not read the key."""


@frozen
class LostWrite:
    object_id: str
    """The id of the group or chunk, which HSDS hashes to find the owner."""
    key: str
    value: int
    acknowledged_at: float
    cause: LossCause
    observed_value: int | None


class KeyHistory:
    """Classifies reads as current or stale, and acknowledged writes as stored or lost.

    A write is lost if a read returned an older value and no later read returned the write's own value. A
    later write to the key does not hide the loss. A failed write may take effect at most once, at any time
    before the next acknowledged write.
    """

    def __init__(self, object_id: str, key: str) -> None:
        self._object_id, self._key = object_id, key
        self._current_value = self._last_acknowledged_value = INITIAL_VALUE
        self._acknowledged_at: dict[int, float] = {}
        self._failed_values: set[int] = set()
        self._indeterminate_values: set[int] = set()
        """Failed writes since the last acknowledged one that no read has returned yet."""
        self._lost_by_value: dict[int, LostWrite] = {}

    @property
    def lost_writes(self) -> list[LostWrite]:
        return list(self._lost_by_value.values())

    def record_acknowledged_write(self, value: int, acknowledged_at: float) -> None:
        self._require_increasing(value)
        self._acknowledged_at[value] = acknowledged_at
        self._current_value = self._last_acknowledged_value = value
        self._indeterminate_values.clear()

    def record_failed_write(self, value: int) -> None:
        self._require_increasing(value)
        self._failed_values.add(value)
        self._indeterminate_values.add(value)

    def check_read(self, value: int) -> bool:
        """Record that a read returned `value`. Return False if that read is stale."""
        if value in self._indeterminate_values:
            self._indeterminate_values.remove(value)
            self._current_value = value
        if value == self._last_acknowledged_value:
            self._lost_by_value.pop(value, None)
        elif value < self._last_acknowledged_value or value not in self._failed_values:
            self._record_loss(self._classify_loss(value), value)
        return value == self._current_value

    def record_unreadable(self) -> None:
        """Record that the final audit failed, so that the last acknowledged write counts as lost."""
        if self._last_acknowledged_value not in self._lost_by_value:
            self._record_loss(LossCause.UNREADABLE, None)

    def _classify_loss(self, observed_value: int) -> LossCause:
        if observed_value == INITIAL_VALUE:
            return LossCause.MISSING
        if observed_value in self._failed_values:
            return LossCause.OVERWRITTEN_BY_FAILED_WRITE
        return LossCause.REVERTED if observed_value in self._acknowledged_at else LossCause.CORRUPT

    def _record_loss(self, cause: LossCause, observed_value: int | None) -> None:
        if (value := self._last_acknowledged_value) != INITIAL_VALUE:
            self._lost_by_value[value] = LostWrite(
                self._object_id, self._key, value, self._acknowledged_at[value], cause, observed_value
            )

    def _require_increasing(self, value: int) -> None:
        previous = max(self._current_value, self._last_acknowledged_value, *self._indeterminate_values)
        if value <= previous:
            raise ValueError(f"value {value} for key {self._key} must exceed the previous value {previous}")
