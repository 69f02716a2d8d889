"""The state of a worker, and the rules that every kind of worker shares."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum

from attrs import field, frozen, validators

from roster.core.adapter import ClusterView, PodFetcher
from roster.core.pods import Pod
from roster.core.probes import MAX_DETAIL_LENGTH, NOT_PROBED, Member, ProbeError, ProbeResult, ProbeResults
from roster.core.verdict import Reason, ReasonKind, find_probe_errors

WORKER = "worker"
"""The name of the component."""


class WorkerStatus(StrEnum):
    READY = "READY"
    NOT_SERVING = "NOT_SERVING"
    """Its health check fails."""
    NOT_ROUTED = "NOT_ROUTED"
    """It is healthy, but not every frontend routes to it yet."""


class WorkerReasonKind(StrEnum):
    NOT_READY = "not-ready"
    NOT_ROUTED = "not-routed"


def _truncate(note: str) -> str:
    return note[:MAX_DETAIL_LENGTH]


@frozen
class WorkerState:
    state: WorkerStatus
    id: str = field(default="", validator=validators.max_len(100))
    """The id by which frontends know the worker, if they do."""
    note: str = field(default="", converter=_truncate)
    """Why it is not READY."""


class WorkerAdapter:
    """Evaluates workers. Each pod's daemon probes its own worker, and sets `result`."""

    components = (WORKER,)
    state_type = WorkerState
    reason_kinds = tuple(WorkerReasonKind)
    is_reported_by_daemon = True

    def __init__(self) -> None:
        self.result: ProbeResult = NOT_PROBED
        self.has_responded = False
        """Until the worker has responded once it is starting, which can take hours, and not faulty."""

    async def probe_component(self, pod: PodFetcher, component: str) -> ProbeResult:
        return self.result

    def get_pushed_results(self) -> ProbeResults:
        return {WORKER: self.result}

    def evaluate_cluster(self, members: Sequence[Member]) -> Iterator[Reason]:
        for member in members:
            worker = member.components[WORKER]
            if isinstance(worker, WorkerState) and worker.state is not WorkerStatus.READY:
                is_healthy = worker.state is WorkerStatus.NOT_ROUTED
                kind = WorkerReasonKind.NOT_ROUTED if is_healthy else WorkerReasonKind.NOT_READY
                yield Reason(kind, worker.note, member.pod, WORKER)

    def evaluate_readiness(self, view: ClusterView) -> Iterable[Reason]:
        return [*find_probe_errors([view.own_pod]), *self.evaluate_cluster([view.own_pod])]

    def evaluate_liveness(self, view: ClusterView) -> Mapping[str, Reason]:
        worker = view.own_pod.components[WORKER]
        if self.has_responded and isinstance(worker, ProbeError):
            return {WORKER: Reason(ReasonKind.NO_RESPONSE, worker.detail, view.own_pod.pod, WORKER)}
        return {}

    def explain_candidate(self, components: ProbeResults) -> str:
        return ""

    def get_warnings(self, pods: Collection[Pod]) -> Iterable[str]:
        return ()

    async def wait_until_drained(self) -> None:
        pass
