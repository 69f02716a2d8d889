"""The table in a store of versioned text."""

from collections.abc import Callable
from typing import NoReturn, Protocol

from roster.core.revision import Revision
from roster.kubernetes.api import ApiError
from roster.serialization import DecodeError
from roster.sharding.formats import UnsupportedFormatError, deserialize_versioned, serialize_versioned
from roster.sharding.table import Table


class VersionedTextStore(Protocol):
    """One text with its revision. None stands for a missing text. Failures raise ApiError."""

    @property
    def name(self) -> str: ...

    async def watch(
        self, on_change: Callable[[str | None, Revision], None], on_error: Callable[[str], None]
    ) -> NoReturn:
        """Deliver the text and its revision, possibly late or twice. An error of "" means recovery."""

    async def read(self) -> tuple[str | None, Revision]:
        """Linearizable: the result was current at some time during the call."""

    async def write(self, text: str, history: str, expected_version: str) -> Revision | None:
        """Atomic compare-and-swap. Return the new revision, or None if the resource version differs."""


class TableStore:
    """Has the guarantees of VersionedTextStore. A malformed table counts as missing."""

    def __init__(self, store: VersionedTextStore) -> None:
        self._store = store
        self._cached_text: str | None = None
        self._cached_table: Table | None = None

    async def watch(
        self, on_change: Callable[[Table | None, Revision], None], on_error: Callable[[str], None]
    ) -> NoReturn:
        await self._store.watch(lambda text, revision: on_change(self._parse(text), revision), on_error)

    async def read(self) -> tuple[Table | None, Revision]:
        text, revision = await self._store.read()
        return self._parse(text), revision

    async def write(self, table: Table, history: str, expected_version: str) -> Revision | None:
        return await self._store.write(serialize_versioned(table), history, expected_version)

    def _parse(self, text: str | None) -> Table | None:
        if text != self._cached_text:
            try:
                self._cached_table = deserialize_versioned(text or "", Table)
            except DecodeError:
                self._cached_table = None
            except UnsupportedFormatError as error:
                raise ApiError(f"cannot read the table in {self._store.name}: {error}") from None
            self._cached_text = text
        return self._cached_table
