"""The period after a fault in which an object store may still receive a write whose sender has given up.

Such a write is conditional on the version that the object had then. It is refused for as long as the object
has another version, so in this period every acknowledged write must leave it at another version.
"""

from __future__ import annotations

import math
import time

WINDOW_DURATION = 900.0
"""S3 and Azure refuse a request whose signature is older than 15 minutes."""


class LateWriteWindow:
    def __init__(self) -> None:
        self._ends_at = -math.inf
        self._versions: dict[str, set[str | None]] = {}
        """For each key that has been written in this window, the versions that a late write may expect."""
        self._recorded_keys: set[str] = set()

    @property
    def is_open(self) -> bool:
        return time.monotonic() < self._ends_at

    def open(self) -> None:
        """Call on each sign that a write, of this dn or of another, may have been left in transit."""
        self._drop_expired_versions()
        self._ends_at = time.monotonic() + WINDOW_DURATION

    def record_ownership_change(self) -> None:
        self._recorded_keys.clear()

    def record_uncertain_write(self, key: str, expected_version: str | None) -> None:
        self.open()
        self._versions.setdefault(key, set()).add(expected_version)

    def record_write(self, key: str, current_version: str | None) -> set[str | None]:
        """Return the versions that the write must not produce."""
        self._drop_expired_versions()
        if self.is_open and key not in self._recorded_keys:
            self._recorded_keys.add(key)
            self._versions.setdefault(key, set()).add(current_version)
        return self._versions.get(key, set())

    def _drop_expired_versions(self) -> None:
        if self._versions and not self.is_open:
            self._versions.clear()
            self._recorded_keys.clear()
