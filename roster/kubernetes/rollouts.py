"""Rollout status of the Deployments and StatefulSets that own a set of pods."""

from collections.abc import Collection
from typing import Any

from roster.core.pods import Pod
from roster.kubernetes.api import ApiClient, ApiError


async def find_unfinished_rollouts(api: ApiClient, pods: Collection[Pod]) -> list[str]:
    """Describe each unfinished rollout. Old pods stay Ready for a while after a template is applied."""
    unfinished = []
    for workload in sorted({pod.workload for pod in pods if pod.workload and not pod.is_terminating}):
        resource, name = workload.split("/")
        try:
            progress = _describe_progress(
                await api.send_request(f"get {resource}", api.build_path(resource, name, "apps/v1"))
            )
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            # The workload is not readable, so compare the revisions of its pods.
            revisions = {pod.revision for pod in pods if pod.workload == workload and not pod.is_finished}
            progress = "has pods of more than one revision" if len(revisions) > 1 else ""
        if progress:
            unfinished.append(f"{workload} {progress}")
    return unfinished


def _describe_progress(workload: Any) -> str:
    """Return the first unmet condition of the rollout, or "" if it has finished."""
    spec, status = workload.get("spec", {}), workload.get("status", {})
    if status.get("observedGeneration", 0) < workload.get("metadata", {}).get("generation", 0):
        return "has a change that its controller has not observed yet"
    desired_replicas = spec.get("replicas", 1)
    strategy = spec.get("updateStrategy", {})
    default_partition = desired_replicas if strategy.get("type") == "OnDelete" else 0
    partition = strategy.get("rollingUpdate", {}).get("partition", default_partition)
    replicas_to_update = desired_replicas - partition
    if (updated_replicas := status.get("updatedReplicas", 0)) < replicas_to_update:
        return f"has updated {updated_replicas} of {replicas_to_update} pods"
    if (current_replicas := status.get("replicas", 0)) != desired_replicas:
        return f"has {current_replicas} pods, not the desired {desired_replicas}"
    if (ready_replicas := status.get("readyReplicas", 0)) < desired_replicas:
        return f"has {ready_replicas} of {desired_replicas} pods Ready"
    return ""
