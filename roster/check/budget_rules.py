"""The rule for PodDisruptionBudgets."""

from collections import defaultdict
from collections.abc import Iterator

from roster.check.inventory import Inventory
from roster.check.objects import DisruptionBudget, ObjectReference, Workload
from roster.check.selectors import Selector
from roster.check.violations import Violation


def check_pdb_blocks_drain(inventory: Inventory) -> Iterator[Violation]:
    # Budgets with equal selectors are evaluated together, so that their cost is not multiplied by their pods.
    budgets_by_scope: defaultdict[tuple[str, Selector | None], list[DisruptionBudget]] = defaultdict(list)
    for budget in inventory.budgets:
        budgets_by_scope[budget.metadata.reference.namespace, budget.selector].append(budget)
    first_budget_by_workload: dict[Workload, DisruptionBudget] = {}
    for scope, budgets in budgets_by_scope.items():
        workloads = inventory.select_workloads(*scope)
        yield from _find_exhausted_budgets(inventory, budgets, workloads)
        yield from _find_overlapping_budgets(budgets, workloads, first_budget_by_workload)


def _find_exhausted_budgets(
    inventory: Inventory, budgets: list[DisruptionBudget], workloads: list[Workload]
) -> Iterator[Violation]:
    if not (pod_counts := _count_pods(inventory, workloads)):
        return
    pod_count, bare_pod_count = sum(pod_counts.values()), sum(map(inventory.is_bare_pod, pod_counts))
    managed_pod_count = pod_count - bare_pod_count
    selected_workloads = str(min(pod_counts))
    if len(pod_counts) > 1:
        selected_workloads += f" and {len(pod_counts) - 1} more"
    fix = (
        "Use maxUnavailable: 1."
        if managed_pod_count
        else f"Use minAvailable: {pod_count - 1}, or a Deployment."
    )
    for budget in budgets:
        if not budget.limit.compute_allowed_disruptions(managed_pod_count, bare_pod_count):
            problem = (
                f"Draining a node will hang: {budget.limit} allows no eviction from {selected_workloads} "
                f"at the smallest size, {pod_count}."
            )
            yield Violation(budget, budget.location, problem, fix, "error")


def _count_pods(inventory: Inventory, workloads: list[Workload]) -> dict[ObjectReference, int]:
    """Return the non-zero pod counts at the minimum replica counts, or {} if one is unknown."""
    pod_counts: dict[ObjectReference, int] = {}
    for workload in workloads:
        if (replica_count := inventory.get_min_replicas(workload)) is None:
            return {}
        if pod_count := replica_count * workload.pods_per_replica:
            # Duplicate definitions of one object are alternatives, so their counts are not summed.
            reference = workload.metadata.reference
            pod_counts[reference] = min(pod_count, pod_counts.get(reference, pod_count))
    return pod_counts


def _find_overlapping_budgets(
    budgets: list[DisruptionBudget],
    workloads: list[Workload],
    first_budget_by_workload: dict[Workload, DisruptionBudget],
) -> Iterator[Violation]:
    """Report each of `budgets` that selects a pod which an earlier budget selects."""
    # A drain does not evict the pods of a DaemonSet, and those of a Job end.
    overlap_by_budget = {
        first_budget_by_workload.setdefault(workload, budgets[0]).metadata.reference: workload
        for workload in workloads
        if workload.replicas
    }
    for budget in budgets:
        for first_budget, workload in overlap_by_budget.items():
            if first_budget != budget.metadata.reference:
                problem = (
                    f"Draining a node will fail: {first_budget} also selects the pods of "
                    f"{workload.metadata.reference}, and a pod with two budgets cannot be evicted."
                )
                fix = "Delete this budget, or narrow a selector so that no pod matches both."
                yield Violation(budget, budget.selector_location, problem, fix, "error")
                break
