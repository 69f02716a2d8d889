"""The rules for Services and the pods behind them."""

from collections.abc import Iterator

from roster.check import programs, worker_rules
from roster.check.inventory import Inventory, ServiceGroup
from roster.check.objects import TargetPort
from roster.check.pods import Container, PodSpec
from roster.check.violations import Violation, get_severity

PRE_STOP_SLEEP = 5
MAX_LISTED_PORTS = 10


def check_readiness_missing(inventory: Inventory) -> Iterator[Violation]:
    for workload in inventory.workloads:
        yield from worker_rules.find_unused_readiness(workload)
    for workload, groups in inventory.service_groups_by_workload.items():
        pod_spec = workload.pod_spec
        has_probe = any(probe.is_readiness for _, probe in pod_spec.iter_probes())
        if has_probe or programs.find_worker_sidecar(pod_spec.containers):
            continue
        service = groups[0].services[0].metadata.reference
        problem = f"With no readiness probe, {service} sends a pod requests before it can serve."
        if programs.runs_hsds(pod_spec):
            fix = "Add a readinessProbe; for HSDS, on roster's /readyz."
        else:
            fix = f"Add a readinessProbe to container {_find_servers(pod_spec, groups)[0].name}."
        yield Violation(workload, workload.containers_location, problem, fix)


def check_service_port(inventory: Inventory) -> Iterator[Violation]:
    for group in inventory.service_groups:
        if not (group.workloads and any(isinstance(port, str) for port in group.target_ports)):
            continue
        named_ports = {
            named_port
            for workload in group.workloads
            for container in workload.pod_spec.containers
            for named_port in container.named_ports
        }
        listed_ports = sorted(named_ports)[:MAX_LISTED_PORTS]
        severity = get_severity(is_certain=not any(workload.has_injection for workload in group.workloads))
        for service in group.services:
            for target in service.target_ports:
                if isinstance(target.port, str) and (target.port, target.protocol) not in named_ports:
                    problem = (
                        f"No selected pod has a {target.protocol} port named {target.port!r}, "
                        "so that port of the Service has no endpoints."
                    )
                    fix = _recommend_target_port(target, listed_ports)
                    yield Violation(service, target.location, problem, fix, severity)


def check_prestop_missing(inventory: Inventory) -> Iterator[Violation]:
    for workload, groups in inventory.service_groups_by_workload.items():
        pod_spec = workload.pod_spec
        servers = _find_servers(pod_spec, groups)
        if workload.replicas == 0 or any(map(programs.delays_shutdown, servers)):
            continue
        # In lead mode the agent drains the nodes, and a worker's hook belongs to drain-hook.
        roster = programs.find_roster_container(pod_spec)
        if roster and (roster.is_lead_mode or roster.is_worker_sidecar):
            continue
        server, service = servers[0], groups[0].services[0].metadata.reference
        problem = f"Container {server.name} gets SIGTERM while {service} may still send it requests."
        fix = f"Set lifecycle.preStop of container {server.name} to {{sleep: {{seconds: {PRE_STOP_SLEEP}}}}}"
        if pod_spec.grace_period is not None:
            # The sleep counts toward the grace period.
            fix += f", and terminationGracePeriodSeconds to {max(pod_spec.grace_period, 1) + PRE_STOP_SLEEP}"
        yield Violation(workload, server.location, problem, f"{fix}.", "note")


def _find_servers(pod_spec: PodSpec, groups: list[ServiceGroup]) -> list[Container]:
    """Return the regular containers that declare a target port, or else all of them."""
    containers = [container for container in pod_spec.containers if not container.is_native_sidecar]
    return [
        container
        for container in containers
        if any(
            port in group.target_ports
            for port in (*container.ports, *container.port_by_name)
            for group in groups
        )
    ] or containers


def _recommend_target_port(target: TargetPort, named_ports: list[tuple[str, str]]) -> str:
    fix = "Set targetPort to the number that the pods listen on, without quotes"
    if names := ", ".join(name for name, protocol in named_ports if protocol == target.protocol):
        return f"{fix}, or to one of their {target.protocol} port names ({names})."
    return f"{fix}."
