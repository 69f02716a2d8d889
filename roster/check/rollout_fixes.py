"""Chooses the fix for a rollout by predicting each candidate, so that a fix causes no other fault."""

from collections.abc import Iterator

from attrs import evolve

from roster.check.dynamo import MAX_SURGE_ANNOTATION, MAX_UNAVAILABLE_ANNOTATION, STRATEGY_ANNOTATION
from roster.check.rollouts import Gap, Rollout
from roster.check.strategies import ONE, ZERO, Controller, Strategy

RECOMMENDED_REPLICAS = 3
RECOMMENDED_READY_DELAY = 10

_LIMITS = "{{maxUnavailable: {0}, maxSurge: {1}}}"
_SETTING_BY_CONTROLLER = {
    Controller.DEPLOYMENT: f"spec.strategy.rollingUpdate to {_LIMITS}",
    Controller.STATEFUL_SET: "spec.updateStrategy.rollingUpdate to {{maxUnavailable: {0}, partition: 0}}",
    Controller.DAEMON_SET: f"spec.updateStrategy.rollingUpdate to {_LIMITS}",
    Controller.ARGO_CANARY: (
        "spec.strategy.canary.maxUnavailable to {0}, and spec.strategy.canary.maxSurge to {1}"
    ),
    Controller.ARGO_PARALLEL: "spec.strategy to {{canary: " + _LIMITS + "}}",
    Controller.DYNAMO_OPERATOR: (
        f'the annotation {MAX_UNAVAILABLE_ANNOTATION} to "{{0}}", '
        f'and the annotation {MAX_SURGE_ANNOTATION} to "{{1}}"'
    ),
}
_DOWNTIME_SETTING_BY_CONTROLLER = {
    Controller.DEPLOYMENT: "spec.strategy to {type: Recreate, rollingUpdate: null}",
    Controller.STATEFUL_SET: "spec.updateStrategy to {type: OnDelete, rollingUpdate: null}",
    Controller.DYNAMO_OPERATOR: f"the annotation {STRATEGY_ANNOTATION} to Recreate",
}


def recommend_fix(rollout: Rollout, tolerated_gap: Gap | None = None) -> str:
    """Describe the smallest change after which `rollout` is not stuck and has no gap but `tolerated_gap`."""
    plans = (
        plan
        for plan in _iter_plans(rollout)
        if not plan.find_blocking_conflict() and plan.find_gap() in (None, tolerated_gap)
    )
    plan = next(plans)
    change = _describe_change(rollout, plan)
    if not (conditions := list(_iter_conditions(rollout, plan))):
        has_downtime = (
            plan.workload.replicas and plan.unavailable_count == plan.replicas and not tolerated_gap
        )
        caveat = " Each update then has a short downtime." if has_downtime else ""
        return f"{change[0].upper()}{change[1:]}.{caveat}"
    fix = f"If {' and '.join(conditions)}, {change}."
    if rollout.replicas > 1:
        fallback = next(plan for plan in plans if not plan.strategy.compute_surge_count(plan.replicas))
        return f"{fix} Otherwise {_describe_change(rollout, fallback)}."
    setting = _DOWNTIME_SETTING_BY_CONTROLLER.get(rollout.strategy.controller)
    # A server-side apply cannot remove a defaulted rollingUpdate, so the API server would reject the setting.
    if setting and not rollout.strategy.is_implicit:
        return f"{fix} Otherwise accept the downtime: set {setting}."
    return fix


def _iter_plans(rollout: Rollout) -> Iterator[Rollout]:
    """Yield candidates from the smallest change on. The last has neither a gap nor a blocking conflict."""
    current = rollout.strategy
    strategies = [] if current.is_implicit else [current]
    if current.controller is not Controller.GROVE:
        limits = [(ZERO, ONE), (ONE, ZERO)] if current.supports_surge else [(ONE, ZERO)]
        is_parallel = current.controller is Controller.ARGO_PARALLEL
        base = evolve(current, controller=Controller.ARGO_CANARY) if is_parallel else current
        strategies += [
            evolve(base, max_unavailable=max_unavailable, max_surge=max_surge, is_implicit=False)
            for max_unavailable, max_surge in limits
        ]
    if not (current.has_ready_delay or rollout.workload.metadata.reference.component):
        strategies += [evolve(strategy, has_ready_delay=True) for strategy in strategies]
    for replicas in rollout.replicas, max(rollout.replicas, RECOMMENDED_REPLICAS):
        # No strategy lets several replicas share an exclusive volume.
        conflicts = tuple(conflict for conflict in rollout.conflicts if replicas == 1 or not conflict.volume)
        for strategy in strategies:
            yield evolve(rollout, strategy=strategy, replicas=replicas, conflicts=conflicts)


def _iter_conditions(rollout: Rollout, plan: Rollout) -> Iterator[str]:
    """Yield what `plan` requires and the input does not show."""
    if plan.replicas > rollout.replicas and not rollout.workload.metadata.reference.component:
        yield "the application can run as several replicas"
    if plan.strategy.compute_surge_count(plan.replicas):
        for claim in rollout.unknown_claims:
            yield f"two pods can mount {claim}"
        containers = rollout.workload.pod_spec.containers
        for device in sorted({device for container in containers for device in container.devices}):
            yield f"the cluster has a spare {device}"


def _describe_change(rollout: Rollout, plan: Rollout) -> str:
    settings = []
    if rollout.strategy.is_implicit or _get_limits(plan.strategy) != _get_limits(rollout.strategy):
        settings.append(
            _SETTING_BY_CONTROLLER[rollout.strategy.controller].format(*_get_limits(plan.strategy))
        )
    if plan.strategy.has_ready_delay != rollout.strategy.has_ready_delay:
        settings.append(f"spec.minReadySeconds to {RECOMMENDED_READY_DELAY}")
    if plan.replicas != rollout.replicas:
        field = (
            f"the minimum of {rollout.autoscaler.metadata.reference}" if rollout.autoscaler else "replicas"
        )
        settings.append(f"{field} to {plan.replicas}")
    steps = [f"set {', and '.join(settings)}"] if settings else []
    if len(plan.conflicts) < len(rollout.conflicts):
        volumes = " and ".join(conflict.volume for conflict in rollout.conflicts if conflict.volume)
        steps.insert(0, f"move the data of {volumes} to ReadWriteMany storage")
    return ", and ".join(steps)


def _get_limits(strategy: Strategy) -> tuple[object, object]:
    return strategy.max_unavailable, strategy.max_surge
