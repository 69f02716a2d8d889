"""Which keys this dn owns, and until when."""

from __future__ import annotations

import time
from dataclasses import dataclass

from .protocol import Member


class NotOwnerError(Exception):
    """The dn may not act on the key. Nothing has been changed."""


@dataclass
class Ownership:
    members: tuple[Member, ...] = ()
    """The table under which the caches were filled. Empty once they have been dropped."""
    own_index: int | None = None
    epoch: int = 0
    is_open: bool = False
    """New calls are accepted."""
    lease_deadline: float = 0.0
    """No other dn owns these keys before this time."""
    flush_deadline: float = 0.0
    """Until this time the table is known to be in the fence that this dn is flushing for."""

    @property
    def lease_remaining(self) -> float:
        return self.lease_deadline - time.monotonic()

    @property
    def has_lease(self) -> bool:
        return self.lease_remaining > 0

    @property
    def is_serving(self) -> bool:
        return self.is_open and self.has_lease

    @property
    def may_store(self) -> bool:
        return time.monotonic() < max(self.lease_deadline, self.flush_deadline)
