"""The worker example in a namespace, with or without roster, and the load of jobs on it."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from attrs import define, field, frozen

from benchmarks.lab.commands import CommandError, run_command
from benchmarks.lab.namespace import NamespaceFixture
from benchmarks.lab.pod import Pod
from benchmarks.lab.sources import REPOSITORY_ROOT
from roster.loopback.waiting import wait_until_sync

_EXAMPLE_DIRECTORY = REPOSITORY_ROOT / "manifests/examples/worker"
_LAB_SOURCE_DIRECTORY = Path(__file__).parent
_HTTP_PORT = 8080


@define
class JobResults:
    pod_names: list[str] = field(factory=list)
    """The pod of each job that finished."""
    errors: list[str] = field(factory=list)

    def __str__(self) -> str:
        return f"{len(self.errors)} of {len(self.pod_names) + len(self.errors)} jobs failed"


@frozen
class JobService:
    """Each instance has a name of its own, so that several can share a namespace."""

    namespace: NamespaceFixture
    name: str
    protocol: Literal["grpc", "http"] = "grpc"
    """The gRPC server has an in-flight metric. For the HTTP server, roster counts connections."""
    has_roster: bool = True
    pre_stop_sleep: int = 0
    replica_count: int = 2
    grace_period: int = 60

    @property
    def selector(self) -> str:
        return f"app={self.name}"

    def install(self) -> None:
        base = _EXAMPLE_DIRECTORY if self.has_roster else _EXAMPLE_DIRECTORY / "jobs"
        image_name, _, image_tag = self.namespace.images.roster.rpartition(":")
        with tempfile.TemporaryDirectory() as directory:
            kustomization = {
                "resources": [os.path.relpath(base, directory)],
                "nameSuffix": f"-{self.name}",
                "labels": [{"pairs": {"app": self.name}, "includeSelectors": True}],
                "images": [{"name": "roster", "newName": image_name, "newTag": image_tag}],
                "patches": [{"patch": json.dumps(patch)} for patch in self._build_patches()],
            }
            Path(directory, "kustomization.yaml").write_text(json.dumps(kustomization))
            self.namespace.apply_manifests(run_command("kustomize", "build", directory).stdout)

    def wait_for_ready_pods(self) -> list[Pod]:
        return self.namespace.wait_for_ready_pods(self.replica_count, self.selector)

    def restart_pods(self) -> None:
        """Run a rolling restart, until the last old pod is gone."""
        old_pods = self.namespace.list_pods(self.selector)
        self.namespace.run_kubectl("rollout", "restart", f"deployment/jobs-{self.name}")
        self.wait_for_replacement(old_pods)

    def wait_for_replacement(self, old_pods: list[Pod]) -> None:
        references = [f"pod/{pod.name}" for pod in old_pods]
        self.namespace.run_kubectl("wait", "--for=delete", "--timeout=180s", *references)
        self.wait_for_ready_pods()

    @contextmanager
    def generate_load(self, min_seconds: float, max_seconds: float) -> Iterator[JobResults]:
        """Run jobs during the block. The results are filled in after it, once the last job has ended."""
        address = self.namespace.get_service_address(f"jobs-{self.name}")
        # A pod is Ready before kube-proxy has its endpoint.
        connect = "import socket, sys; socket.create_connection(sys.argv[1].split(':'), 1)"
        wait_until_sync(
            lambda: not self.namespace.run_kubectl("exec", "toolbox", "--", "python", "-c", connect, address),
            retry_on=CommandError,
        )
        script, results = (_LAB_SOURCE_DIRECTORY / "job_load.py").read_text(), JobResults()
        command = ["kubectl", *self.namespace.kubectl_flags, "exec", "--stdin", "toolbox", "--", "python"]
        command += ["-c", script, self.protocol, address, str(min_seconds), str(max_seconds)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout
            if process.stdout.readline() != "running\n":
                raise CommandError(f"the load generator of {self.name} did not start")
            yield results
            jobs = json.loads(process.communicate()[0])
        results.pod_names += [job["pod"] for job in jobs if "pod" in job]
        results.errors += [job["error"] for job in jobs if "error" in job]

    def _build_patches(self) -> Iterator[dict[str, Any]]:
        server: dict[str, Any] = {"name": "server"}
        variables: list[dict[str, str]] = [{"name": "ROSTER_SELECTOR", "value": self.selector}]
        if self.pre_stop_sleep:
            server["lifecycle"] = {"preStop": {"exec": {"command": ["sleep", str(self.pre_stop_sleep)]}}}
        if self.protocol == "http":
            server["command"] = ["python", "-c", (_LAB_SOURCE_DIRECTORY / "http_job_server.py").read_text()]
            server["ports"] = [{"name": "http", "containerPort": _HTTP_PORT}]
            server["readinessProbe"] = {"tcpSocket": {"port": _HTTP_PORT}}
            variables += [
                {"name": "ROSTER_HEALTH_URL", "value": f"http://:{_HTTP_PORT}/healthz"},
                {"name": "ROSTER_METRICS_URL", "$patch": "delete"},
                {"name": "ROSTER_IN_FLIGHT_METRIC", "$patch": "delete"},
            ]
            ports = [{"port": 50051, "name": "grpc", "targetPort": _HTTP_PORT}]
            yield _build_patch("v1", "Service", {"ports": ports})
        pod_spec: dict[str, Any] = {
            "containers": [server],
            "terminationGracePeriodSeconds": self.grace_period,
        }
        if self.has_roster:
            pod_spec["initContainers"] = [{"name": "roster", "env": variables}]
        spec = {"replicas": self.replica_count, "template": {"spec": pod_spec}}
        yield _build_patch("apps/v1", "Deployment", spec)


def _build_patch(api_version: str, kind: str, spec: dict[str, Any]) -> dict[str, Any]:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "jobs"}, "spec": spec}
