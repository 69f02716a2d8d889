"""Requests to the Kubernetes API, within one namespace. Every failure raises `ApiError` with its cause."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from typing import Any, Self
from urllib.parse import quote

import httpx
import trio

from roster.kubernetes.client_config import ClientConfig
from roster.kubernetes.credentials import ConfigError
from roster.kubernetes.transport import Transport
from roster.kubernetes.urls import redact_url
from roster.serialization import DecodeError, get_root_cause, load_json, read_limited_body

REQUEST_TIMEOUT = 10.0
MAX_RESPONSE_BYTES = 128 * 2**20


class ApiError(Exception):
    def __init__(self, message: str, status: int = 0, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class CredentialError(ApiError):
    """No request was sent, because a credential or the CA bundle could not be loaded."""


class ApiClient:
    def __init__(self, config: ClientConfig, namespace: str | None = None) -> None:
        self.config = config
        self.namespace = namespace or config.namespace
        self._transport = Transport(config)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._transport.aclose()

    def build_path(self, resource: str, name: str = "", group: str = "") -> str:
        """Return a collection's or object's path. `group` is like `apps/v1`, or empty for the core group."""
        root = f"/apis/{group}" if group else "/api/v1"
        collection = f"{root}/namespaces/{quote(self.namespace, safe='')}/{resource}"
        return f"{collection}/{quote(name, safe='')}" if name else collection

    def build_proxy_path(self, pod_name: str, port: int, target: str) -> str:
        return f"{self.build_path('pods', pod_name)}:{port}/proxy{target}"

    async def refresh_credentials(self) -> None:
        """Call this outside a request's timeout, because a credential plugin can wait for a login."""
        try:
            await self._transport.refresh_credentials()
        except ConfigError as error:
            raise CredentialError(f"cannot load the credentials: {error}") from None

    async def send_request(
        self,
        action: str,
        path: str,
        params: Mapping[str, str] | None = None,
        *,
        method: str = "GET",
        body: object = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = REQUEST_TIMEOUT,
    ) -> dict[str, Any]:
        """Return the response's JSON object. `action`, such as "list pods", appears in error messages."""
        await self.refresh_credentials()
        with self.translate_errors(action, timeout):
            async with self._transport.open_stream(method, path, params, body, headers or {}) as response:
                await self.raise_for_status(action, response)
                document = load_json(await read_limited_body(response.aiter_raw(), MAX_RESPONSE_BYTES))
            if not isinstance(document, dict):
                raise DecodeError("not an object")
        return document

    def open_stream(
        self, path: str, params: Mapping[str, str] | None = None
    ) -> AbstractAsyncContextManager[httpx.Response]:
        """Send a GET with no timeout and no status check. Call `refresh_credentials` first."""
        return self._transport.open_stream("GET", path, params, None, {})

    @contextmanager
    def translate_errors(self, action: str, timeout: float) -> Iterator[trio.CancelScope]:
        """Apply `timeout` to the block, and raise `ApiError` for its transport and decoding errors."""
        try:
            with trio.fail_after(timeout) as cancel_scope:
                yield cancel_scope
        except trio.TooSlowError:
            raise ApiError(
                f"cannot {action}: {self._describe_server()} did not respond within {timeout:g} s"
            ) from None
        except httpx.HTTPError as error:
            source = error if isinstance(error, httpx.ProxyError) else get_root_cause(error)
            cause = str(source) or type(source).__name__
            raise ApiError(
                f"cannot {action}: connection to {self._describe_server()} failed: {cause}"
            ) from None
        except DecodeError as error:
            raise ApiError(f"cannot {action}: the API's response is malformed: {error}") from None

    async def raise_for_status(self, action: str, response: httpx.Response) -> None:
        status = response.status_code
        if response.is_success:
            return
        message = response.reason_phrase
        with suppress(DecodeError, LookupError, TypeError):
            message = str(load_json(await read_limited_body(response.aiter_raw(), 2**16))["message"])
        # A gateway in front of the API can echo the request's headers.
        if secret := response.request.headers.get("Authorization", "").partition(" ")[2]:
            message = message.replace(secret, "[redacted]")
        message = message[:400]
        if status == 401:
            message = "the API rejected the credentials"
        elif status == 403:
            message = f"permission denied in namespace {self.namespace}: {message}"
        if status in (401, 403) and not self.config.credentials:
            message += "; credentials are sent only to an https server"
        header = response.headers.get("Retry-After", "")
        retry_after = min(float(header), 60.0) if header.isdecimal() else 0.0
        raise ApiError(f"cannot {action}: {message} (HTTP {status})", status, retry_after)

    def _describe_server(self) -> str:
        server, proxy = self.config.server, self.config.proxy
        return f"the API at {redact_url(server)}" + (
            f" through the proxy {redact_url(proxy)}" if proxy else ""
        )
