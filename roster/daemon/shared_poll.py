"""A daemon's last poll of all members, as `/members` serves it to the daemons that follow it."""

import math
import secrets

import trio
from attrs import field, frozen

from roster.core.adapter import ServiceAdapter
from roster.core.fields import IS_OPTIONAL
from roster.core.probes import Member
from roster.daemon.reports import (
    LONG_POLL_TIMEOUT,
    check_probe_errors,
    check_version,
    load_document_with_members,
)
from roster.serialization import structure
from roster.synchronization import Condition


@frozen
class SharedPoll:
    version: str
    age_ms: int
    """From the start of the poll to the arrival of the request, so negative if the request came first.

    The reader subtracts it from the time at which it sent the request, and needs no common clock.
    """
    backoff_ms: int
    members: tuple[Member, ...] | None = field(default=None, metadata={IS_OPTIONAL: True})
    """None if they equal those of the version that the reader has."""


class PollPublisher:
    def __init__(self) -> None:
        self._members: tuple[Member, ...] = ()
        self._members_version, self._poll_count = secrets.token_hex(8), 0
        self._started_at, self._backoff_delay = trio.current_time(), 0.0
        self._published = Condition()

    @property
    def _version(self) -> str:
        return f"{self._members_version}.{self._poll_count}"

    def publish(self, members: tuple[Member, ...], started_at: float, backoff_delay: float) -> None:
        if members != self._members:
            self._members, self._members_version = members, secrets.token_hex(8)
        self._started_at, self._backoff_delay = started_at, backoff_delay
        self._poll_count += 1
        self._published.notify_all()

    async def wait_for_poll(self, known_version: str) -> SharedPoll:
        """Return the last poll once its version differs from `known_version`, or after LONG_POLL_TIMEOUT."""
        arrived_at = trio.current_time()
        await self._published.wait_until(lambda: self._version != known_version, LONG_POLL_TIMEOUT)
        return SharedPoll(
            self._version,
            math.ceil(1000 * (arrived_at - self._started_at)),
            round(1000 * self._backoff_delay),
            None if known_version.startswith(self._members_version) else self._members,
        )


def parse_shared_poll(body: bytes, adapter: ServiceAdapter) -> SharedPoll:
    poll = structure(load_document_with_members(body, adapter), SharedPoll)
    check_version(poll.version)
    for member in poll.members or ():
        check_probe_errors(member.components)
    return poll
