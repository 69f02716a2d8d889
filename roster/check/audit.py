"""Runs the rules, except those that are disabled for the run or by an object's annotation."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator

from roster.check import budget_rules, hsds_rules, pod_rules, rollout_rules, service_rules, worker_rules
from roster.check.findings import Finding, Report
from roster.check.inventory import Inventory
from roster.check.violations import Violation

RULES: dict[str, Callable[[Inventory], Iterator[Violation]]] = {
    "rollout-gap": rollout_rules.check_rollout_gap,
    "rollout-stuck": rollout_rules.check_rollout_stuck,
    "strategy-implicit": rollout_rules.check_strategy_implicit,
    "replicas-with-autoscaler": rollout_rules.check_replicas_with_autoscaler,
    "probe-port": pod_rules.check_probe_port,
    "probe-ungated": hsds_rules.check_probe_ungated,
    "readiness-missing": service_rules.check_readiness_missing,
    "service-port": service_rules.check_service_port,
    "prestop-missing": service_rules.check_prestop_missing,
    "pdb-blocks-drain": budget_rules.check_pdb_blocks_drain,
    "grace-implicit": pod_rules.check_grace_implicit,
    "grace-too-short": pod_rules.check_grace_too_short,
    "hsds-version": hsds_rules.check_hsds_version,
    "drain-hook": worker_rules.check_drain_hook,
    "sidecar-not-native": worker_rules.check_sidecar_not_native,
    "dynamo-discovery": worker_rules.check_dynamo_discovery,
}


def run_audit(
    inventories: Iterable[Inventory],
    ignored_rules: Collection[str] = (),
    skipped_kinds: Iterable[str] = (),
    live_violations: Iterable[Violation] = (),
) -> Report:
    """Audit each environment. `live_violations` are `probe-port` results from a live cluster."""
    violations = [("probe-port", violation) for violation in live_violations]
    # Sets, because environments can share objects.
    workloads, budgets, unresolved_rollouts = set[object](), set[object](), set[object]()
    for inventory in inventories:
        for rule, find_violations in RULES.items():
            violations += [(rule, violation) for violation in find_violations(inventory)]
        workloads.update((item.metadata.reference, item.containers_location) for item in inventory.workloads)
        budgets.update(inventory.budgets)
        unresolved_rollouts.update(inventory.unresolved_rollouts)
    findings = {
        _build_finding(rule, violation)
        for rule, violation in violations
        if rule not in ignored_rules and rule not in violation.subject.metadata.ignored_rules
    }
    skipped_counts = Counter(skipped_kinds)
    skipped_counts.update("Rollout whose workloadRef is not in the input" for _ in unresolved_rollouts)
    return Report(sorted(findings), len(workloads), len(budgets), skipped_counts)


def _build_finding(rule: str, violation: Violation) -> Finding:
    reference = violation.subject.metadata.reference
    prefix = f"Component {reference.component}: " if reference.component else ""
    return Finding(
        violation.location,
        rule,
        violation.severity,
        str(reference),
        reference.namespace,
        prefix + violation.problem,
        violation.fix,
    )
