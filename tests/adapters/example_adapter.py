"""An adapter for a service that is not HSDS: job workers that forward jobs to each other."""

from functools import partial

from attrs import frozen

from roster.core.probes import ProbeError
from roster.core.verdict import Reason, ReasonKind
from roster.serialization import decode


@frozen
class WorkerState:
    id: str
    is_stalled: bool
    job_count: int
    routes: tuple[str, ...]
    """The pods to which it forwards jobs."""


class WorkerAdapter:
    components = ("worker",)
    state_type = WorkerState
    reason_kinds = ("stalled",)
    is_reported_by_daemon = False

    def __init__(self, snapshot):
        self._snapshot = snapshot

    async def probe_component(self, pod, component):
        return await pod.fetch(component, "/state", partial(decode, expected_type=WorkerState))

    def get_pushed_results(self):
        return {}

    def evaluate_cluster(self, members):
        for member in members:
            state = member.components["worker"]
            if isinstance(state, WorkerState) and state.is_stalled:
                yield Reason("stalled", "takes no jobs", member.pod, "worker")

    def evaluate_readiness(self, view):
        yield from self.evaluate_liveness(view).values()
        for member in () if view.is_admitted else view.members:
            state = member.components["worker"]
            if isinstance(state, ProbeError) or view.own_pod.pod not in state.routes:
                yield Reason(ReasonKind.CANDIDATE, "has no route to this pod", member.pod, "worker")

    def evaluate_liveness(self, view):
        state = view.own_pod.components["worker"]
        if isinstance(state, ProbeError):
            return {"worker": Reason(ReasonKind.NO_RESPONSE, state.detail, view.own_pod.pod, "worker")}
        return {reason.component: reason for reason in self.evaluate_cluster([view.own_pod])}

    def explain_candidate(self, components):
        return ""

    def get_warnings(self, pods):
        return ()

    async def wait_until_drained(self):
        def is_idle():
            state = self._snapshot.report.components["worker"]
            return isinstance(state, ProbeError) or state.job_count == 0

        await self._snapshot.updated.wait_until(is_idle)
