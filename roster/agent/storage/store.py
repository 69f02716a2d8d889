"""The interface that POSIX, S3 and Azure storage have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection

ANY_VERSION = "*"
"""As an expected version: the operation is not fenced."""
RESERVED_PREFIX = "db/.roster"
"""HSDS lists only the directories of domains under `db/`, so clients never see what is kept here."""
MAX_LISTED_NAMES = 100


class StorageError(Exception):
    """Storage failed or refused an operation. The message has the store's own error."""

    def __init__(self, message: str, status: int = 500) -> None:
        super().__init__(message)
        self.status = status
        """As in HTTP: 403 for missing rights, 404 for a missing bucket, 504 for a timeout."""


class ConflictError(Exception):
    """The object does not have the expected version. Nothing has been changed."""


class Store(ABC):
    """A version is an opaque string, and None stands for an object that does not exist.

    Failures raise StorageError. After one, or after cancellation, a change may still reach storage, but
    never on top of a later one, unless its expected version was ANY_VERSION.
    """

    statistics_name: str
    """As in the name of the stock client's method `_NAME_stats_increment`."""
    uses_conditions = True
    """Fencing rests on the store's support for conditional requests."""

    @abstractmethod
    async def read(self, bucket: str, key: str) -> tuple[bytes, str] | None:
        """Return the object's data and version."""

    @abstractmethod
    async def get_version(self, bucket: str, key: str) -> str | None: ...

    @abstractmethod
    async def write(self, bucket: str, key: str, data: bytes, expected_version: str | None) -> str:
        """Replace the object atomically and durably, and return its new version."""

    async def write_new_version(
        self,
        bucket: str,
        key: str,
        data: bytes,
        expected_version: str | None,
        excluded: Collection[str | None],
    ) -> str:
        """Like `write`, but the new version is not in `excluded`, even if `data` was stored before."""
        return await self.write(bucket, key, data, expected_version)

    @abstractmethod
    async def delete(self, bucket: str, key: str, expected_version: str) -> None:
        """Delete the object. It is no error if it does not exist."""

    @abstractmethod
    async def list_top_level(self, bucket: str) -> list[str]:
        """Return the first MAX_LISTED_NAMES names in the bucket."""

    def reset_fencing(self) -> None:
        """Called when the dn's keys change."""
        return
