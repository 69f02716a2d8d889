"""The rules for the probe ports and the grace period of any pod."""

from collections.abc import Iterator

from roster.check import programs, worker_rules
from roster.check.inventory import Inventory
from roster.check.pods import DEFAULT_GRACE_PERIOD
from roster.check.violations import Violation, get_severity

HSDS_GRACE_PERIOD = 60


def check_probe_port(inventory: Inventory) -> Iterator[Violation]:
    for workload in inventory.workloads:
        declared_ports = workload.pod_spec.ports
        yield from worker_rules.find_wrong_ports(workload)
        for container, probe in workload.pod_spec.iter_probes():
            if worker_rules.is_sidecar_request(workload.pod_spec, container, probe):
                continue
            subject = f"The {probe.kind} of container {container.name}"
            if isinstance(probe.port, str) and probe.port not in container.port_by_name:
                port_names = ", ".join(container.port_by_name) or "none"
                problem = f"{subject} can never pass: that container has no port named {probe.port!r}."
                fix = (
                    "Use a number without quotes, "
                    f"or one of the container's own port names (it has {port_names})."
                )
                yield Violation(workload, probe.location, problem, fix, "error")
            elif (
                isinstance(probe.port, int)
                and declared_ports
                and probe.port not in declared_ports
                and not probe.host
            ):
                port_numbers = ", ".join(map(str, sorted(declared_ports)))
                problem = f"{subject} uses port {probe.port}, which the pod does not declare."
                fix = (
                    f"Declare port {probe.port} if something listens there, "
                    f"or else probe a declared port ({port_numbers})."
                )
                yield Violation(workload, probe.location, problem, fix, "note")


def check_grace_implicit(inventory: Inventory) -> Iterator[Violation]:
    for workload in inventory.workloads:
        pod_spec = workload.pod_spec
        if pod_spec.grace_period is not None:
            continue
        problem = f"A stopping pod is killed after the default {DEFAULT_GRACE_PERIOD} s, finished or not."
        fix = "Set terminationGracePeriodSeconds in the pod's spec to the time it needs"
        fix += f"; for HSDS, {HSDS_GRACE_PERIOD}." if (runs_hsds := programs.runs_hsds(pod_spec)) else "."
        # Only these are known to have work to finish.
        has_work = runs_hsds or programs.find_roster_container(pod_spec)
        yield Violation(
            workload, pod_spec.grace_period_location, problem, fix, "warning" if has_work else "note"
        )


def check_grace_too_short(inventory: Inventory) -> Iterator[Violation]:
    for workload in inventory.workloads:
        pod_spec = workload.pod_spec
        grace_period = DEFAULT_GRACE_PERIOD if pod_spec.grace_period is None else pod_spec.grace_period
        for container in pod_spec.containers:
            sleep = programs.compute_pre_stop_sleep(container)
            if sleep.seconds and sleep.seconds >= grace_period:
                problem = (
                    f"The preStop sleep of {sleep.seconds:g} s uses up the grace period of {grace_period} s, "
                    f"so container {container.name} is killed with no time to shut down."
                )
                fix = (
                    "Shorten the sleep, or set terminationGracePeriodSeconds to the sleep plus the shutdown."
                )
                yield Violation(
                    workload, pod_spec.grace_period_location, problem, fix, get_severity(sleep.is_certain)
                )
        roster = programs.find_roster_container(pod_spec)
        if (
            roster
            and roster.is_lead_mode
            and (required := roster.required_grace_period).seconds > grace_period
        ):
            problem = (
                f"roster's deadlines need {required.seconds:g} s, "
                f"but the pod is killed after {grace_period} s, "
                "perhaps before its dn has handed off its keys and its sn has finished its requests."
            )
            flags = ", ".join(f"--{flag}" for flag in programs.ROSTER_TIMEOUTS)
            fix = (
                f"Set terminationGracePeriodSeconds to {required.seconds:g} or more, or lower one of {flags}."
            )
            yield Violation(
                workload, pod_spec.grace_period_location, problem, fix, get_severity(required.is_certain)
            )
