"""Sends each call to the dn that owns its key at that moment, and waits or retries while none can take it."""

from __future__ import annotations

import asyncio
import json
import socket
import struct
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from functools import partialmethod
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from aiohttp.web import HTTPServiceUnavailable

from .calls import FAILURE_HEADER, POD_HEADER, REJECTED_STATUS, TABLE_PATH, is_repeatable_call
from .hooks import Hsds, get_call_recorder, replace_hook
from .protocol import Assignment, FailureCause, Member

KEY_URL_PREFIX = "http://key/"
CONNECT_TIMEOUT = 2.0
READ_BUFFER_SIZE = 4 * 2**20
"""Each response is read whole, so pausing its socket would only cost time."""
FORMER_MEMBER_TIMEOUT = 1.0
"""How long a call in flight may still take once its dn has left the table, unless that dn is faulty."""
INITIAL_RETRY_DELAY, MAX_RETRY_DELAY = 0.005, 0.25
_PROXY_ERROR_STATUSES = (502, 503, 504)
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class RequestScope:
    """The calls made for one client request. Once it is closed, none of them is sent or continues."""

    def __init__(
        self, max_concurrent_calls: int = 1, is_client_connected: Callable[[], bool] = lambda: True
    ) -> None:
        self.call_slots = asyncio.Semaphore(max_concurrent_calls)
        self._is_client_connected = is_client_connected
        self.close_callbacks: list[Callable[[], None]] = []
        self.is_closed = False
        self.failure_cause: FailureCause | None = None
        self.attempts: set[_Attempt] = set()
        self.waiting_call_count = 0
        self.longest_hold = 0.0

    def close(self, failure_cause: FailureCause | None = None) -> None:
        if not self.is_closed:
            self.is_closed, self.failure_cause = True, failure_cause
            for attempt in self.attempts:
                attempt.abort()
            while self.close_callbacks:
                self.close_callbacks.pop()()

    def check_open(self) -> bool:
        """Close the scope if its client has gone, and return True if it is still open."""
        if not (self.is_closed or self._is_client_connected()):
            self.close()
        return not self.is_closed


current_scope: ContextVar[RequestScope] = ContextVar("current_scope")
_current_attempt: ContextVar[_Attempt] = ContextVar("current_attempt")


class _Attempt:
    """One transmission of a call."""

    def __init__(self, member: Member) -> None:
        self.member = member
        self.connection: Connection | None = None
        """Set once the call may have reached the dn."""
        self.is_aborted = False

    def abort(self) -> None:
        self.is_aborted = True
        if self.connection and (transport := self.connection.transport):
            transport.abort()


class _AttemptConnector(aiohttp.TCPConnector):
    """Records the connection of each attempt."""

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        attempt = _current_attempt.get()
        if attempt.connection:
            # aiohttp repeats a PUT whose reused connection closes, but not every PUT to a dn is repeatable.
            raise aiohttp.ClientConnectionError("the connection closed before the response")
        connection = await super().connect(*arguments, **options)
        if attempt.is_aborted or not connection.transport:
            connection.close()
            raise aiohttp.ClientConnectionError("the attempt was aborted")
        # Otherwise the kernel would go on retransmitting an aborted call, which could overtake a later one.
        tcp_socket = connection.transport.get_extra_info("socket")
        tcp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        attempt.connection = connection
        return connection


class Router:
    """Takes the place of HSDS's HTTP client sessions."""

    def __init__(self, hsds: Hsds, on_attempt_finished: Callable[[], None] = lambda: None) -> None:
        self._get_partition = hsds.getObjPartition
        self._attempt_timeout = float(hsds.config.get("timeout") or 30)
        self._max_calls_per_member = int(hsds.config.get("max_tcp_connections") or 100)
        self._on_attempt_finished = on_attempt_finished
        self.assignment = Assignment()
        self._session = aiohttp.ClientSession(
            connector=_AttemptConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT),
            read_bufsize=READ_BUFFER_SIZE,
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        self._record_call = get_call_recorder()
        self._attempts: set[_Attempt] = set()
        self._call_start_times: dict[object, float] = {}
        """One for each unfinished call, the oldest first."""
        self._agent_uids: set[str] = set()
        """Members whose dn runs the agent, and so can be called until it is fenced."""
        self._assignment_changed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        replace_hook(hsds.getDataNodeUrl, lambda app, key: get_key_url(key))
        replace_hook(hsds.get_http_client, lambda app, url=None, cache_client=True: self)

    @property
    def is_drained(self) -> bool:
        """True if no call is in flight to a dn that the fence would interrupt."""
        return all(attempt.member.uid in self._agent_uids for attempt in self._attempts)

    @property
    def max_concurrent_calls(self) -> int:
        """For one request. To shrink a dataset, HSDS starts a call for every removed chunk at once."""
        return self._max_calls_per_member * max(1, len(self.assignment.members))

    @property
    def longest_call_duration(self) -> float:
        now = time.monotonic()
        return now - next(iter(self._call_start_times.values()), now)

    def apply_assignment(self, assignment: Assignment) -> None:
        previous, self.assignment = self.assignment, assignment
        if (previous.phase, previous.members) == (assignment.phase, assignment.members):
            return
        loop = asyncio.get_running_loop()
        member_uids = {member.uid for member in assignment.members}
        self._agent_uids &= member_uids
        for attempt in self._attempts:
            if attempt.member.uid not in member_uids:
                loop.call_later(0 if previous.has_member_fault else FORMER_MEMBER_TIMEOUT, attempt.abort)
        self._assignment_changed.set_result(None)
        self._assignment_changed = loop.create_future()

    @asynccontextmanager
    async def request(self, method: str, url: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        yield await self.send_call(method, url, **options)

    get = partialmethod(request, "GET")
    put = partialmethod(request, "PUT")
    post = partialmethod(request, "POST")
    delete = partialmethod(request, "DELETE")

    async def send_call(self, method: str, url: str, **options: Any) -> aiohttp.ClientResponse:
        """Return the dn's response, with its body read. On failure, close the scope and raise 503."""
        options.pop("timeout", None)
        scope = current_scope.get(None) or RequestScope()
        call_id = object()
        async with scope.call_slots:
            self._call_start_times[call_id] = time.monotonic()
            try:
                return await self._send_until_answered(scope, method, url, options)
            finally:
                del self._call_start_times[call_id]

    async def _send_until_answered(
        self, scope: RequestScope, method: str, url: str, options: dict[str, Any]
    ) -> aiohttp.ClientResponse:
        get_index, path = self._parse_url(url)
        params, json_body = options.get("params") or {}, options.get("json")
        held_since, retry_delay, is_first_attempt = time.monotonic(), INITIAL_RETRY_DELAY, True
        while scope.check_open():
            assignment = self.assignment
            if owner := self._find_available_owner(get_index):
                attempt = _Attempt(owner)
                response = await self._send_attempt(attempt, scope, method, path, options)
                if response is None:
                    cause = FailureCause.NO_ANSWER if attempt.connection else None
                elif response.status < 500:
                    return response
                elif FAILURE_HEADER in response.headers:
                    cause = _parse_failure_cause(response.headers[FAILURE_HEADER])
                elif self._is_proxy_error(owner, response):
                    cause = FailureCause.NO_ANSWER
                elif response.status == REJECTED_STATUS:
                    cause = None
                elif POD_HEADER not in response.headers and self.assignment.sequence != assignment.sequence:
                    cause = FailureCause.CUT  # a dn without the agent fails a call that its fence overtakes
                else:
                    return response
                if cause and (
                    cause is FailureCause.STORAGE or not is_repeatable_call(method, path, params, json_body)
                ):
                    scope.close(cause)
                    break
                if is_first_attempt and response is not None:  # the dn was working on the call until now
                    held_since = time.monotonic()
                is_first_attempt = False
            if time.monotonic() >= held_since + assignment.hold_timeout:
                scope.close(FailureCause.HOLD_EXPIRED)
                break
            if self.assignment.sequence == assignment.sequence:
                await self._wait_for_change(scope, retry_delay if owner else MAX_RETRY_DELAY)
                retry_delay = min(2 * retry_delay, MAX_RETRY_DELAY) if owner else INITIAL_RETRY_DELAY
            scope.longest_hold = max(scope.longest_hold, time.monotonic() - held_since)
        raise HTTPServiceUnavailable

    async def wait_for_members(self, scope: RequestScope) -> None:
        """Return when the table has a member or `scope` is closed."""
        started_at = time.monotonic()
        while not (self.assignment.members or scope.is_closed):
            await self._wait_for_change(scope, MAX_RETRY_DELAY)
            scope.longest_hold = time.monotonic() - started_at
            if not self.assignment.members and scope.longest_hold >= self.assignment.hold_timeout:
                scope.close(FailureCause.HOLD_EXPIRED)

    async def fetch_table(self, member: Member) -> tuple[int, tuple[Member, ...]] | None:
        """Return the epoch and the members under which the dn of `member` serves, if it does."""
        attempt = _Attempt(member)
        response = await self._send_attempt(attempt, RequestScope(), "GET", TABLE_PATH, {}, CONNECT_TIMEOUT)
        if response is not None and response.headers.get(POD_HEADER) == member.uid:
            with suppress(ValueError, LookupError, TypeError):
                table = json.loads(await response.read())
                return int(table["epoch"]), tuple(Member(**fields) for fields in table["members"])
        return None

    def _parse_url(self, url: str) -> tuple[Callable[[int], int], str]:
        """Return a function from the member count to the index of the dn, and the path."""
        if url.startswith(KEY_URL_PREFIX):
            encoded_key, _, path = url[len(KEY_URL_PREFIX) :].partition("/")
            key = bytes.fromhex(encoded_key).decode()
            return lambda member_count: self._get_partition(key, member_count), f"/{path}"
        # A flush names each dn. If the table changes first, the fence has flushed them all.
        path = url[url.index("/", len("http://")) :]
        urls = [member.dn_url + path for member in self.assignment.members]
        index = urls.index(url) if url in urls else 0
        return lambda member_count: index % member_count, path

    def _is_proxy_error(self, member: Member, response: aiohttp.ClientResponse) -> bool:
        """A service mesh also answers 503 for a call that the dn applied before its connection broke."""
        is_from_agent = POD_HEADER in response.headers
        return (
            response.status in _PROXY_ERROR_STATUSES and member.uid in self._agent_uids and not is_from_agent
        )

    def _find_available_owner(self, get_index: Callable[[int], int]) -> Member | None:
        members, phase = self.assignment.members, self.assignment.phase
        if not members or phase == "fence":
            return None
        owner = members[get_index(len(members))]
        return None if phase == "hold" and owner.uid not in self._agent_uids else owner

    async def _wait_for_change(self, scope: RequestScope, timeout: float) -> None:
        scope.waiting_call_count += 1
        try:
            await asyncio.wait([self._assignment_changed], timeout=timeout)
        finally:
            scope.waiting_call_count -= 1

    async def _send_attempt(
        self,
        attempt: _Attempt,
        scope: RequestScope,
        method: str,
        path: str,
        options: dict[str, Any],
        timeout: float = 0.0,
    ) -> aiohttp.ClientResponse | None:
        member = attempt.member
        options = {**options, "headers": {**options.get("headers", {}), POD_HEADER: member.uid}}
        timer = asyncio.get_running_loop().call_later(timeout or self._attempt_timeout, attempt.abort)
        _current_attempt.set(attempt)
        self._attempts.add(attempt)
        scope.attempts.add(attempt)
        started_at = time.monotonic()
        try:
            response = await self._session.request(method, member.dn_url + path, **options)
            await response.read()
            self._record_call(method, response.status, time.monotonic() - started_at)
        except (aiohttp.ClientError, OSError, asyncio.TimeoutError):
            self._record_call(method, "error", time.monotonic() - started_at)
            attempt.abort()
            return None
        finally:
            timer.cancel()
            self._attempts.discard(attempt)
            scope.attempts.discard(attempt)
            self._on_attempt_finished()
        if POD_HEADER in response.headers:
            self._agent_uids.add(member.uid)
        return response


def _parse_failure_cause(text: str) -> FailureCause:
    """During an upgrade, a dn may name a cause that this release does not have."""
    return next((cause for cause in FailureCause if cause.value == text), FailureCause.NO_ANSWER)


def get_key_url(key: str) -> str:
    """Return a base URL that stands for the owner of `key`, whoever that is when a call is sent."""
    return KEY_URL_PREFIX + key.encode().hex()
