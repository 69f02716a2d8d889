"""POSIX storage. A write is staged in a directory that the next owner removes, so a late rename fails."""

from __future__ import annotations

import asyncio
import errno
import os
import shutil
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ..ownership import NotOwnerError, Ownership
from .store import ANY_VERSION, MAX_LISTED_NAMES, RESERVED_PREFIX, StorageError, Store

T = TypeVar("T")

THREAD_COUNT = 32
MAX_ATTEMPTS = 5
_STATUSES = {
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), 403),
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), 507),
    errno.ENOENT: 404,
}


class _StagingRemovedError(StorageError):
    def __init__(self) -> None:
        super().__init__("the staging directory was removed")


class PosixStore(Store):
    statistics_name = "file"
    uses_conditions = False

    def __init__(self, stock_client: Any, ownership: Ownership, delay: float) -> None:
        """`delay` is HSDS's `posix_delay`, which simulates the latency of a remote store."""
        self._stock_client, self._ownership, self._delay = stock_client, ownership, delay
        self._threads = ThreadPoolExecutor(THREAD_COUNT)
        self._staging_directories: dict[str, Path] = {}
        self._staging_lock = asyncio.Lock()

    def reset_fencing(self) -> None:
        self._staging_directories.clear()

    async def read(self, bucket: str, key: str) -> tuple[bytes, str] | None:
        result = await self._run(_read_file, self._get_path(bucket, key), -1)
        if result:
            await self._simulate_latency()
        return result

    async def get_version(self, bucket: str, key: str) -> str | None:
        # The version is final only once former owners are fenced. Read-only storage has no writer to fence.
        if self._ownership.has_lease:
            with suppress(StorageError):
                await self._get_staging_directory(bucket)
        result = await self._run(_read_file, self._get_path(bucket, key), 0)
        return result[1] if result else None

    async def write(self, bucket: str, key: str, data: bytes, expected_version: str | None) -> str:
        path = self._get_path(bucket, key)
        await self._simulate_latency()
        return await self._change(bucket, expected_version, lambda staging: _write_file(staging, path, data))

    async def delete(self, bucket: str, key: str, expected_version: str) -> None:
        path, bucket_path = self._get_path(bucket, key), self._get_bucket_path(bucket)
        await self._simulate_latency()
        await self._change(bucket, expected_version, lambda staging: _delete_file(staging, path, bucket_path))

    async def list_top_level(self, bucket: str) -> list[str]:
        return sorted(await self._run(os.listdir, self._get_bucket_path(bucket)))[:MAX_LISTED_NAMES]

    async def _change(self, bucket: str, expected_version: str | None, operation: Callable[[Path], T]) -> T:
        if expected_version == ANY_VERSION:
            bucket_path = self._get_bucket_path(bucket)
            return await self._run(lambda: operation(_create_reserved_directory(bucket_path)))
        for _ in range(MAX_ATTEMPTS):
            staging = await self._get_staging_directory(bucket)
            try:
                return await self._run(operation, staging)
            except _StagingRemovedError:
                self._forget(bucket, staging)
            except asyncio.CancelledError:
                # The thread goes on. Creating the next directory removes this one, which fences it.
                self._forget(bucket, staging)
                raise
        raise _StagingRemovedError

    async def _get_staging_directory(self, bucket: str) -> Path:
        ownership = self._ownership
        if bucket not in self._staging_directories:
            async with self._staging_lock:
                if bucket not in self._staging_directories:
                    if not ownership.has_lease or ownership.own_index is None:
                        raise NotOwnerError
                    pod_uid = ownership.members[ownership.own_index].uid
                    bucket_path = self._get_bucket_path(bucket)
                    staging = await self._run(
                        _create_staging_directory, bucket_path, ownership.epoch, pod_uid
                    )
                    # Only a directory that existed before the lease ended is certain to be removed.
                    if not ownership.has_lease:
                        raise NotOwnerError
                    self._staging_directories[bucket] = staging
        return self._staging_directories[bucket]

    def _forget(self, bucket: str, staging: Path) -> None:
        if self._staging_directories.get(bucket) == staging:
            del self._staging_directories[bucket]

    def _get_path(self, bucket: str, key: str) -> Path:
        self._stock_client._validateKey(key)
        self._stock_client._validateBucket(bucket)
        return Path(self._stock_client._getFilePath(bucket, key))

    def _get_bucket_path(self, bucket: str) -> Path:
        return self._get_path(bucket, "db").parent

    async def _simulate_latency(self) -> None:
        if self._delay:
            await asyncio.sleep(self._delay)

    async def _run(self, function: Callable[..., T], *arguments: object) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)
        except OSError as error:
            raise StorageError(str(error), _STATUSES.get(error.errno or 0, 500)) from None


def _format_version(status: os.stat_result) -> str:
    return f"{status.st_ino}-{status.st_mtime_ns}-{status.st_size}"


def _read_file(path: Path, size: int) -> tuple[bytes, str] | None:
    """Opening the file, unlike stat(), makes an NFS client revalidate it."""
    try:
        with path.open("rb", buffering=0) as file:
            return file.read(size), _format_version(os.fstat(file.fileno()))
    except (FileNotFoundError, NotADirectoryError):
        return None


def _write_file(staging: Path, path: Path, data: bytes) -> str:
    temporary_path = staging / uuid.uuid4().hex
    try:
        with temporary_path.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
            version = _format_version(os.fstat(file.fileno()))
        for attempt in range(1, MAX_ATTEMPTS + 1):
            try:
                temporary_path.replace(path)
                break
            except FileNotFoundError:
                if attempt == MAX_ATTEMPTS or not temporary_path.exists():
                    raise
                _create_directory(path.parent)  # a concurrent delete can remove it again
    except OSError as error:
        with suppress(OSError):
            temporary_path.unlink()
        if error.errno in (errno.ENOENT, errno.ESTALE):
            raise _StagingRemovedError from None
        raise
    _sync_directory(path.parent)
    return version


def _delete_file(staging: Path, path: Path, bucket_path: Path) -> None:
    """Renaming the file into `staging` fences the deletion as it does a write."""
    temporary_path = staging / uuid.uuid4().hex
    try:
        path.replace(temporary_path)
    except FileNotFoundError:
        if path.exists():
            raise _StagingRemovedError from None
        return
    temporary_path.unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        _sync_directory(path.parent)
    if path.parent != bucket_path:
        with suppress(OSError):
            path.parent.rmdir()  # HSDS lists an empty directory as a domain


def _create_reserved_directory(bucket_path: Path) -> Path:
    if not bucket_path.is_dir():
        raise StorageError(f"the bucket's directory {bucket_path} does not exist", 404)
    _create_directory(bucket_path / RESERVED_PREFIX)
    return bucket_path / RESERVED_PREFIX


def _create_staging_directory(bucket_path: Path, epoch: int, pod_uid: str) -> Path:
    """Remove the directories of earlier epochs and of this pod, and create one that no thread knows."""
    reserved = _create_reserved_directory(bucket_path)
    for directory in reserved.glob("staging_*_*_*"):
        _, directory_epoch, directory_uid, _ = directory.name.split("_", 3)
        if int(directory_epoch) < epoch or directory_uid == pod_uid:
            _remove_directory(directory)
    staging = reserved / f"staging_{epoch}_{pod_uid}_{uuid.uuid4().hex[:8]}"
    staging.mkdir()
    return staging


def _remove_directory(directory: Path) -> None:
    """Other dns remove it at the same time, and its owner may still be adding files."""
    for _ in range(MAX_ATTEMPTS):
        shutil.rmtree(directory, ignore_errors=True)
        if not directory.exists():
            return
    shutil.rmtree(directory)


def _create_directory(directory: Path) -> None:
    if not directory.is_dir():
        _create_directory(directory.parent)
        directory.mkdir(exist_ok=True)
        _sync_directory(directory.parent)


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # SMB and FUSE mounts sync no directory
            raise
    finally:
        os.close(descriptor)
