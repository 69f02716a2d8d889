"""The Kubernetes objects that the rules evaluate."""

from typing import NamedTuple

from attrs import frozen

from roster.check.findings import SourceLocation
from roster.check.placement import Placement
from roster.check.pods import PodSpec
from roster.check.scaling import DisruptionLimit
from roster.check.selectors import Labels, Selector
from roster.check.strategies import Strategy


class ObjectReference(NamedTuple):
    namespace: str
    kind: str
    name: str
    component: str = ""  # Each component of a DynamoGraphDeployment is a workload.

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


@frozen
class Metadata:
    reference: ObjectReference
    controller: ObjectReference | None
    ignored_rules: frozenset[str]
    is_stored: bool  # It came from the API server, which has filled in the defaults.


@frozen(eq=False)
class Workload:
    metadata: Metadata
    labels: Labels  # The pod template's labels.
    pod_spec: PodSpec
    placement: Placement
    containers_location: SourceLocation
    replicas: int | None  # Long-running replicas: 0 for a job, None (unknown) for a DaemonSet.
    replicas_location: SourceLocation | None = None  # None unless the manifest sets `replicas`.
    strategy: Strategy | None = None  # None unless updates are rolling.
    pods_per_replica: int = 1
    has_injection: bool = False  # It asks an admission webhook to add containers.


@frozen(eq=False)
class ReferencingRollout:
    """An Argo Rollout that takes its pod template from `target`."""

    metadata: Metadata
    target: ObjectReference
    scales_down_target: bool
    replicas: int
    replicas_location: SourceLocation | None
    strategy: Strategy


class TargetPort(NamedTuple):
    location: SourceLocation
    port: int | str
    protocol: str


@frozen(eq=False)
class Service:
    metadata: Metadata
    selector: Selector | None  # None if Kubernetes does not manage its endpoints.
    ignores_readiness: bool
    target_ports: tuple[TargetPort, ...]


@frozen(eq=False)
class DisruptionBudget:
    metadata: Metadata
    location: SourceLocation
    selector_location: SourceLocation
    selector: Selector | None
    limit: DisruptionLimit


@frozen(eq=False)
class Autoscaler:
    metadata: Metadata
    target: ObjectReference
    min_replicas: int


@frozen(eq=False)
class VolumeClaim:
    metadata: Metadata
    access_modes: frozenset[str]


@frozen
class SkippedObject:
    kind: str


type KubernetesObject = Workload | ReferencingRollout | Service | DisruptionBudget | Autoscaler | VolumeClaim
