"""The objects of one environment, indexed by the references and selectors between them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from attrs import evolve, frozen

from roster.check.objects import (
    Autoscaler,
    DisruptionBudget,
    KubernetesObject,
    ObjectReference,
    ReferencingRollout,
    Service,
    VolumeClaim,
    Workload,
)
from roster.check.rollouts import Rollout, build_rollout
from roster.check.selectors import LabelIndex, Selector


@frozen
class ServiceGroup:
    """Services that differ in nothing that decides which pods get their traffic."""

    services: list[Service]
    workloads: list[Workload]
    target_ports: frozenset[int | str]


class Inventory:
    def __init__(self, objects: Sequence[KubernetesObject]) -> None:
        self.objects = objects
        self.budgets = [item for item in objects if isinstance(item, DisruptionBudget)]
        self.autoscaler_by_target = {item.target: item for item in objects if isinstance(item, Autoscaler)}

        workloads = [item for item in objects if isinstance(item, Workload)]
        self.workload_by_reference = {workload.metadata.reference: workload for workload in workloads}
        self.unresolved_rollouts: list[ReferencingRollout] = []
        replaced_references = set()
        for rollout in (item for item in objects if isinstance(item, ReferencingRollout)):
            if not (target := self.workload_by_reference.get(rollout.target)):
                self.unresolved_rollouts.append(rollout)
                continue
            workloads.append(_apply_template(rollout, target))
            self.workload_by_reference[rollout.metadata.reference] = workloads[-1]
            if rollout.scales_down_target or not (target.replicas and target.replicas_location):
                replaced_references.add(rollout.target)

        # A cluster dump also contains each Deployment's ReplicaSets and pods, which must not count twice.
        self.workloads = [
            workload
            for workload in workloads
            if workload.metadata.controller not in self.workload_by_reference
            and workload.metadata.reference not in replaced_references
        ]
        self._index_by_namespace: defaultdict[str, LabelIndex[Workload]] = defaultdict(LabelIndex)
        for workload in self.workloads:
            self._index_by_namespace[workload.metadata.reference.namespace].add(workload.labels, workload)

    @cached_property
    def service_groups(self) -> list[ServiceGroup]:
        services_by_scope: defaultdict[tuple[str, Selector | None, bool], list[Service]] = defaultdict(list)
        for item in self.objects:
            if isinstance(item, Service):
                scope = item.metadata.reference.namespace, item.selector, item.ignores_readiness
                services_by_scope[scope].append(item)
        return [
            ServiceGroup(
                services,
                self.select_workloads(namespace, selector),
                frozenset(target.port for service in services for target in service.target_ports),
            )
            for (namespace, selector, _), services in services_by_scope.items()
        ]

    @cached_property
    def service_groups_by_workload(self) -> dict[Workload, list[ServiceGroup]]:
        """The Services that route to a workload's pods only while they are Ready."""
        groups_by_workload = defaultdict(list)
        for group in self.service_groups:
            for workload in () if group.services[0].ignores_readiness else group.workloads:
                groups_by_workload[workload].append(group)
        return groups_by_workload

    @cached_property
    def rollouts(self) -> list[Rollout]:
        claims = {item.metadata.reference: item for item in self.objects if isinstance(item, VolumeClaim)}
        return [
            build_rollout(
                workload,
                workload.strategy,
                self.get_min_replicas(workload) or 1,
                self.autoscaler_by_target.get(workload.metadata.reference),
                claims,
            )
            for workload in self.workloads
            if workload.strategy
        ]

    def select_workloads(self, namespace: str, selector: Selector | None) -> list[Workload]:
        return [] if selector is None else self._index_by_namespace[namespace].select_items(selector)

    def get_min_replicas(self, workload: Workload) -> int | None:
        """Return `replicas`, or the autoscaler's minimum (at least 1) if `replicas` is not 0."""
        if workload.replicas and (autoscaler := self.autoscaler_by_target.get(workload.metadata.reference)):
            return max(autoscaler.min_replicas, 1)
        return workload.replicas

    def is_bare_pod(self, reference: ObjectReference) -> bool:
        return reference.kind == "Pod" and not self.workload_by_reference[reference].metadata.controller

    def get_owner(self, pod: Workload) -> Workload:
        """Return the top-level owner of `pod`: its controller's controller, its controller, or itself."""
        parent = self.workload_by_reference.get(pod.metadata.controller or pod.metadata.reference, pod)
        return self.workload_by_reference.get(parent.metadata.controller or parent.metadata.reference, parent)


def _apply_template(rollout: ReferencingRollout, target: Workload) -> Workload:
    ignored_rules = rollout.metadata.ignored_rules | target.metadata.ignored_rules
    return evolve(
        target,
        metadata=evolve(rollout.metadata, ignored_rules=ignored_rules),
        replicas=rollout.replicas,
        replicas_location=rollout.replicas_location,
        strategy=rollout.strategy,
    )
