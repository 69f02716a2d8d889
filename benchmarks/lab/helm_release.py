"""Installs HSDS in `lead` mode with the chart, and operates on the release."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from attrs import frozen

from benchmarks.lab.images import DEFAULT_HSDS_VERSION
from benchmarks.lab.namespace import NamespaceFixture
from benchmarks.lab.pod import Pod
from benchmarks.lab.sources import CHART_DIRECTORY
from roster.loopback.waiting import wait_until_sync


def install_chart(
    namespace: NamespaceFixture,
    *settings: str,
    release_name: str = "hsds",
    replicas: int = 2,
    hsds_version: str = DEFAULT_HSDS_VERSION,
    chart_directory: Path = CHART_DIRECTORY,
    roster_image: str | None = None,
    helm_options: Sequence[str] = (),
) -> None:
    """Install or upgrade a release, without waiting. Each of `settings` is an argument of `helm --set`."""
    # With the chart's requests, two cores would fit only six pods for all the tests that run at a time.
    resources = {"resources": {"requests": {"cpu": "10m"}}}
    values = {
        "replicas": replicas,
        "roster": {"image": roster_image or namespace.images.roster, **resources},
        "sn": resources,
        "dn": resources,
        "hsds": {"image": namespace.images.get_hsds_image(hsds_version)},
        "storage": {"posix": {"existingClaim": "hsds-data"}},
        "auth": {"existingSecret": "hsds-passwords"},
        # A NetworkPolicy would block the toolbox's requests to dns and daemons.
        "networkPolicy": {"enabled": False},
    }
    namespace.run_helm(
        *("upgrade", "--install", release_name, chart_directory, *helm_options),
        *(f"--set-json={key}={json.dumps(value)}" for key, value in values.items()),
        *(f"--set={setting}" for setting in settings),
    )


@frozen
class HelmRelease:
    namespace: NamespaceFixture
    name: str = "hsds"
    workload_kind: str = "deployment"

    @property
    def selector(self) -> str:
        return f"app.kubernetes.io/instance={self.name}"

    @property
    def workload_resource(self) -> str:
        return f"{self.workload_kind}/{self.name}"

    @property
    def table_resource(self) -> str:
        return f"configmap/{self.name}-table"

    def list_pods(self) -> list[Pod]:
        return self.namespace.list_pods(self.selector)

    def get_table(self) -> Any:
        """Return {} if there is none."""
        response = self.namespace.api.get(f"configmaps/{self.name}-table")
        if response.status_code == 404:
            return {}
        return json.loads(response.raise_for_status().json().get("data", {}).get("table") or "{}")

    def get_member_names(self) -> set[str]:
        """Return the names of the pods that have a slot, or an empty set during a handoff."""
        table = self.get_table()
        return {slot["pod"] for slot in table["slots"]} if table.get("phase") == "open" else set()

    def wait_for_convergence(self, pod_count: int, timeout: float = 120) -> list[Pod]:
        """Wait until exactly `pod_count` pods exist, each a Ready member whose daemon reports READY."""

        def is_converged() -> bool:
            pods = self.namespace.wait_for_ready_pods(pod_count, self.selector, timeout)
            states = {self.namespace.get_daemon_status(pod).get("cluster_state") for pod in pods}
            return states <= {"READY"} and self.get_member_names() == {pod.name for pod in pods}

        wait_until_sync(is_converged, timeout, describe_state=self.get_table)
        return self.list_pods()

    def set_replicas(self, replicas: int) -> None:
        self.namespace.run_kubectl("scale", self.workload_resource, f"--replicas={replicas}")

    def scale_and_wait(self, replicas: int) -> list[Pod]:
        self.set_replicas(replicas)
        return self.wait_for_convergence(replicas)

    def patch_spec(self, spec: object) -> None:
        self.namespace.run_kubectl("patch", self.workload_resource, f"--patch={json.dumps({'spec': spec})}")

    def restart_rollout(self) -> None:
        self.namespace.run_kubectl("rollout", "restart", self.workload_resource)

    def undo_rollout(self) -> None:
        self.namespace.run_kubectl("rollout", "undo", self.workload_resource)

    def wait_for_rollout(self) -> None:
        self.namespace.run_kubectl("rollout", "status", self.workload_resource, "--timeout=180s")

    @contextmanager
    def watch_table(self, timeout: int = 60) -> Iterator[Iterator[Any]]:
        """Yield an iterator over the tables that are written in the next `timeout` seconds."""
        command = ["kubectl", *self.namespace.kubectl_flags, "get", self.table_resource, "--watch"]
        options = [f"--request-timeout={timeout}s", r'--output=jsonpath={.data}{"\n"}']
        with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as watch:
            assert watch.stdout
            try:
                watch.stdout.readline()  # the current table
                yield (json.loads(json.loads(line)["table"]) for line in watch.stdout)
            finally:
                watch.terminate()
