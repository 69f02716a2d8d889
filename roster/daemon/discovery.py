"""The selected pods, this pod among them, and the health of the daemon's use of the API."""

from collections.abc import Mapping
from math import inf
from typing import NoReturn

import structlog

from roster.core.pods import Pod, Slot, build_observed_slots
from roster.core.verdict import Reason, ReasonKind
from roster.daemon.metrics import Metrics
from roster.daemon.settings import PodSource
from roster.synchronization import AutoResetEvent

log = structlog.get_logger()


class Discovery:
    def __init__(
        self, source: PodSource, pod_name: str, metrics: Metrics, inputs_changed: AutoResetEvent
    ) -> None:
        self._source, self._pod_name = source, pod_name
        self._metrics, self._inputs_changed = metrics, inputs_changed
        self.pods: Mapping[str, Pod] = {}
        """By UID. It is replaced, never modified, so that a change is cheap to detect."""
        self.observed_slots: tuple[Slot, ...] = ()
        self.listed_at = -inf
        self.uid = ""
        """Fixed once it is found, because a StatefulSet gives this pod's name to its replacement."""
        self.api_errors: dict[str, str] = {}

    @property
    def own_pod(self) -> Pod | None:
        return self.pods.get(self.uid)

    async def run(self) -> NoReturn:
        await self._source.watch_pods(self._handle_pods, lambda error: self.set_watch_error("pods", error))

    def relist_pods(self) -> None:
        self._source.relist_pods()

    def get_cluster_reasons(self) -> list[Reason]:
        description = self._source.description
        if self.listed_at == -inf:
            return [
                Reason(ReasonKind.DISCOVERY, self.api_errors.get("pods", "the pods have not been listed yet"))
            ]
        if not self.pods:
            return [Reason(ReasonKind.EMPTY, f"no pod matches {description}")]
        if not self.uid:
            detail = f"this pod is not among those that match {description}"
            return [Reason(ReasonKind.DISCOVERY, detail, self._pod_name)]
        return []

    def set_watch_error(self, resource: str, error: str) -> None:
        self._metrics.watch_healthy.labels(resource).set(not error)
        self._metrics.watch_errors.labels(resource).inc(bool(error))
        self.set_api_error(resource, error)

    def set_api_error(self, operation: str, error: str) -> None:
        """An `error` of "" records that `operation` works."""
        if error == self.api_errors.get(operation, ""):
            return
        if error:
            self.api_errors[operation] = error
            log.warning("api failing", use=operation, cause=error)
        else:
            del self.api_errors[operation]
            log.info("api recovered", use=operation)
        self._inputs_changed.set()

    def _handle_pods(self, pods: list[Pod], listed_at: float) -> None:
        if self.listed_at == -inf or not self.uid:
            self.uid = next((pod.uid for pod in pods if pod.name == self._pod_name), self.uid)
        self.pods, self.listed_at = {pod.uid: pod for pod in pods}, listed_at
        self.observed_slots = build_observed_slots(pods)
        self._inputs_changed.set()
