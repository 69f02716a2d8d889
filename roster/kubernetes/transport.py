"""Authenticated HTTP connections to the API server."""

import ssl
from base64 import b64encode
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from functools import lru_cache, partial
from urllib.parse import urlencode

import httpx
import trio
from socksio import SOCKSError

from roster.kubernetes.client_config import ClientConfig
from roster.kubernetes.credentials import Credential


class Transport:
    """Replaces its connection pool when the TLS context changes. Requests in flight finish on the old one."""

    def __init__(self, config: ClientConfig) -> None:
        self._config = config
        headers = [("User-Agent", "roster"), ("Accept", "*/*"), ("Accept-Encoding", "identity")]
        self._headers = httpx.Headers([*headers, *config.impersonation_headers], encoding="utf-8")
        self._build_url = lru_cache(maxsize=4)(partial(_build_url, config.server))
        userinfo = f"{config.server.username}:{config.server.password}".encode()
        self._url_authorization = f"Basic {b64encode(userinfo).decode()}" if config.server.userinfo else ""
        self._credential = Credential()
        self._context: ssl.SSLContext | None = None
        self._clients: dict[ssl.SSLContext, httpx.AsyncHTTPTransport] = {}
        self._request_counts = Counter[ssl.SSLContext]()

    async def refresh_credentials(self) -> None:
        """Load the credential and CA bundle for the next requests. Raise ConfigError on failure."""
        if self._config.credentials:
            self._credential = await self._config.credentials.get_credential()
        self._context = self._config.tls.get_context(self._credential)

    @asynccontextmanager
    async def open_stream(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        body: object,
        headers: Mapping[str, str],
    ) -> AsyncIterator[httpx.Response]:
        context, credential = self._context, self._credential
        assert context, "refresh_credentials() must be called first"
        request = httpx.Request(
            method, self._build_url(path, urlencode(params or {})), headers=self._headers, json=body
        )
        request.headers.update(headers)
        if authorization := self._url_authorization or credential.authorization:
            request.headers["Authorization"] = authorization
        if context not in self._clients:
            self._clients[context] = self._create_client(context)
        client = self._clients[context]
        self._request_counts[context] += 1
        try:
            async with aclosing(await client.handle_async_request(request)) as response:
                response.request = request
                if response.status_code == 401 and self._config.credentials:
                    self._config.credentials.invalidate(credential)
                yield response
        except SOCKSError as error:  # httpx does not translate it
            raise httpx.ProxyError(f"invalid SOCKS response: {error}") from None
        finally:
            self._request_counts[context] -= 1
            await self._close_stale_clients()

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            while self._clients:
                await self._clients.popitem()[1].aclose()

    async def _close_stale_clients(self) -> None:
        for context in list(self._clients):
            is_stale = context is not self._context and not self._request_counts[context]
            if is_stale and (client := self._clients.pop(context, None)):
                del self._request_counts[context]
                with trio.CancelScope(shield=True):
                    await client.aclose()

    def _create_client(self, context: ssl.SSLContext) -> httpx.AsyncHTTPTransport:
        """Not an AsyncClient, whose cookies and URL merging take a quarter of a request's CPU time."""
        config, proxy = self._config, None
        if config.proxy:
            # kubectl verifies an https proxy with the cluster's TLS settings.
            proxy = httpx.Proxy(config.proxy, ssl_context=context if config.proxy.scheme == "https" else None)
        return httpx.AsyncHTTPTransport(verify=context, proxy=proxy, trust_env=False)


def _build_url(server: httpx.URL, path: str, query: str) -> httpx.URL:
    prefix = server.raw_path.partition(b"?")[0].rstrip(b"/")
    return server.copy_with(raw_path=prefix + (f"{path}?{query}" if query else path).encode())
