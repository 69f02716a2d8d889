"""The daemon's configuration, and its interface to the orchestrator."""

from collections.abc import Callable
from enum import StrEnum
from typing import NoReturn, Protocol

from attrs import frozen

from roster import defaults
from roster.core.pods import Pod, Ports


class Mode(StrEnum):
    OBSERVE = "observe"
    LEAD = "lead"


@frozen(kw_only=True)
class DaemonSettings:
    pod_name: str
    ports: Ports
    mode: Mode = Mode.OBSERVE
    service: str = ""
    """As it appears in the status. Empty for the default service."""
    bind_address: str | None = None
    liveness_timeout: float = defaults.LIVENESS_TIMEOUT


class PodSource(Protocol):
    description: str
    """Which pods are selected, for messages."""

    async def watch_pods(
        self, on_pods: Callable[[list[Pod], float], None], on_error: Callable[[str], None]
    ) -> NoReturn:
        """Deliver all selected pods on each change, with the time of the last list. "" ends an error."""

    def relist_pods(self) -> None: ...


class EventSink(Protocol):
    async def create_event(self, pod: Pod, reason: str, message: str, *, is_warning: bool) -> None:
        """Raise ApiError on failure."""


class Cluster(PodSource, EventSink, Protocol):
    pass
