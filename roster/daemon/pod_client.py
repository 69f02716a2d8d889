"""Requests to one pod. An invalid response, or none, is returned as a ProbeError and never raised."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from urllib.parse import urlencode

import trio
from attrs import evolve

from roster.core.adapter import ServiceAdapter
from roster.core.pods import Slot
from roster.core.probes import Member, ProbeError, ProbeErrorKind, build_member
from roster.daemon.http_client import (
    TRANSPORT_ERRORS,
    HttpClient,
    HttpResponse,
    build_invalid_response_error,
    build_no_response_error,
    build_refused_error,
    build_transport_error,
)
from roster.daemon.reports import LONG_POLL_TIMEOUT, Report, Status, parse_report, parse_status
from roster.daemon.shared_poll import SharedPoll, parse_shared_poll
from roster.serialization import DecodeError
from roster.synchronization import map_concurrently

REQUEST_TIMEOUT = 2.0
MAX_RESPONSE_BYTES = 2**16
MAX_STATUS_BYTES = 4 * 2**20

type SendRequest = Callable[[int, str, int], Awaitable[HttpResponse]]
"""Sends a GET for a port and a path, with a limit on the response's size. It raises as HttpClient does."""


class PodClient:
    def __init__(
        self,
        slot: Slot,
        adapter: ServiceAdapter,
        send_request: SendRequest,
        record_poll: Callable[[str, bool], None] = lambda target, is_failed: None,
        timeout: float = REQUEST_TIMEOUT,
    ) -> None:
        self._slot, self._adapter, self._send_request = slot, adapter, send_request
        self._record_poll, self._timeout = record_poll, timeout
        self._last_report: tuple[bytes, Report] | None = None

    async def fetch_member(self, known_report: Report | ProbeError | None = None) -> Member:
        """If the components are probed directly, a report only confirms the pod's identity.

        A current `known_report` then saves that request.
        """
        slot, adapter = self._slot, self._adapter
        if adapter.is_reported_by_daemon:
            return build_member_from_report(slot, await self.fetch_report(), adapter)
        reports: list[Report | ProbeError] = []

        async def fetch_report() -> None:
            reports.append(known_report or await self.fetch_report())

        async with trio.open_nursery() as nursery:
            nursery.start_soon(fetch_report)
            results = await map_concurrently(partial(adapter.probe_component, self), adapter.components)
        if isinstance(report := reports[0], ProbeError) and report.kind is ProbeErrorKind.WRONG_POD:
            return build_member(slot, dict.fromkeys(adapter.components, report))
        return build_member(slot, {name: results[name] for name in adapter.components})

    async def fetch_report(self, known_version: str = "") -> Report | ProbeError:
        """Return the daemon's report: at once, or when its version differs from `known_version`."""
        report = await self._fetch_next_version(
            "/report", known_version, self._parse_report, MAX_RESPONSE_BYTES
        )
        if isinstance(report, Report) and report.uid != self._slot.uid:
            return ProbeError(ProbeErrorKind.WRONG_POD, f"another pod answers at {self._slot.address.host}")
        return report

    async def fetch_shared_poll(self, known_version: str) -> SharedPoll | ProbeError:
        parse = partial(parse_shared_poll, adapter=self._adapter)
        return await self._fetch_next_version("/members", known_version, parse, MAX_STATUS_BYTES)

    async def fetch_status(self) -> Status | ProbeError:
        parse = partial(parse_status, adapter=self._adapter)
        return await self.fetch("http", "/status", parse, max_bytes=MAX_STATUS_BYTES)

    async def fetch[T](
        self,
        port_name: str,
        path: str,
        parse: Callable[[bytes], T],
        long_poll_timeout: float = 0,
        max_bytes: int = MAX_RESPONSE_BYTES,
    ) -> T | ProbeError:
        port = self._slot.address.ports[port_name]
        result: T | ProbeError
        try:
            with trio.fail_after(self._timeout + long_poll_timeout):
                status, body = await self._send_request(port, path, max_bytes)
            if status == 200:
                result = parse(body)
            elif status not in (502, 503, 504):  # these come from a proxy that cannot reach the pod
                result = build_invalid_response_error(port, f"HTTP {status}")
            elif b"connection refused" in body:
                result = build_refused_error(port)
            else:
                result = build_no_response_error(port, f"(HTTP {status})")
        except trio.TooSlowError:
            result = build_no_response_error(port, f"within {self._timeout:g} s")
        except TRANSPORT_ERRORS as error:
            result = build_transport_error(port, error)
        except DecodeError as error:
            result = build_invalid_response_error(port, error)
        self._record_poll("daemon" if port_name == "http" else port_name, isinstance(result, ProbeError))
        return result

    def _parse_report(self, body: bytes) -> Report:
        """Return the same object for the same body, which is what nearly every long poll ends with."""
        if not self._last_report or self._last_report[0] != body:
            self._last_report = body, parse_report(body, self._adapter)
        return self._last_report[1]

    async def _fetch_next_version[T](
        self, path: str, known_version: str, parse: Callable[[bytes], T], max_bytes: int
    ) -> T | ProbeError:
        query = f"?{urlencode({'after': known_version})}" if known_version else ""
        return await self.fetch("http", path + query, parse, LONG_POLL_TIMEOUT if query else 0, max_bytes)


def build_member_from_report(slot: Slot, report: Report | ProbeError, adapter: ServiceAdapter) -> Member:
    if isinstance(report, Report):
        return build_member(slot, report.components)
    if report.kind is not ProbeErrorKind.WRONG_POD:
        report = evolve(report, detail=f"its daemon {report.detail}")
    return build_member(slot, dict.fromkeys(adapter.components, report))


@asynccontextmanager
async def open_pod_client(
    slot: Slot,
    adapter: ServiceAdapter,
    record_poll: Callable[[str, bool], None] = lambda target, is_failed: None,
) -> AsyncIterator[PodClient]:
    clients = {port: HttpClient(slot.address.host, port) for port in slot.address.ports.values()}
    try:
        yield PodClient(
            slot,
            adapter,
            lambda port, path, max_bytes: clients[port].send_request(path, max_bytes),
            record_poll,
        )
    finally:
        for client in clients.values():
            client.close()
