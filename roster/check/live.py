"""Finds declared probe ports that refuse connections in a live namespace.

This module selects the ports to test and evaluates the results. The caller does the I/O.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from attrs import frozen

from roster.check.inventory import Inventory
from roster.check.objects import ObjectReference, SkippedObject, Workload
from roster.check.pods import Container, Probe
from roster.check.sources import read_manifest
from roster.check.violations import Violation, get_severity

API_GROUP_BY_RESOURCE = {
    "deployments": "apps/v1",
    "statefulsets": "apps/v1",
    "daemonsets": "apps/v1",
    "replicasets": "apps/v1",
    "cronjobs": "batch/v1",
    "jobs": "batch/v1",
    "pods": "",
    "services": "",
    "poddisruptionbudgets": "policy/v1",
    "horizontalpodautoscalers": "autoscaling/v2",
    "persistentvolumeclaims": "",
    "rollouts": "argoproj.io/v1alpha1",
}
OPTIONAL_RESOURCES = ("persistentvolumeclaims", "rollouts")
"""The audit goes on without these if the cluster lacks them or the user may not list them."""
MAX_SAMPLED_PODS = 3
STARTUP_TIMEOUT = timedelta(seconds=60)


class PodPort(NamedTuple):
    pod: str
    port: int


class _ProbedPort(NamedTuple):
    workload: Workload
    container: str
    probe: Probe
    port: int


@frozen
class _PodSample:
    pod: str
    is_past_startup: bool
    is_verified: bool  # A readiness probe passes on the port.


class NamespaceSnapshot:
    """A namespace, built from the API's list response for each resource in `API_GROUP_BY_RESOURCE`."""

    def __init__(self, namespace: str, list_responses: Mapping[str, Any], now: datetime) -> None:
        manifests = (
            read_manifest(name, json.dumps(response).encode(), namespace)
            for name, response in list_responses.items()
        )
        self.inventory = Inventory(
            [item for objects in manifests for item in objects if not isinstance(item, SkippedObject)]
        )
        samples: defaultdict[_ProbedPort, list[_PodSample]] = defaultdict(list)
        for item in list_responses["pods"]["items"]:
            reference = ObjectReference(namespace, "Pod", item["metadata"]["name"])
            if not (pod := self.inventory.workload_by_reference.get(reference)):
                continue  # A Helm test hook.
            owner, running_statuses = self.inventory.get_owner(pod), _get_running_container_statuses(item)
            for probed_port, sample in _collect_samples(owner, pod, running_statuses, now):
                samples[probed_port].append(sample)
        for port_samples in samples.values():
            port_samples.sort(key=lambda sample: not sample.is_past_startup)
        self._unverified_ports = {
            probed_port: port_samples[:MAX_SAMPLED_PODS]
            for probed_port, port_samples in samples.items()
            if not any(sample.is_verified for sample in port_samples)
        }

    def get_ports_to_test(self) -> set[PodPort]:
        return {
            PodPort(sample.pod, probed_port.port)
            for probed_port, port_samples in self._unverified_ports.items()
            for sample in port_samples
        }

    def find_violations(self, refused_ports: Collection[PodPort]) -> Iterator[Violation]:
        for (workload, container, probe, port), samples in self._unverified_ports.items():
            if all(PodPort(sample.pod, port) in refused_ports for sample in samples):
                pods = ", ".join(sample.pod for sample in samples)
                problem = (
                    f"The {probe.kind} of container {container} fails: port {port} refuses it, in {pods}."
                )
                fix = f"Probe the port that the program listens on, or make it listen on 0.0.0.0:{port}."
                yield Violation(
                    workload, probe.location, problem, fix, get_severity(samples[0].is_past_startup)
                )


def _get_running_container_statuses(pod: Any) -> dict[str, Any]:
    """Return the statuses of running containers by name, or {} if `pod` is terminating."""
    if "deletionTimestamp" in pod["metadata"]:
        return {}
    status = pod.get("status", {})
    statuses = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    return {entry["name"]: entry for entry in statuses if "running" in entry.get("state", {})}


def _collect_samples(
    owner: Workload, pod: Workload, running_statuses: Mapping[str, Any], now: datetime
) -> Iterator[tuple[_ProbedPort, _PodSample]]:
    # A pod from an older template, or one whose probes a mesh rewrote, is not a sample of this template.
    actual_ports = {
        (container.name, probe.kind): _get_local_probe_port(container, probe)
        for container, probe in pod.pod_spec.iter_probes()
    }
    for container, probe in owner.pod_spec.iter_probes():
        port, status = _get_local_probe_port(container, probe), running_statuses.get(container.name)
        if (
            status
            and port
            and port in owner.pod_spec.ports
            and port == actual_ports.get((container.name, probe.kind))
        ):
            uptime = now - datetime.fromisoformat(status["state"]["running"]["startedAt"])
            sample = _PodSample(
                pod.metadata.reference.name,
                is_past_startup=uptime >= STARTUP_TIMEOUT or status["restartCount"] > 0,
                is_verified=status["ready"] and port == actual_ports.get((container.name, "readinessProbe")),
            )
            yield _ProbedPort(owner, container.name, probe, port), sample


def _get_local_probe_port(container: Container, probe: Probe) -> int | None:
    return None if probe.host else container.resolve_probe_port(probe)
