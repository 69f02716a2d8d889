"""An install of the Dynamo example, or of a variant of it, in a disposable namespace."""

import inspect
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from attrs import field, frozen

from benchmarks.lab import stream_load
from benchmarks.lab.commands import CommandError, run_command
from benchmarks.lab.images import ImageNames
from benchmarks.lab.namespace import NamespaceFixture
from benchmarks.lab.pod import Pod
from benchmarks.lab.sources import MANIFESTS_DIRECTORY
from benchmarks.lab.stream_load import StreamLoadResult
from roster.defaults import DYNAMO_FRONTEND_PORT, DYNAMO_WORKER_PORT
from roster.loopback.waiting import wait_until_sync

EXAMPLE_DIRECTORY = MANIFESTS_DIRECTORY / "examples/dynamo"
FRONTEND, WORKER = "dynamo-frontend", "dynamo-worker"
MODEL = "mock"
SHORT_TOKEN_COUNT = 8
LONG_TOKEN_COUNT = 630
"""About 18 s at the mocker's speed in the example."""


@frozen(kw_only=True)
class DynamoVariant:
    """The defaults give the example as it is shipped."""

    has_roster: bool = True
    has_migration: bool = True
    """Frontends retry requests, and revisions share one Dynamo namespace."""
    frontend_count: int = 2
    worker_count: int = 2
    min_ready_seconds: int = 0
    frontend_environment: Mapping[str, str] = field(factory=dict)

    def render_manifests(self, images: ImageNames) -> str:
        environment = [{"name": name, "value": value} for name, value in self.frontend_environment.items()]
        specs = {
            FRONTEND: {
                "replicas": self.frontend_count,
                "template": {"spec": {"containers": [{"name": "main", "env": environment}]}},
            },
            WORKER: {"replicas": self.worker_count, "minReadySeconds": self.min_ready_seconds},
        }
        patches = [
            json.dumps(
                {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}
            )
            for name, spec in specs.items()
        ]
        resource, components = EXAMPLE_DIRECTORY / "stock", []
        if self.has_roster and self.has_migration:
            resource = EXAMPLE_DIRECTORY
        elif self.has_roster:
            components.append(MANIFESTS_DIRECTORY / "kustomize/dynamo")
        elif self.has_migration:
            patches.append((EXAMPLE_DIRECTORY / "migration.yaml").read_text())
        with tempfile.TemporaryDirectory() as directory:
            kustomization = {
                "resources": [os.path.relpath(resource, directory)],
                "components": [os.path.relpath(component, directory) for component in components],
                "patches": [{"patch": patch} for patch in patches],
            }
            Path(directory, "kustomization.yaml").write_text(json.dumps(kustomization))
            manifests = run_command("kustomize", "build", directory).stdout
        for name, image in {"roster:0.2.0": images.roster, "dynamo-mocker:1.6.1": images.dynamo}.items():
            manifests = manifests.replace(f"image: {name}\n", f"image: {image}\n")
        return manifests


@frozen
class DynamoInstall:
    namespace: NamespaceFixture

    def apply_variant(self, variant: DynamoVariant) -> None:
        definition_path = EXAMPLE_DIRECTORY / "crd.yaml"
        self.namespace.run_kubectl("apply", f"--filename={definition_path}")
        # kubectl fails if it reads the definition before that has any condition.
        wait_arguments = ["wait", "--for=condition=Established", f"--filename={definition_path}"]
        wait_until_sync(lambda: self.namespace.run_kubectl(*wait_arguments), retry_on=CommandError)
        self.namespace.apply_manifests(variant.render_manifests(self.namespace.images))

    def wait_until_serving(self) -> None:
        """Wait for both rollouts, and then for the frontends, which stock readiness does not wait for."""
        for deployment in (FRONTEND, WORKER):
            self.wait_for_rollout(deployment)
        frontends = self.list_frontends()
        wait_until_sync(lambda: all(map(self.list_served_namespaces, frontends)))
        address = self.namespace.get_service_address(FRONTEND)
        wait_until_sync(lambda: self.namespace.toolbox.fetch_path(address, "/health")[0] == 200)

    def wait_for_rollout(self, deployment: str = WORKER) -> None:
        self.namespace.run_kubectl("rollout", "status", f"deployment/{deployment}", "--timeout=180s")

    def start_rollout(self) -> None:
        # Unlike `kubectl rollout restart`, this can be repeated within one second.
        patch = {"spec": {"template": {"metadata": {"annotations": {"restarted-at": str(time.time())}}}}}
        self.namespace.run_kubectl("patch", f"deployment/{WORKER}", f"--patch={json.dumps(patch)}")

    def list_frontends(self) -> list[Pod]:
        return self.namespace.list_pods(f"app={FRONTEND}")

    def list_workers(self) -> list[Pod]:
        return self.namespace.list_pods(f"app={WORKER}")

    def wait_for_workers(self, worker_count: int = 2) -> list[Pod]:
        """Wait until all workers are Ready and the old ones are gone."""
        return self.namespace.wait_for_ready_pods(worker_count, f"app={WORKER}")

    def wait_until_replaced(self) -> None:
        """After a rollout, wait until every frontend has dropped the old workers and serves the new ones."""
        frontends = self.list_frontends()
        new_addresses = {pod.ip for pod in self.list_workers() if not pod.is_terminating}

        def is_current(frontend: Pod) -> bool:
            instances = self._fetch_json(frontend, "/health").get("instances", [])
            addresses = {instance["transport"]["tcp"].rpartition(":")[0] for instance in instances}
            namespaces = {instance["namespace"] for instance in instances}
            return addresses == new_addresses and namespaces == self.list_served_namespaces(frontend)

        wait_until_sync(lambda: all(map(is_current, frontends)))

    def list_instances(self, frontend: Pod) -> dict[int, str]:
        """Return the Dynamo namespace of each worker that `frontend` has discovered, by instance id."""
        instances = self._fetch_json(frontend, "/health").get("instances", [])
        return {instance["instance_id"]: instance["namespace"] for instance in instances}

    def list_served_namespaces(self, frontend: Pod) -> set[str]:
        namespaces = self._fetch_json(frontend, f"/v1/models/{MODEL}/ready").get("namespaces", {})
        return {name for name, state in namespaces.items() if state["ready"]}

    def block_registration(self) -> None:
        """Keep the frontends from downloading a model's files, which each new Dynamo namespace requires."""
        frontends = self.list_frontends()
        for frontend in frontends:
            self.namespace.run_kubectl("exec", frontend.name, "--", "rm", "-r", "/tmp/.cache/dynamo")
        self._set_download_rule(frontends, "--insert OUTPUT", "REJECT")

    def roll_out_with_slow_registration(self, delay: float = 20) -> float:
        """Start a rollout whose Dynamo namespace no frontend can register for `delay` seconds, 16 or more.

        Return the measured seconds from the discovery of its first worker to the registration.
        """
        frontends = self.list_frontends()
        old_namespaces = set(self.list_instances(frontends[0]).values())
        self.block_registration()
        self.start_rollout()
        wait_until_sync(
            lambda: set(self.list_instances(frontends[0]).values()) - old_namespaces, poll_interval=0.1
        )
        discovered_at = time.monotonic()
        # It retries after 1, 3, 7, 15 and 31 s. Dropped packets keep the attempt at 15 s pending.
        time.sleep(11)
        self._set_download_rule(frontends, "--replace OUTPUT 1", "DROP")
        time.sleep(max(0, discovered_at + delay - time.monotonic()))
        self._set_download_rule(frontends, "--delete OUTPUT", "DROP")
        wait_until_sync(lambda: all(self.list_served_namespaces(pod) - old_namespaces for pod in frontends))
        return time.monotonic() - discovered_at

    @contextmanager
    def generate_load(self, token_count: int, rate: float) -> Iterator[StreamLoadResult]:
        """Send streaming requests to the frontends' Service. The result is filled in when the block ends."""
        command = [
            *("kubectl", *self.namespace.kubectl_flags, "exec", "--stdin", "toolbox", "--"),
            *("python", "-u", "-c", inspect.getsource(stream_load)),
            *(self.namespace.get_service_address(FRONTEND), MODEL),
            *(f"--token-count={token_count}", f"--rate={rate}"),
        ]
        result = StreamLoadResult()
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout
            if process.stdout.readline() != "running\n":
                raise CommandError("the stream load generator did not start")
            yield result
            output, _ = process.communicate()
        if process.returncode:
            raise CommandError(f"the stream load generator exited with status {process.returncode}")
        result.update_from_json(output)

    def _fetch_json(self, frontend: Pod, path: str) -> Any:
        status_code, body = self.namespace.toolbox.fetch_path(f"{frontend.ip}:{DYNAMO_FRONTEND_PORT}", path)
        return json.loads(body) if status_code else {}

    def _set_download_rule(self, frontends: list[Pod], action: str, target: str) -> None:
        """Change the iptables rule for the workers' system port in each frontend's network namespace."""
        rule = f"{action} -p tcp --dport {DYNAMO_WORKER_PORT} -j {target}"
        commands = [
            f"pid=$(grep -ls /pods/{pod.uid}/containers/main/ /proc/[0-9]*/mountinfo | head -1 | cut -d/ -f3)"
            f" && nsenter --target=$pid --net iptables {rule}"
            for pod in frontends
        ]
        self.namespace.run_kubectl("exec", "toolbox", "--", "sh", "-c", " && ".join(commands))
