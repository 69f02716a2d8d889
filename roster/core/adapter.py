"""The interface between the daemon and a service, and the evaluation that is the same for all services."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Protocol

from attrs import frozen

from roster.core.pods import Pod
from roster.core.probes import ComponentState, Member, ProbeError, ProbeResult, ProbeResults
from roster.core.verdict import Reason, ReasonKind, Verdict, find_probe_errors


class PodFetcher(Protocol):
    """HTTP access to one pod."""

    async def fetch[T](self, port_name: str, path: str, parse: Callable[[bytes], T]) -> T | ProbeError:
        """GET `path` within a timeout. Any failure, a DecodeError from `parse` included, is a ProbeError."""


@frozen
class ClusterView:
    """What one daemon knows when it decides on its own pod."""

    own_pod: Member
    """Its own components, whether or not the pod is a member."""
    members: Sequence[Member]
    reasons: Sequence[Reason]
    """Of the cluster's verdict."""
    is_admitted: bool = False
    """The pod has been ready since the daemon started."""


class ServiceAdapter(Protocol):
    """All that the daemon knows of a service. The `evaluate` methods do no I/O."""

    @property
    def components(self) -> Sequence[str]:
        """The names of a pod's components. They are keys in the JSON, and name the `/livez` endpoints."""

    @property
    def state_type(self) -> type[ComponentState]: ...

    @property
    def reason_kinds(self) -> Sequence[str]:
        """The kinds that `evaluate_cluster` adds to ReasonKind, causes before symptoms."""

    @property
    def is_reported_by_daemon(self) -> bool:
        """True if only a pod's own daemon can probe its components, so that peers read its report."""

    async def probe_component(self, pod: PodFetcher, component: str) -> ProbeResult:
        """Probe a component of this pod or of a peer. Never raise for what the pod does or returns."""

    def get_pushed_results(self) -> ProbeResults:
        """Return the state of those components of this pod that report it without being probed."""

    def evaluate_cluster(self, members: Sequence[Member]) -> Iterable[Reason]:
        """Return what is wrong with the components that responded, whatever the order of `members`."""

    def evaluate_readiness(self, view: ClusterView) -> Iterable[Reason]:
        """Return why the pod must not receive traffic. The daemon adds the failure of not being a member."""

    def evaluate_liveness(self, view: ClusterView) -> Mapping[str, Reason]:
        """Return the components that a restart would repair. Each fails once that has lasted its timeout."""

    def explain_candidate(self, components: ProbeResults) -> str:
        """Return why a pod with these components cannot become a member, or "" if nothing shows that."""

    def get_warnings(self, pods: Collection[Pod]) -> Iterable[str]:
        """Return conditions that need attention but do not affect the verdict."""

    async def wait_until_drained(self) -> None:
        """Return once the pod's components no longer need the daemon. It is called at SIGTERM."""


def build_verdict(
    adapter: ServiceAdapter, members: Sequence[Member], cluster_reasons: Iterable[Reason] = ()
) -> Verdict:
    """Return READY only if there is a member and no reason. Reasons are sorted with causes first."""
    reasons = [*cluster_reasons, *find_probe_errors(members), *adapter.evaluate_cluster(members)]
    if not members and not reasons:
        reasons.append(Reason(ReasonKind.EMPTY, "the cluster has no member"))
    ranks = {kind: rank for rank, kind in enumerate((*ReasonKind, *adapter.reason_kinds))}
    return Verdict(tuple(sorted(reasons, key=lambda reason: (ranks.get(reason.kind, -1), str(reason)))))
