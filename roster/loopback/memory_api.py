"""An in-process substitute for the Kubernetes API: pods, the table and Events."""

from collections.abc import Callable
from typing import NoReturn

import trio

from roster.core.pods import Pod
from roster.core.revision import Revision
from roster.kubernetes.api import ApiError
from roster.sharding.formats import deserialize_versioned, serialize_versioned
from roster.sharding.table import Table
from roster.synchronization import Condition

_UNREACHABLE = "the API is unreachable"


class MemoryApi:
    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        self.table: Table | None = None
        self.resource_version = 0
        self.pause_note = self.history = ""
        self.events: list[tuple[str, str]] = []
        """The reason and the message of each Event."""
        self.disconnected_pod_names: set[str] = set()
        self.changed = Condition()

    def put_pod(self, pod: Pod) -> None:
        self.pods[pod.name] = pod
        self.changed.notify_all()

    def remove_pod(self, name: str) -> None:
        del self.pods[name]
        self.changed.notify_all()

    def store_table(self, table: Table | None) -> None:
        self.table, self.resource_version = table, self.resource_version + 1
        self.changed.notify_all()

    def set_pause_note(self, note: str) -> None:
        self.pause_note = note
        self.store_table(self.table)

    def disconnect_pods(self, *names: str) -> None:
        """Make these pods, and no others, unable to reach the API."""
        self.disconnected_pod_names = set(names)
        self.changed.notify_all()


class MemoryApiClient:
    """One daemon's pod source, event sink and table store."""

    description = "the pods on this machine"
    name = "memory"

    def __init__(self, api: MemoryApi, pod_name: str) -> None:
        self._api, self._pod_name = api, pod_name

    async def watch_pods(
        self, on_pods: Callable[[list[Pod], float], None], on_error: Callable[[str], None]
    ) -> NoReturn:
        await self._run_watch(lambda: on_pods(list(self._api.pods.values()), trio.current_time()), on_error)

    def relist_pods(self) -> None:
        self._api.changed.notify_all()

    async def create_event(self, pod: Pod, reason: str, message: str, *, is_warning: bool) -> None:
        await self._connect()
        self._api.events.append((reason, message))

    async def watch(
        self, on_change: Callable[[str | None, Revision], None], on_error: Callable[[str], None]
    ) -> NoReturn:
        await self._run_watch(lambda: on_change(*self._get_table_text()), on_error)

    async def read(self) -> tuple[str | None, Revision]:
        await self._connect()
        return self._get_table_text()

    async def write(self, text: str, history: str, expected_version: str) -> Revision | None:
        await self._connect()
        if expected_version != str(self._api.resource_version):
            return None
        self._api.history = history
        self._api.store_table(deserialize_versioned(text, Table))
        return self._get_table_text()[1]

    def _get_table_text(self) -> tuple[str | None, Revision]:
        api = self._api
        revision = Revision(str(api.resource_version), api.pause_note, api.history)
        return serialize_versioned(api.table) if api.table else None, revision

    async def _connect(self) -> None:
        await trio.lowlevel.checkpoint()
        if self._pod_name in self._api.disconnected_pod_names:
            raise ApiError(_UNREACHABLE)

    async def _run_watch(self, deliver: Callable[[], None], on_error: Callable[[str], None]) -> NoReturn:
        while True:
            is_reachable = self._pod_name not in self._api.disconnected_pod_names
            on_error("" if is_reachable else _UNREACHABLE)
            if is_reachable:
                deliver()
            await self._api.changed.wait()
