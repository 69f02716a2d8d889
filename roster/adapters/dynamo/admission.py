"""Decides whether a worker may turn ready, from what each frontend has done. No I/O and no clock."""

from collections.abc import Collection
from typing import NamedTuple

from roster.adapters.dynamo.frontend import Outcome, RoutingResult
from roster.core.pods import Pod

UNREADY_FRONTEND_TIMEOUT = 30.0
"""How long a frontend that is not Ready delays admission. It may be about to serve, or may never start."""
DIAGNOSIS_DELAY = 10.0
"""Registration normally takes a few seconds. After this long the reason adds the likely cause."""


class FrontendKey(NamedTuple):
    """Identifies one process of a frontend. What it has registered does not survive a restart."""

    uid: str
    restart_count: int

    @classmethod
    def from_pod(cls, pod: Pod) -> FrontendKey:
        return cls(pod.uid, pod.restart_count)


class Admission:
    """The admission of one process of a worker. Once granted, no frontend can revoke it."""

    def __init__(self, now: float) -> None:
        self.is_granted = False
        self._started_at = now
        self._results: dict[FrontendKey, RoutingResult] = {}
        self._unready_since: dict[str, float] = {}

    def is_routed_by(self, frontend: Pod) -> bool:
        result = self._results.get(FrontendKey.from_pod(frontend))
        return result is not None and result.outcome is Outcome.ROUTED

    def record_result(self, frontend: Pod, result: RoutingResult) -> None:
        if not self.is_routed_by(frontend):
            self._results[FrontendKey.from_pod(frontend)] = result

    def evaluate(self, frontends: Collection[Pod], description: str, now: float) -> str:
        """Return why the worker is not admitted, or "" if it is. `frontends` are addressable."""
        if self.is_granted:
            return ""
        frontends = sorted((pod for pod in frontends if not pod.is_terminating), key=lambda pod: pod.name)
        self._unready_since = {
            pod.uid: self._unready_since.get(pod.uid, now) for pod in frontends if not pod.is_ready
        }
        if not frontends:
            return f"no frontend matches {description}: start one, or correct --frontend-selector"
        pending = [pod for pod in frontends if not self.is_routed_by(pod)]
        if len(pending) < len(frontends):
            pending = [
                p for p in pending if now < self._unready_since.get(p.uid, now) + UNREADY_FRONTEND_TIMEOUT
            ]
        self.is_granted = not pending
        if not pending:
            return ""
        suffix = f" (and {len(pending) - 1} more frontends)" if pending[1:] else ""
        return f"frontend {pending[0].name}{suffix} {self._explain(pending[0], now)}"

    def _explain(self, frontend: Pod, now: float) -> str:
        is_overdue = now >= self._started_at + DIAGNOSIS_DELAY
        match self._results.get(FrontendKey.from_pod(frontend)):
            case RoutingResult(Outcome.UNREACHABLE, detail):
                return detail
            case RoutingResult(Outcome.PINNING_IGNORED):
                return "ignores worker pinning: unset DYN_DISABLE_FRONTEND_NVEXT on the frontends"
            case RoutingResult(Outcome.NOT_LISTED) if is_overdue:
                return (
                    "does not list this worker. In pod mode Kubernetes discovery lists only Ready pods: "
                    "set DYN_KUBE_DISCOVERY_MODE=container on frontends and workers"
                )
            case RoutingResult(Outcome.NOT_COMMITTED, detail, namespace) if is_overdue and namespace:
                return (
                    f"lists this worker but does not route to it ({detail}). It refuses a worker whose "
                    f"model card differs from the others' in the namespace {namespace}: give this revision "
                    "its own DYN_NAMESPACE_WORKER_SUFFIX"
                )
            case RoutingResult(Outcome.NOT_COMMITTED, detail) if is_overdue:
                return (
                    f"lists this worker but does not route to it yet ({detail}). It must first download the "
                    "model's files from the worker's DYN_SYSTEM_PORT: see its log"
                )
            case RoutingResult(Outcome.NOT_COMMITTED, detail):
                return f"lists this worker but does not route to it yet ({detail})"
            case _:
                return "does not list this worker yet"
