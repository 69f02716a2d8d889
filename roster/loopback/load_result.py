"""What the load's clients observed. Times are seconds since the Unix epoch."""

from collections import Counter
from itertools import pairwise
from typing import Literal, Self

from attrs import define, field, fields, frozen
from cattrs.preconf.json import make_converter

from roster.loopback.load_history import LostWrite

OK, STALE = "ok", "stale"

_converter = make_converter()


@frozen(order=True)
class RequestRecord:
    started_at: float
    ended_at: float
    operation: Literal["read", "write"]
    outcome: str
    """`ok`, `stale`, or the failure cause: an HTTP status, `timeout`, `no-endpoint` or an error type."""

    @property
    def is_served(self) -> bool:
        return self.outcome in (OK, STALE)

    @property
    def duration(self) -> float:
        return self.ended_at - self.started_at


@define(repr=False)
class LoadResult:
    """Requests for the setup and for the final audit are not in `requests`."""

    started_at: float = 0.0
    ended_at: float = 0.0
    requests: list[RequestRecord] = field(factory=list)
    lost_writes: list[LostWrite] = field(factory=list)

    @property
    def failed_requests(self) -> list[RequestRecord]:
        return [request for request in self.requests if not request.is_served]

    @property
    def failures_by_cause(self) -> dict[str, int]:
        return dict(Counter(request.outcome for request in self.failed_requests))

    @property
    def stale_reads(self) -> list[RequestRecord]:
        return [request for request in self.requests if request.outcome == STALE]

    @property
    def acknowledged_count(self) -> int:
        return sum(request.operation == "write" and request.is_served for request in self.requests)

    @property
    def longest_wait(self) -> float:
        """The duration of the slowest request, whether it was served or failed."""
        return max((request.duration for request in self.requests), default=0.0)

    @property
    def timeline(self) -> list[float]:
        """The times at which a request was served, in ascending order."""
        return sorted(request.ended_at for request in self.requests if request.is_served)

    @property
    def longest_gap(self) -> float:
        """The longest interval between `started_at` and `ended_at` in which no request was served."""
        return max(end - start for start, end in pairwise([self.started_at, *self.timeline, self.ended_at]))

    def to_json(self) -> str:
        return _converter.dumps(self)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        return _converter.loads(text, cls)

    def update_from_json(self, text: str | bytes) -> None:
        """Replace the contents, for a context manager that yields the result before its process ends."""
        loaded = self.from_json(text)
        for attribute in fields(LoadResult):
            setattr(self, attribute.name, getattr(loaded, attribute.name))

    def __repr__(self) -> str:
        causes = f" {self.failures_by_cause}" if self.failed_requests else ""
        return (
            f"{len(self.requests)} requests: {len(self.failed_requests)} failed{causes}, "
            f"{len(self.stale_reads)} stale, {len(self.lost_writes)} of {self.acknowledged_count} writes "
            f"lost, longest wait {self.longest_wait:.2f} s, longest gap {self.longest_gap:.2f} s"
        )
