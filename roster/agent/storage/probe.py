"""Finds out whether storage works, with which access, and whether it is the storage of the members."""

from __future__ import annotations

import asyncio
import hashlib
import math
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from aiohttp import web

from ..hooks import UnsupportedHsdsError
from ..log import log_event
from ..protocol import Assignment, StorageStatus
from ..router import Router, get_key_url
from .client import OPERATION_TIMEOUT, SHORT_OPERATION_TIMEOUT, FencedClient, Storage, run_with_timeout
from .store import ANY_VERSION, RESERVED_PREFIX, ConflictError, StorageError

T = TypeVar("T")

IDENTITY_KEY = f"{RESERVED_PREFIX}/identity"
READ_INTERVAL = 5.0
WRITE_INTERVAL = 30.0
SUSPECT_INTERVAL = 1.0
"""The interval of both probes while this node or a member has a storage error."""
OPERATION_ERROR_DURATION = 5.0
"""How long a client's failed operation is reported while probes succeed."""
VERIFICATION_TIMEOUT = 3.0
MAX_ERROR_LENGTH = 400
_WRONG_ETAG = '"00000000000000000000000000000000"'


class StorageProbe:
    def __init__(
        self, storage: Storage, bucket: str, router: Router, on_change: Callable[[], None], is_writer: bool
    ) -> None:
        """A dn writes to storage. An sn only lists and reads it."""
        self._storage, self._bucket, self._router = storage, bucket, router
        self._on_change, self._is_writer = on_change, is_writer
        self.status = StorageStatus()
        self._assignment = Assignment()
        self._wakeup = asyncio.Event()
        self._write_probed_at = -math.inf
        self._are_conditions_checked = False
        self._is_seen_by_member = False
        self._operation_error, self._operation_failed_at = "", -math.inf
        storage.on_error = self._record_operation_error

    def apply_assignment(self, assignment: Assignment) -> None:
        previous, self._assignment = self._assignment, assignment
        is_newly_suspect = assignment.is_storage_suspect and not previous.is_storage_suspect
        if is_newly_suspect or (self._needs_verification() and assignment.members != previous.members):
            self._wakeup.set()
        if self._needs_verification():
            self._update(is_verified=False)

    async def run(self) -> None:
        while True:
            started_at = time.monotonic()
            self._wakeup.clear()
            try:
                await self._probe()
                is_recent = time.monotonic() < self._operation_failed_at + OPERATION_ERROR_DURATION
                error = self._operation_error if is_recent else ""
                self._update(is_usable=True, is_verified=not self._needs_verification(), error=error)
            except StorageError as error:
                # A probe can time out behind this node's own load.
                if error.status != 504 or self._storage.succeeded_at < started_at:
                    self._update(is_usable=False, error=str(error))
            except UnsupportedHsdsError as error:
                self._update(is_usable=False, error=str(error))
            except Exception as error:  # HSDS raises whatever a missing setting happens to cause
                self._update(is_usable=False, error=f"HSDS's storage settings are not usable: {error!r}")
            self._storage.operation_timeout = (
                OPERATION_TIMEOUT if self.status.is_usable else SHORT_OPERATION_TIMEOUT
            )
            if self.status.is_usable and not self._is_writer:
                await asyncio.Event().wait()  # from here on, the dn reports for the pod
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(
                    self._wakeup.wait(), SUSPECT_INTERVAL if self._is_suspect else READ_INTERVAL
                )

    @property
    def _is_suspect(self) -> bool:
        return bool(self.status.error) or self._assignment.is_storage_suspect

    def _needs_verification(self) -> bool:
        assignment = self._assignment
        is_candidate = bool(assignment.members) and assignment.own_index is None
        return self._is_writer and is_candidate and not self._is_seen_by_member

    async def _probe(self) -> None:
        if not self._bucket:
            raise StorageError("HSDS's bucket_name is not set")
        client = self._storage.get_client(self._bucket)
        store, bucket = client.store, self._bucket
        stored_identity = await _run(lambda: store.read(bucket, IDENTITY_KEY))
        names = None if stored_identity else await _run(lambda: store.list_top_level(bucket))
        is_write_due = self._is_suspect or time.monotonic() > self._write_probed_at + WRITE_INTERVAL
        if self._is_writer and (is_write_due or self._needs_verification()):
            try:
                await self._probe_writes(client)
                if not stored_identity:
                    await self._create_identity(client)
                    stored_identity = await _run(lambda: store.read(bucket, IDENTITY_KEY))
            except StorageError as error:
                # A bucket that has data and never took a write from this node is read-only by design.
                if error.status != 403 or self.status.is_writable or not (stored_identity or names):
                    raise
                self._is_seen_by_member = True
                self._update(warning=f"storage is read-only, so writes fail: {error}")
            self._write_probed_at = time.monotonic()
        # A copy of the bucket has the same identity object, but not the same name.
        fingerprint = repr((bucket, stored_identity[0] if stored_identity else names))
        self._update(identity=hashlib.sha256(fingerprint.encode()).hexdigest()[:16])

    async def _probe_writes(self, client: FencedClient) -> None:
        """Write an object and delete it. It has the form of a domain, so that any dn can read it."""
        store, bucket = client.store, self._bucket
        path = f"{RESERVED_PREFIX}/probe-{uuid.uuid4().hex}"
        key = f"{path}/.domain.json"
        await _run(lambda: store.write(bucket, key, b'{"acls": {}}', ANY_VERSION))
        try:
            if not self.status.is_writable:
                self._update(is_writable=True, warning="")
            if self._needs_verification():
                await self._verify_with_member(f"{bucket}/{path}")
            if store.uses_conditions and not self._are_conditions_checked:
                await self._check_conditions(client, key)
        finally:
            await _run(lambda: store.delete(bucket, key, ANY_VERSION))

    async def _create_identity(self, client: FencedClient) -> None:
        is_conditional = client.store.uses_conditions and client.has_conditional_writes
        with suppress(ConflictError):
            data = uuid.uuid4().hex.encode()
            await _run(
                lambda: client.store.write(
                    self._bucket, IDENTITY_KEY, data, None if is_conditional else ANY_VERSION
                )
            )

    async def _verify_with_member(self, domain: str) -> None:
        """If no member can read storage, the daemon relies on the identity that the members last read."""
        with suppress(asyncio.TimeoutError, web.HTTPServiceUnavailable):
            call = self._router.send_call("GET", f"{get_key_url(domain)}/domains", params={"domain": domain})
            if (await asyncio.wait_for(call, VERIFICATION_TIMEOUT)).status == 404:
                raise StorageError(
                    "the members use other storage: they cannot see an object that this dn wrote"
                )
        self._is_seen_by_member = True

    async def _check_conditions(self, client: FencedClient, key: str) -> None:
        store, bucket = client.store, self._bucket
        results = [
            await _check_condition(lambda: store.write(bucket, key, b"{}", None)),
            await _check_condition(lambda: store.write(bucket, key, b"{}", _WRONG_ETAG)),
        ]
        delete_result = await _check_condition(lambda: store.delete(bucket, key, _WRONG_ETAG))
        client.has_conditional_writes, client.has_conditional_deletes = all(results), delete_result
        self._are_conditions_checked = True
        if not (all(results) and delete_result):
            operations = "deletes" if all(results) else "writes"
            self._update(
                warning=f"storage does not enforce conditional {operations}, so it cannot refuse "
                f"late {operations} of a dn that was frozen or cut off"
            )

    def _record_operation_error(self, bucket: str, error: StorageError) -> None:
        log_event("error", "storage operation failed", bucket=bucket, cause=str(error)[:MAX_ERROR_LENGTH])
        if bucket == self._bucket and (self.status.is_writable or error.status != 403):
            if not self.status.error:
                self._wakeup.set()
            self._operation_error, self._operation_failed_at = str(error), time.monotonic()
            self._update(error=self.status.error or str(error))

    def _update(self, **changes: Any) -> None:
        if "error" in changes:
            changes["error"] = changes["error"][:MAX_ERROR_LENGTH]
        status = replace(self.status, **changes)
        if status != self.status:
            self.status = status
            self._on_change()


async def _run(operation: Callable[[], Awaitable[T]]) -> T:
    return await run_with_timeout(operation, SHORT_OPERATION_TIMEOUT)


async def _check_condition(operation: Callable[[], Awaitable[object]]) -> bool:
    """Return True if storage refuses `operation`, whose condition is false, for that reason."""
    try:
        await _run(operation)
    except ConflictError:
        return True
    except StorageError as error:
        if error.status not in (400, 501):
            raise
    return False
