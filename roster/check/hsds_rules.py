"""The rules for a pod that runs HSDS."""

from collections.abc import Iterator

from roster.check import programs
from roster.check.findings import Severity
from roster.check.inventory import Inventory
from roster.check.violations import Violation, get_severity

# docs/design.md lists the supported versions.
OLDEST_VERSION = (0, 9, 4)
NEWEST_VERSION = (1, 0, 3)
HEAD_ONLY_VERSION = (1, 0, 0)


def check_probe_ungated(inventory: Inventory) -> Iterator[Violation]:
    for workload in inventory.workloads:
        for container, probe in workload.pod_spec.iter_probes():
            path = programs.get_hsds_probe_path(workload.pod_spec, container, probe)
            if path in programs.HSDS_UNGATED_PATHS:
                problem = (
                    f"HSDS answers 200 on {path} in any state, so the {probe.kind} of container "
                    f"{container.name} passes on a node that refuses every request."
                )
                recommended_path = "/readyz" if probe.is_readiness else "/livez/sn or /livez/dn"
                fix = f"Probe roster's {recommended_path}; without roster, exec hsds-node-state."
                determines_readiness = probe.is_readiness and not programs.uses_roster_readiness(
                    workload.pod_spec
                )
                yield Violation(workload, probe.location, problem, fix, get_severity(determines_readiness))


def check_hsds_version(inventory: Inventory) -> Iterator[Violation]:
    for workload in inventory.workloads:
        roster = programs.find_roster_container(workload.pod_spec)
        if roster and roster.is_worker_sidecar:
            continue
        containers = {container.image: container for container in reversed(workload.pod_spec.containers)}
        for image, container in containers.items():
            version = programs.parse_hsds_version(image)
            if version and (defect := _find_defect(version, roster)):
                cause, severity = defect
                problem = f"HSDS {_format_version(version)} {cause}."
                fix = f"Use the tag {_format_version(NEWEST_VERSION)} in each container that runs {image}."
                yield Violation(workload, container.image_location, problem, fix, severity)


def _find_defect(
    version: tuple[int, ...], roster: programs.RosterContainer | None
) -> tuple[str, Severity] | None:
    if roster is None:
        return (
            ("never leaves WAITING without a head node", "warning") if version == HEAD_ONLY_VERSION else None
        )
    if version < OLDEST_VERSION:
        cause = f"is older than {_format_version(OLDEST_VERSION)}, the first version that roster supports"
        return cause, get_severity(is_certain=roster.is_lead_mode)
    if roster.is_lead_mode and version > NEWEST_VERSION:
        return "is newer than the agent supports: if a hook point has changed, the pod never joins", "warning"
    if roster.get_setting("mode", "observe") != "observe":
        return None
    if version == HEAD_ONLY_VERSION:
        is_mode_certain = roster.get_setting("mode", "") == "observe" or not roster.container.has_env_from
        return "never leaves WAITING in observe mode", get_severity(is_mode_certain)
    if version < HEAD_ONLY_VERSION:
        return "can stay WAITING after one failed poll in observe mode", "warning"
    return None


def _format_version(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
