"""List and watch: a cache of a collection that recovers from broken, expired and stalled streams."""

import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NoReturn

import trio

from roster.core.backoff import Backoff
from roster.kubernetes.api import REQUEST_TIMEOUT, ApiClient, ApiError
from roster.serialization import DecodeError, load_json

MAX_EVENT_BYTES = 4 * 2**20
WATCH_TIMEOUT = 30
"""Seconds after which the server ends a stream. The client waits WATCH_GRACE_PERIOD longer."""
WATCH_GRACE_PERIOD = 5.0
_RETRY_BACKOFF = Backoff(initial_delay=0.25)


async def list_objects[T](
    api: ApiClient, resource: str, query: Mapping[str, str], parse: Callable[[Any], T]
) -> tuple[dict[str, T], str]:
    """Return the objects by UID and the resource version. It bypasses the API's cache, which can be stale."""
    action = f"list {resource}"
    object_list = await api.send_request(action, api.build_path(resource), query)
    with api.translate_errors(action, REQUEST_TIMEOUT):
        try:
            objects = {item["metadata"]["uid"]: parse(item) for item in object_list["items"]}
            return objects, object_list["metadata"]["resourceVersion"]
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise DecodeError(repr(error)) from None


class Watch[T]:
    def __init__(
        self, api: ApiClient, resource: str, query: Mapping[str, str], parse: Callable[[Any], T]
    ) -> None:
        self._api, self._resource, self._query, self._parse = api, resource, query, parse
        self._objects: dict[str, T] = {}
        self._resource_version = ""
        self._listed_at = 0.0
        self._failure_count = 0
        self._stream_scope = trio.CancelScope()

    def relist(self) -> None:
        self._stream_scope.cancel()

    async def run(
        self, on_change: Callable[[list[T], float], None], on_health: Callable[[str], None]
    ) -> NoReturn:
        """Pass the objects and their list time to `on_change`, and errors ("" on recovery) to `on_health`."""

        def publish_objects() -> None:
            on_change(list(self._objects.values()), self._listed_at)

        while True:
            try:
                request_sent_at = trio.current_time()
                self._objects, self._resource_version = await list_objects(
                    self._api, self._resource, self._query, self._parse
                )
                self._listed_at = request_sent_at
                with trio.CancelScope() as self._stream_scope:
                    publish_objects()
                    while True:
                        await self._read_stream(publish_objects, on_health)
            except ApiError as error:
                if error.status != 410 or self._failure_count:  # an expired resource version is expected
                    on_health(str(error))
                self._failure_count += 1
                await trio.sleep(
                    max(
                        error.retry_after,
                        _RETRY_BACKOFF.compute_delay(self._failure_count - 1, random.random()),
                    )
                )

    async def _read_stream(
        self, publish_objects: Callable[[], None], on_health: Callable[[str], None]
    ) -> None:
        api, action = self._api, f"watch {self._resource}"
        query = {
            **self._query,
            "watch": "true",
            "resourceVersion": self._resource_version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(WATCH_TIMEOUT),
        }
        await api.refresh_credentials()
        started_at = trio.current_time()
        with api.translate_errors(action, REQUEST_TIMEOUT) as cancel_scope:
            async with api.open_stream(api.build_path(self._resource), query) as response:
                await api.raise_for_status(action, response)
                cancel_scope.deadline = started_at + WATCH_TIMEOUT + WATCH_GRACE_PERIOD
                on_health("")
                incomplete_line = b""
                async for chunk in response.aiter_raw():
                    # Not aiter_lines(): it also splits at U+0085, which JSON allows inside a string.
                    *lines, incomplete_line = (incomplete_line + chunk).split(b"\n")
                    if len(incomplete_line) > MAX_EVENT_BYTES:
                        raise DecodeError(f"an event exceeds {MAX_EVENT_BYTES} bytes")
                    if [line for line in lines if line and self._apply_event(load_json(line), action)]:
                        publish_objects()
        self._failure_count = 0
        await trio.sleep_until(started_at + 1)  # avoids a busy loop if a proxy ends each stream at once

    def _apply_event(self, event: Any, action: str) -> bool:
        """Return whether the event changed a cached object."""
        with suppress(LookupError, TypeError, AttributeError, ValueError):
            event_type, item = event["type"], event["object"]
            if event_type == "ERROR":
                raise ApiError(f"cannot {action}: {item['message']} (HTTP {item['code']})", item["code"])
            self._resource_version = item["metadata"]["resourceVersion"]
            if event_type == "BOOKMARK":
                return False
            uid = item["metadata"]["uid"]
            previous = self._objects.pop(uid, None)
            if event_type != "DELETED":
                self._objects[uid] = self._parse(item)
            return self._objects.get(uid) != previous
        raise DecodeError("not a watch event")
