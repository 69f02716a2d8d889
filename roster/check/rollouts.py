"""Predicts whether a workload's rolling update gets stuck, or leaves no pod serving."""

from collections.abc import Mapping
from enum import Enum, auto

from attrs import frozen

from roster.check import programs
from roster.check.objects import Autoscaler, ObjectReference, VolumeClaim, Workload
from roster.check.placement import Conflict, build_attachment_conflict
from roster.check.strategies import Controller, Strategy


class Gap(Enum):
    NO_POD = auto()
    ONE_NEW_POD = auto()  # The only pod left has just turned Ready.


@frozen
class Rollout:
    """A rolling update at the workload's minimum replica count. That of a DaemonSet is on one node."""

    workload: Workload
    strategy: Strategy
    replicas: int
    autoscaler: Autoscaler | None
    conflicts: tuple[Conflict, ...]
    unknown_claims: tuple[ObjectReference, ...]  # Not in the input, so they may be exclusive.

    @property
    def unavailable_count(self) -> int:
        return self.strategy.compute_unavailable_count(self.replicas)

    @property
    def dynamo_worker_type(self) -> str:
        return programs.get_dynamo_worker_type(self.workload.pod_spec.containers)

    def find_blocking_conflict(self) -> Conflict | None:
        """Return the most certain conflict that the old pods which the strategy stops do not resolve."""
        conflicts = (
            conflict for conflict in self.conflicts if self.unavailable_count < self._count_holders(conflict)
        )
        return max(conflicts, key=lambda conflict: conflict.is_certain, default=None)

    def find_gap(self) -> Gap | None:
        unavailable_count, controller = self.unavailable_count, self.strategy.controller
        remaining_count = self.replicas - unavailable_count
        if remaining_count > 1 or self.strategy.partition:
            return None
        # A DaemonSet has pods on other nodes. Argo keeps the old revision for scaleDownDelaySeconds.
        if controller in (Controller.DAEMON_SET, Controller.ARGO_PARALLEL):
            return None
        # Stopping as many pods as a conflict requires is the remedy for a stuck rollout, not a fault.
        is_required = any(
            unavailable_count == self._count_holders(conflict)
            for conflict in self.conflicts
            if conflict.volume or self.strategy.supports_surge
        )
        if not remaining_count:
            return None if is_required else Gap.NO_POD
        if self.strategy.has_ready_delay or programs.uses_roster_readiness(self.workload.pod_spec):
            return None
        # Frontends route to a Dynamo worker seconds after it turns Ready, so a surge does not cover it.
        if self.dynamo_worker_type:
            return Gap.ONE_NEW_POD
        is_exempt = is_required or controller is Controller.GROVE
        return None if is_exempt or self.strategy.compute_surge_count(self.replicas) else Gap.ONE_NEW_POD

    def _count_holders(self, conflict: Conflict) -> int:
        """Return how many old pods must stop before a new one is sure to start."""
        return self.replicas if conflict.volume else 1


def build_rollout(
    workload: Workload,
    strategy: Strategy,
    replicas: int,
    autoscaler: Autoscaler | None,
    claim_by_reference: Mapping[ObjectReference, VolumeClaim],
) -> Rollout:
    placement = workload.placement
    conflicts, unknown_claims = list(placement.conflicts), []
    for name in placement.claim_names:
        reference = ObjectReference(workload.metadata.reference.namespace, "PersistentVolumeClaim", name)
        if not (claim := claim_by_reference.get(reference)):
            unknown_claims.append(reference)
        elif "ReadWriteOncePod" in claim.access_modes:
            cause = f"waits for {reference}, which is ReadWriteOncePod"
            conflicts.append(Conflict(cause, is_certain=True, volume=str(reference)))
        elif claim.access_modes == {"ReadWriteOnce"} and not placement.is_single_node:
            conflicts.append(build_attachment_conflict(str(reference)))
    return Rollout(workload, strategy, replicas, autoscaler, tuple(conflicts), tuple(unknown_claims))
