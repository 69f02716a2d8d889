"""The fields of a Kubernetes pod that tests and benchmarks read."""

from typing import Any, Self

from attrs import frozen


@frozen
class Pod:
    name: str
    uid: str
    ip: str | None
    node_name: str | None
    is_ready: bool
    is_terminating: bool
    restart_counts: dict[str, int]
    """By container name."""

    @classmethod
    def from_json(cls, pod: dict[str, Any]) -> Self:
        metadata, status = pod["metadata"], pod["status"]
        conditions = {condition["type"]: condition["status"] for condition in status.get("conditions", [])}
        containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            ip=status.get("podIP"),
            node_name=pod["spec"].get("nodeName"),
            is_ready=conditions.get("Ready") == "True",
            is_terminating="deletionTimestamp" in metadata,
            restart_counts={container["name"]: container["restartCount"] for container in containers},
        )
