"""S3 storage. Each change is conditional on the ETag that this dn last read or wrote."""

from __future__ import annotations

import asyncio
import base64
import hashlib
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
from aiobotocore.config import AioConfig
from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError

from .store import ANY_VERSION, MAX_LISTED_NAMES, ConflictError, StorageError, Store

_NO_RETRIES = AioConfig(retries={"mode": "standard", "total_max_attempts": 1})


class CachingSession:
    """HSDS creates a client for each operation, which costs more CPU than the operation. This reuses one."""

    def __init__(self, session: Any, config: AioConfig) -> None:
        self._session, self._config = session, config
        self._lock = asyncio.Lock()
        self._client: Any = None
        self._options: dict[str, Any] = {}

    @asynccontextmanager
    async def create_client(self, service: str, **options: Any) -> AsyncIterator[Any]:
        async with self._lock:
            if options != self._options:  # the credentials have been renewed
                config = options["config"].merge(self._config)
                context = self._session.create_client(service, **{**options, "config": config})
                self._client, self._options = await context.__aenter__(), options
                self._client.meta.events.register("before-send.s3", _remove_expect_header)
        yield self._client


class S3Store(Store):
    statistics_name = "s3"

    def __init__(self, stock_client: Any, app: Any) -> None:
        self._stock_client = stock_client
        # FencedClient does the retries, because it must know of each attempt whose outcome is uncertain.
        self._session = CachingSession(app["session"], _NO_RETRIES)
        app["session"] = CachingSession(app["session"], AioConfig())

    async def read(self, bucket: str, key: str) -> tuple[bytes, str] | None:
        response = await self._send("get_object", bucket, Key=key)
        return (response["Body"], response["ETag"]) if response else None

    async def get_version(self, bucket: str, key: str) -> str | None:
        response = await self._send("head_object", bucket, Key=key)
        return str(response["ETag"]) if response else None

    async def write(self, bucket: str, key: str, data: bytes, expected_version: str | None) -> str:
        return await self.write_new_version(bucket, key, data, expected_version, ())

    async def write_new_version(
        self,
        bucket: str,
        key: str,
        data: bytes,
        expected_version: str | None,
        excluded: Collection[str | None],
    ) -> str:
        digest, condition = hashlib.md5(data, usedforsecurity=False), _format_condition(expected_version)
        # Without the digest, SeaweedFS stores an empty object if the connection closes before the body.
        content = {"Key": key, "Body": data, "ContentMD5": base64.b64encode(digest.digest()).decode()}
        # The ETag of a PUT is the digest of its data. That of a multipart upload is another function of it.
        if f'"{digest.hexdigest()}"' in excluded:
            response = await self._upload_as_one_part(bucket, content, condition)
        else:
            response = await self._send("put_object", bucket, **content, **condition)
        if response is None:
            raise ConflictError
        return str(response["ETag"])

    async def delete(self, bucket: str, key: str, expected_version: str) -> None:
        await self._send("delete_object", bucket, Key=key, **_format_condition(expected_version))

    async def list_top_level(self, bucket: str) -> list[str]:
        page = await self._send("list_objects_v2", bucket, Delimiter="/", MaxKeys=MAX_LISTED_NAMES) or {}
        prefixes = [item["Prefix"] for item in page.get("CommonPrefixes", [])]
        return sorted(prefixes + [item["Key"] for item in page.get("Contents", [])])

    async def _upload_as_one_part(
        self, bucket: str, content: dict[str, Any], condition: dict[str, str]
    ) -> dict[str, Any] | None:
        created = await self._send("create_multipart_upload", bucket, Key=content["Key"]) or {}
        upload = {"Key": content["Key"], "UploadId": created.get("UploadId")}
        try:
            part = await self._send("upload_part", bucket, **{**content, **upload}, PartNumber=1) or {}
            parts = {"Parts": [{"PartNumber": 1, "ETag": part.get("ETag")}]}
            return await self._send(
                "complete_multipart_upload", bucket, **upload, MultipartUpload=parts, **condition
            )
        except (ConflictError, StorageError):
            with suppress(StorageError):
                await self._send("abort_multipart_upload", bucket, **upload)
            raise

    async def _send(self, operation: str, bucket: str, **parameters: Any) -> dict[str, Any] | None:
        """Return the response with its body read, or None if the object does not exist."""
        self._stock_client._renewToken()
        try:
            async with self._session.create_client("s3", **self._stock_client._get_client_kwargs()) as client:
                response: dict[str, Any] = await getattr(client, operation)(
                    Bucket=bucket.removeprefix("s3://"), **parameters
                )
                if body := response.get("Body"):
                    async with body:
                        response["Body"] = await body.read()
                return response
        except ClientError as error:
            status, code = (
                error.response["ResponseMetadata"]["HTTPStatusCode"],
                error.response["Error"]["Code"],
            )
            if status == 412 or code == "ConditionalRequestConflict":
                raise ConflictError from None
            if code in ("NoSuchKey", "404"):
                return None
            raise StorageError(str(error), 404 if code == "PermanentRedirect" else status) from None
        except (BotoCoreError, aiohttp.ClientError, OSError) as error:
            is_unsupported = isinstance(error, ParamValidationError)  # a botocore without conditions
            raise StorageError(str(error) or repr(error), 501 if is_unsupported else 500) from None


def _remove_expect_header(request: Any, **_: object) -> None:
    """Send the body with the headers. Waiting for `100 Continue` costs each write a round trip."""
    if "Expect" in request.headers:
        del request.headers["Expect"]


def _format_condition(expected_version: str | None) -> dict[str, str]:
    if expected_version is None:
        return {"IfNoneMatch": "*"}
    return {} if expected_version == ANY_VERSION else {"IfMatch": expected_version}
