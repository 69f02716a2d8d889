"""One load client's HTTP connections. A request is sent once and never retried."""

import json
import random
from base64 import b64encode
from collections.abc import Callable, Sequence
from typing import Any

import httpx
import trio


class RequestError(Exception):
    """A request got an error status or no response. The message is the cause."""


class Session(trio.abc.AsyncResource):
    def __init__(
        self,
        get_urls: Callable[[], Sequence[str]],
        credentials: tuple[str, str],
        domain: str,
        *,
        timeout: float,
        keep_alive: bool,
    ) -> None:
        self._get_urls, self._timeout = get_urls, timeout
        self._headers = {
            "Authorization": f"Basic {b64encode(':'.join(credentials).encode()).decode()}",
            "Connection": "keep-alive" if keep_alive else "close",
            "Content-Type": "application/json",
            "X-Hdf-domain": domain,
        }
        # A bare transport skips the client's cookie, redirect and proxy handling, and loads no CA bundle.
        self._transport = httpx.AsyncHTTPTransport(verify=False, limits=httpx.Limits(keepalive_expiry=None))

    async def send_request(self, method: str, path: str, body: object = None) -> Any:
        """Send the request to one of the current URLs, chosen at random, and return the response's JSON."""
        if not (urls := self._get_urls()):
            raise RequestError("no-endpoint")
        request = httpx.Request(method, random.choice(urls) + path, headers=self._headers, json=body)
        try:
            with trio.fail_after(self._timeout):
                response = await self._transport.handle_async_request(request)
                content = await response.aread()
        except trio.TooSlowError as error:
            raise RequestError("timeout") from error
        except httpx.RequestError as error:
            raise RequestError(type(error).__name__) from error
        if not response.is_success:
            raise RequestError(str(response.status_code))
        try:
            return json.loads(content or b"{}")
        except ValueError as error:
            raise RequestError("invalid-json") from error

    async def aclose(self) -> None:
        await self._transport.aclose()
