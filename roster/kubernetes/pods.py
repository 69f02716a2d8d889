"""Parsing of Pod objects."""

import ipaddress
from itertools import pairwise
from typing import Any

from roster.core.pods import Address, Pod, Ports

CORDON_ANNOTATION = "roster/cordoned"
RELEASE_LABEL = "app.kubernetes.io/instance"


def parse_pod(item: Any, ports: Ports) -> Pod:
    metadata, spec, status = item["metadata"], item.get("spec", {}), item.get("status", {})
    labels = metadata.get("labels", {})
    containers = [*spec.get("initContainers", []), *spec.get("containers", [])]
    statuses = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    lead_container_names = {c["name"] for c in containers if _get_flag(c, "mode") == "lead"}
    is_headless = any(_get_environment(container).get("HEAD_PORT") == "0" for container in containers)
    host = _select_pod_ip(status)
    return Pod(
        name=metadata["name"],
        uid=metadata["uid"],
        address=Address(host, ports) if host else None,
        is_terminating="deletionTimestamp" in metadata,
        is_finished=status.get("phase") in ("Succeeded", "Failed"),
        is_ready=any(c["type"] == "Ready" and c["status"] == "True" for c in status.get("conditions", [])),
        is_managed=bool(lead_container_names) and not is_headless,
        is_cordoned=CORDON_ANNOTATION in metadata.get("annotations", {}),
        is_daemon_running=any(
            "running" in s["state"]
            for s in statuses
            if s["name"] in lead_container_names or not lead_container_names
        ),
        waiting_reason=", ".join(
            f"{s['name']}: {reason}" for s in statuses if (reason := _describe_container_fault(s["state"]))
        ),
        workload=_get_workload(metadata.get("ownerReferences", []), labels),
        revision=labels.get("pod-template-hash") or labels.get("controller-revision-hash", ""),
        created_at=metadata.get("creationTimestamp", ""),
        service=next(filter(None, (_get_flag(container, "service") for container in containers)), ""),
        table_name=next((_get_flag(c, "table") for c in containers if c["name"] in lead_container_names), ""),
        release=labels.get(RELEASE_LABEL, ""),
        restart_count=sum(container_status.get("restartCount", 0) for container_status in statuses),
        deletion_grace_period=float(metadata.get("deletionGracePeriodSeconds", 0)),
    )


def _describe_container_fault(state: Any) -> str:
    """A container that keeps crashing shows as terminated, not as waiting, for part of each cycle."""
    if exit_code := state.get("terminated", {}).get("exitCode"):
        return f"exited with status {exit_code}"
    reason: str = state.get("waiting", {}).get("reason", "")
    return "" if reason == "PodInitializing" else reason


def _select_pod_ip(status: Any) -> str | None:
    """Return one IP in canonical form. IPv4 is preferred, because headless HSDS supports only IPv4."""
    pod_ips = [entry["ip"] for entry in status.get("podIPs", [])] or filter(None, [status.get("podIP")])
    addresses = sorted(map(ipaddress.ip_address, pod_ips), key=lambda address: address.version)
    return str(addresses[0]) if addresses else None


def _get_environment(container: Any) -> dict[str, str]:
    return {variable["name"]: variable.get("value", "") for variable in container.get("env", [])}


def _get_flag(container: Any, name: str) -> str:
    """Return the literal value of roster's flag `name`, from the command line or else the environment."""
    command_line = " ".join([*container.get("command", []), *container.get("args", [])])
    values = [
        value for flag, value in pairwise(command_line.replace("=", " ").split()) if flag == f"--{name}"
    ]
    return values[-1] if values else _get_environment(container).get(f"ROSTER_{name.upper()}", "")


def _get_workload(owners: Any, labels: Any) -> str:
    for owner in owners:
        if owner["kind"] == "StatefulSet":
            return f"statefulsets/{owner['name']}"
        if owner["kind"] == "ReplicaSet" and "pod-template-hash" in labels:
            return f"deployments/{owner['name'].removesuffix('-' + labels['pod-template-hash'])}"
    return ""
