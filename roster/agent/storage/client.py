"""Replaces HSDS's storage clients, so that each change to an owned object is fenced."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from aiohttp import web

from ..hooks import Hsds, UnsupportedHsdsError, replace_hook
from ..ownership import NotOwnerError, Ownership
from .late_writes import LateWriteWindow
from .store import ANY_VERSION, ConflictError, StorageError, Store

T = TypeVar("T")

OPERATION_TIMEOUT = 20.0
"""Below HSDS's 30 s timeout of a call, so that the sn learns the cause."""
SHORT_OPERATION_TIMEOUT = 5.0
"""For probes, and for every operation while they fail."""
RETRY_DELAYS = (0.1, 0.4, 1.0)
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503)
_STOCK_METHODS = {
    "FileClient": ["_validateKey", "_validateBucket", "_getFilePath", "_file_stats_increment"],
    "S3Client": ["_renewToken", "_get_client_kwargs", "_s3_stats_increment"],
    "AzureBlobClient": ["_azure_stats_increment"],
}


@dataclass
class LockedObject:
    """The object whose lock the current task holds."""

    key: str
    get_storage_key: Callable[[str], str]
    versions: dict[str, str | None]
    check_permission: Callable[[], None]
    """Raises if no change may start."""


locked_object: ContextVar[LockedObject] = ContextVar("locked_object")


class Storage:
    """One client for each kind of storage that HSDS uses, and what their operations show of its health."""

    def __init__(self, hsds: Hsds, app: web.Application) -> None:
        self._hsds, self._app = hsds, app
        self._clients: dict[str, FencedClient] = {}
        self.ownership = Ownership()
        self.late_writes = LateWriteWindow()
        self.operation_timeout = OPERATION_TIMEOUT
        self.succeeded_at = 0.0
        self.on_error: Callable[[str, StorageError], None] = lambda bucket, error: None
        replace_hook(hsds._getStorageClient, lambda app, bucket=None: self.get_client(bucket))

    @property
    def expects_late_writes(self) -> bool:
        """POSIX fencing does not depend on versions."""
        return self.late_writes.is_open and any(
            client.store.uses_conditions for client in self._clients.values()
        )

    def get_client(self, bucket: str | None) -> FencedClient:
        stock_client = self._hsds._getStorageClient(self._app, bucket=bucket)
        name = type(stock_client).__name__
        if name not in self._clients:
            self._clients[name] = FencedClient(stock_client, self._create_store(name, stock_client), self)
        return self._clients[name]

    def reset_fencing(self) -> None:
        self.late_writes.record_ownership_change()
        for client in self._clients.values():
            client.store.reset_fencing()

    async def run_operation(self, bucket: str, operation: Callable[[], Awaitable[T]]) -> T:
        try:
            result = await run_with_timeout(operation, self.operation_timeout)
        except StorageError as error:
            self.on_error(bucket, error)
            raise
        self.succeeded_at = time.monotonic()
        return result

    def _create_store(self, name: str, stock_client: Any) -> Store:
        """Each store's module imports its own SDK, which an image need not have."""
        methods = _STOCK_METHODS.get(name, ["support in the agent"])
        if missing := [f"{name} has no {method}" for method in methods if not hasattr(stock_client, method)]:
            raise UnsupportedHsdsError(missing)
        config = self._hsds.config
        if name == "S3Client":
            from .s3 import S3Store

            return S3Store(stock_client, self._app)
        if name == "AzureBlobClient":
            from .azure import AzureStore

            return AzureStore(config.get("azure_connection_string"))
        from .posix import PosixStore

        return PosixStore(stock_client, self.ownership, float(config.get("posix_delay", default=0.0)))


class FencedClient:
    """Has the interface of HSDS's storage clients, and delegates to one unless the object is locked."""

    def __init__(self, stock_client: Any, store: Store, storage: Storage) -> None:
        self._stock_client, self.store, self._storage = stock_client, store, storage
        self._increment = getattr(stock_client, f"_{store.statistics_name}_stats_increment")
        self.has_conditional_writes = self.has_conditional_deletes = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stock_client, name)

    async def get_object(self, key: str, bucket: str, offset: int = 0, length: int = -1) -> Any:
        if (locked := _find_locked_object(key)) is None:
            return await self._stock_client.get_object(key, bucket=bucket, offset=offset, length=length)
        result = await self._read(bucket, lambda: self.store.read(bucket, key))
        locked.versions[locked.key] = result[1] if result else None
        if result is None:
            raise web.HTTPNotFound
        self._increment("bytes_in", inc=len(result[0]))
        return result[0]

    async def is_object(self, key: str, bucket: str) -> Any:
        if (locked := _find_locked_object(key)) is None:
            return await self._stock_client.is_object(key, bucket=bucket)
        version = await self._read(bucket, lambda: self.store.get_version(bucket, key))
        locked.versions[locked.key] = version
        return version is not None

    async def put_object(self, key: str, data: bytes, bucket: str) -> Any:
        if (locked := _find_locked_object(key)) is None:
            return await self._stock_client.put_object(key, data, bucket=bucket)
        store = self.store

        def write(expected_version: str | None) -> Awaitable[str]:
            excluded = (
                self._storage.late_writes.record_write(key, expected_version) if store.uses_conditions else ()
            )
            return store.write_new_version(bucket, key, data, expected_version, excluded)

        try:
            version = await self._change(locked, bucket, key, write, is_fenced=self.has_conditional_writes)
        except ConflictError:
            # The condition also fails on the retry of a write whose response was lost.
            stored = await self._storage.run_operation(bucket, lambda: store.read(bucket, key))
            if stored is None or stored[0] != data:
                raise
            version = stored[1]
        locked.versions[locked.key] = version
        self._increment("bytes_out", inc=len(data))
        return None

    async def delete_object(self, key: str, bucket: str) -> Any:
        if (locked := _find_locked_object(key)) is None:
            return await self._stock_client.delete_object(key, bucket=bucket)

        async def delete(expected_version: str | None) -> None:
            if expected_version is not None:
                await self.store.delete(bucket, key, expected_version)

        try:
            await self._change(locked, bucket, key, delete, is_fenced=self.has_conditional_deletes)
        except ConflictError:
            if await self.is_object(key, bucket):  # otherwise an earlier attempt has deleted it
                raise
        locked.versions[locked.key] = None
        return None

    async def _change(
        self,
        locked: LockedObject,
        bucket: str,
        key: str,
        change: Callable[[str | None], Awaitable[T]],
        *,
        is_fenced: bool,
    ) -> T:
        """Call `change` with the version to expect."""
        if locked.key not in locked.versions:
            await self.is_object(key, bucket)
        expected_version = locked.versions[locked.key] if is_fenced else ANY_VERSION
        attempt_count = 0

        async def attempt_change() -> T:
            nonlocal attempt_count
            try:
                locked.check_permission()  # the version is already known, so it predates any successor
            except NotOwnerError:
                if attempt_count:  # a rejection would claim that the call had no effect
                    raise StorageError("the write was abandoned after a failed attempt", 409) from None
                raise
            attempt_count += 1
            try:
                return await change(expected_version)
            except (StorageError, asyncio.CancelledError):
                if self.store.uses_conditions:
                    self._storage.late_writes.record_uncertain_write(key, expected_version)
                raise

        return await self._storage.run_operation(bucket, attempt_change)

    async def _read(self, bucket: str, operation: Callable[[], Awaitable[T | None]]) -> T | None:
        """A client may name a bucket that does not exist or that HSDS may not read."""
        try:
            return await self._storage.run_operation(bucket, operation)
        except StorageError as error:
            if error.status in (401, 403):
                raise web.HTTPForbidden from None
            if error.status == 404:
                return None
            raise


async def run_with_timeout(operation: Callable[[], Awaitable[T]], timeout: float) -> T:
    """Run `operation`, and repeat it after a transient error, within `timeout` seconds in all."""

    async def run_with_retries() -> T:
        for delay in RETRY_DELAYS:
            try:
                return await operation()
            except StorageError as error:
                if error.status not in _TRANSIENT_STATUSES:
                    raise
            await asyncio.sleep(delay * random.uniform(0.5, 1))
        return await operation()

    try:
        return await asyncio.wait_for(run_with_retries(), timeout)
    except asyncio.TimeoutError:
        raise StorageError(f"storage did not answer within {timeout:g} s", 504) from None


def _find_locked_object(storage_key: str) -> LockedObject | None:
    locked = locked_object.get(None)
    return locked if locked and locked.get_storage_key(locked.key).lstrip("/") == storage_key else None
