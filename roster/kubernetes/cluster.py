"""The daemon's pod source and event sink, implemented on the Kubernetes API."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import NoReturn

import trio

from roster.core.pods import Pod, Ports
from roster.kubernetes.api import ApiClient
from roster.kubernetes.pods import parse_pod
from roster.kubernetes.watch import Watch
from roster.synchronization import AutoResetEvent
from roster.text import format_timestamp

MAX_EVENT_MESSAGE_LENGTH = 1000
UPDATE_INTERVAL_PER_POD, MAX_UPDATE_INTERVAL = 0.01, 1.0
"""Each update takes time linear in the pods, so the events of a burst share one."""


class KubernetesCluster:
    def __init__(self, api: ApiClient, selector: str, ports: Ports) -> None:
        self._api = api
        self._pod_watch = Watch(api, "pods", {"labelSelector": selector}, partial(parse_pod, ports=ports))
        self.description = f"{selector} in namespace {api.namespace}"

    async def watch_pods(
        self, on_pods: Callable[[list[Pod], float], None], on_error: Callable[[str], None]
    ) -> NoReturn:
        latest: tuple[list[Pod], float] = [], 0.0
        changed = AutoResetEvent()

        def record_pods(pods: list[Pod], listed_at: float) -> None:
            nonlocal latest
            latest = pods, listed_at
            changed.set()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._pod_watch.run, record_pods, on_error)
            while True:
                await changed.wait_and_clear()
                on_pods(*latest)
                await trio.sleep(min(MAX_UPDATE_INTERVAL, UPDATE_INTERVAL_PER_POD * len(latest[0])))

    def relist_pods(self) -> None:
        self._pod_watch.relist()

    async def create_event(self, pod: Pod, reason: str, message: str, *, is_warning: bool) -> None:
        now = format_timestamp(datetime.now(UTC))
        pod_reference = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
        event = {
            "metadata": {"generateName": f"{pod.name}."},
            "involvedObject": pod_reference | {"namespace": self._api.namespace},
            "type": "Warning" if is_warning else "Normal",
            "reason": reason,
            "message": message[:MAX_EVENT_MESSAGE_LENGTH],
            "source": {"component": "roster"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        await self._api.send_request(
            "create events", self._api.build_path("events"), method="POST", body=event
        )
