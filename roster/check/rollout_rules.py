"""The rules for update strategies and replica counts."""

from collections.abc import Iterator

from roster.check import programs
from roster.check.findings import Severity
from roster.check.inventory import Inventory
from roster.check.rollout_fixes import recommend_fix
from roster.check.rollouts import Gap, Rollout
from roster.check.strategies import Controller
from roster.check.violations import Violation, get_severity


def check_rollout_gap(inventory: Inventory) -> Iterator[Violation]:
    for rollout in _iter_active_rollouts(inventory):
        if not (gap := rollout.find_gap()):
            continue
        fix, severity = recommend_fix(rollout), _get_gap_severity(rollout, gap)
        if gap is Gap.ONE_NEW_POD and rollout.dynamo_worker_type not in ("", "prefill"):
            fix += " Or add roster's sidecar, which keeps a worker unready until frontends route to it."
        elif gap is Gap.ONE_NEW_POD and programs.runs_hsds(rollout.workload.pod_spec):
            fix += " Or probe readiness at roster's /readyz."
        yield Violation(
            rollout.workload, rollout.strategy.location, _describe_gap(rollout, gap), fix, severity
        )


def check_rollout_stuck(inventory: Inventory) -> Iterator[Violation]:
    for rollout in _iter_active_rollouts(inventory):
        if conflict := rollout.find_blocking_conflict():
            kept_pods = "old pods keep running" if rollout.unavailable_count else "no old pod stops"
            problem = (
                f"A rolling update {'will' if conflict.is_certain else 'may'} never finish: "
                f"{kept_pods} until a new one is Ready, and a new pod {conflict.cause}."
            )
            fix, severity = recommend_fix(rollout), get_severity(conflict.is_certain)
            yield Violation(rollout.workload, rollout.strategy.location, problem, fix, severity)


def check_strategy_implicit(inventory: Inventory) -> Iterator[Violation]:
    for rollout in inventory.rollouts:
        workload, strategy = rollout.workload, rollout.strategy
        # rollout-stuck has the same fix.
        if not strategy.is_implicit or (workload.replicas and rollout.find_blocking_conflict()):
            continue
        fix = recommend_fix(rollout, tolerated_gap=rollout.find_gap())
        if strategy.supports_surge and rollout.unavailable_count and not rollout.conflicts:
            problem = "The strategy is left to defaults, which may stop old pods before new ones serve."
            yield Violation(workload, strategy.location, problem, fix)
        else:
            problem = "The strategy is left to defaults, which suit the workload at its smallest size."
            yield Violation(workload, strategy.location, problem, fix, "note")


def check_replicas_with_autoscaler(inventory: Inventory) -> Iterator[Violation]:
    for workload in inventory.workloads:
        autoscaler = inventory.autoscaler_by_target.get(workload.metadata.reference)
        # `replicas: 0` is how an autoscaler is turned off, and a stored object always has the field.
        if (
            autoscaler
            and workload.replicas
            and workload.replicas_location
            and not workload.metadata.is_stored
        ):
            problem = (
                f"Each apply resets the size that {autoscaler.metadata.reference} has chosen "
                f"to {workload.replicas}, or fails with a field conflict."
            )
            fix = (
                "Remove spec.replicas. The apply that removes it can scale a running workload to 1; "
                "`kubectl apply edit-last-applied` prevents that for a client-side apply."
            )
            yield Violation(workload, workload.replicas_location, problem, fix)


def _iter_active_rollouts(inventory: Inventory) -> Iterator[Rollout]:
    """Yield the rollouts that replace at least one pod."""
    return (
        rollout
        for rollout in inventory.rollouts
        if rollout.workload.replicas != 0 and rollout.strategy.partition < rollout.replicas
    )


def _describe_gap(rollout: Rollout, gap: Gap) -> str:
    pod_counts = f"{rollout.unavailable_count} of {rollout.replicas} pods"
    if gap is Gap.NO_POD:
        problem = f"A rolling update may take {pod_counts} down at once, and leave none serving."
    elif rollout.dynamo_worker_type:
        problem = (
            "A rolling update stops the last old worker as soon as one new worker is Ready, "
            "which is before the frontends route to it."
        )
    else:
        problem = (
            f"With no surge, a rolling update takes {pod_counts} down "
            "and rests on one that has only just turned Ready, and may not serve yet."
        )
    if rollout.strategy.controller is Controller.GROVE:
        problem += " Grove and LeaderWorkerSet never surge."
    return problem


def _get_gap_severity(rollout: Rollout, gap: Gap) -> Severity:
    if gap is Gap.ONE_NEW_POD:
        return "warning"
    if rollout.strategy.supports_surge:
        # The downtime may be deliberate, for the sake of an exclusive claim.
        return get_severity(is_certain=not rollout.unknown_claims)
    # A StatefulSet stops several pods at once only if a feature gate is enabled.
    return "warning" if rollout.replicas > 1 or rollout.dynamo_worker_type else "note"
