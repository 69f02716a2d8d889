"""Azure Blob storage. Each change is conditional on the ETag that this dn last read or wrote."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from azure.core import MatchConditions
from azure.core.exceptions import AzureError
from azure.storage.blob.aio import BlobServiceClient

from .store import ANY_VERSION, MAX_LISTED_NAMES, ConflictError, StorageError, Store


class AzureStore(Store):
    statistics_name = "azure"

    def __init__(self, connection_string: str) -> None:
        # FencedClient does the retries, because it must know of each attempt whose outcome is uncertain.
        self._client = BlobServiceClient.from_connection_string(connection_string, retry_total=0)

    async def read(self, bucket: str, key: str) -> tuple[bytes, str] | None:
        with _translate_errors():
            download = await self._client.get_blob_client(bucket, key).download_blob()
            return await download.readall(), download.properties.etag
        return None

    async def get_version(self, bucket: str, key: str) -> str | None:
        with _translate_errors():
            return (await self._client.get_blob_client(bucket, key).get_blob_properties()).etag
        return None

    async def write(self, bucket: str, key: str, data: bytes, expected_version: str | None) -> str:
        with _translate_errors():
            blob = self._client.get_blob_client(bucket, key)
            response = await blob.upload_blob(data, overwrite=True, **_format_condition(expected_version))
            return str(response["etag"])
        raise ConflictError

    async def delete(self, bucket: str, key: str, expected_version: str) -> None:
        with _translate_errors():
            await self._client.get_blob_client(bucket, key).delete_blob(**_format_condition(expected_version))

    async def list_top_level(self, bucket: str) -> list[str]:
        with _translate_errors():
            blobs = self._client.get_container_client(bucket).walk_blobs(results_per_page=MAX_LISTED_NAMES)
            async for page in blobs.by_page():
                return sorted([item.name async for item in page])
        return []


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Raise this package's errors. If the blob does not exist, continue after the block."""
    try:
        yield
    except AzureError as error:
        status, code = getattr(error, "status_code", None) or 500, getattr(error, "error_code", None)
        if status == 412 or code == "BlobAlreadyExists":
            raise ConflictError from None
        if status != 404 or code == "ContainerNotFound":
            raise StorageError(" ".join(str(error).split()), status) from None


def _format_condition(expected_version: str | None) -> dict[str, Any]:
    if expected_version is None:
        return {"match_condition": MatchConditions.IfMissing}
    if expected_version == ANY_VERSION:
        return {}
    return {"etag": expected_version, "match_condition": MatchConditions.IfNotModified}
