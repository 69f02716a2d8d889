"""A disposable namespace with storage, credentials and a toolbox pod for an install of HSDS."""

import json
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from string import Template
from subprocess import CompletedProcess
from typing import Any, ClassVar

import httpx
from attrs import define, field

from benchmarks.lab.api_proxy import open_api_client
from benchmarks.lab.commands import run_command
from benchmarks.lab.images import LAB_IMAGES, ImageNames
from benchmarks.lab.pod import Pod
from benchmarks.lab.toolbox import Toolbox
from roster.loopback.waiting import wait_until_sync

_TEMPLATE_PATH = Path(__file__).with_name("namespace.yaml")
_WORKLOAD_SELECTOR = "app!=toolbox"


@define
class NamespaceFixture:
    active_instances: ClassVar[list[NamespaceFixture]] = []

    context: str
    name: str
    images: ImageNames
    api: httpx.Client = field(init=False, repr=False)
    toolbox: Toolbox = field(init=False, repr=False)

    @property
    def kubectl_flags(self) -> list[str]:
        return [f"--context={self.context}", f"--namespace={self.name}"]

    def run_kubectl(self, *arguments: object, input: str | None = None, check: bool = True) -> str:
        return run_command("kubectl", *self.kubectl_flags, *arguments, input=input, check=check).stdout

    def run_helm(self, *arguments: object) -> str:
        flags = [f"--kube-context={self.context}", f"--namespace={self.name}"]
        return run_command("helm", *flags, *arguments).stdout

    def run_roster(self, subcommand: str, *arguments: object) -> CompletedProcess[str]:
        """Run roster outside the cluster, with only the kubeconfig. The exit status is not checked."""
        executable = Path(sys.executable).with_name("roster")
        return run_command(executable, subcommand, *self.kubectl_flags, *arguments, check=False)

    def apply_manifests(self, manifests: str) -> None:
        self.run_kubectl("apply", "--filename=-", input=manifests)

    def get_resource(self, *arguments: str) -> Any:
        return json.loads(self.run_kubectl("get", *arguments, "--output=json"))

    def list_pods(self, selector: str = _WORKLOAD_SELECTOR) -> list[Pod]:
        return list(map(Pod.from_json, self._list_items("pods", labelSelector=selector)))

    def wait_for_ready_pods(
        self, pod_count: int, selector: str = _WORKLOAD_SELECTOR, timeout: float = 120
    ) -> list[Pod]:
        """Wait until `selector` matches exactly `pod_count` pods, all Ready and none terminating."""
        pods: list[Pod] = []

        def are_pods_ready() -> bool:
            pods[:] = self.list_pods(selector)
            return len(pods) == pod_count and all(pod.is_ready and not pod.is_terminating for pod in pods)

        wait_until_sync(are_pods_ready, timeout, describe_state=lambda: pods)
        return pods

    def get_service_address(self, service: str = "hsds") -> str:
        spec = self.get_resource("service", service)["spec"]
        return f"{spec['clusterIP']}:{spec['ports'][0]['port']}"

    def get_daemon_status(self, pod: Pod) -> Any:
        """Return the JSON of the daemon's /status, or {} unless it responds with 200."""
        status_code, body = self.toolbox.fetch_path(f"{pod.ip}:5200", "/status")
        return json.loads(body) if status_code == 200 else {}

    def get_reasons(self, pod: Pod) -> Any:
        return self.get_daemon_status(pod).get("reasons", [])

    def get_event_messages(self, reason: str) -> list[str]:
        events = self._list_items("events", fieldSelector=f"source=roster,reason={reason}")
        return [event["message"] for event in events]

    def evict_pod(self, pod: Pod) -> None:
        """Evict `pod` as `kubectl drain` does. It fails if a PodDisruptionBudget forbids that."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        path = f"/api/v1/namespaces/{self.name}/pods/{pod.name}/eviction"
        self.run_kubectl("create", f"--raw={path}", "--filename=-", input=json.dumps(eviction))

    def enforce_restricted_pod_security(self) -> None:
        modes = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        self.run_kubectl("label", "namespace", self.name, *modes)

    def get_node_info(self, pod: Pod, port: int = 6101) -> Any:
        """Return `node` from the /info of the HSDS node on `port`, or {} unless it responds with 200."""
        status_code, body = self.toolbox.fetch_path(f"{pod.ip}:{port}", "/info")
        return json.loads(body)["node"] if status_code == 200 else {}

    def is_serving(self, address: str) -> bool:
        # Unlike /info, this route needs an sn and a dn that are READY.
        return self.toolbox.fetch_path(address, "/domains?domain=/")[0] == 200

    def collect_diagnostics(self) -> str:
        """Return the pods, the warning Events and the end of each container's log."""
        sections = [
            self.run_kubectl("get", "pods", "--output=wide", check=False),
            self.run_kubectl("get", "events", "--field-selector=type=Warning", check=False),
        ]
        for pod in self.list_pods():
            for container, restart_count in pod.restart_counts.items():
                for previous in ["true", "false"] if restart_count else ["false"]:
                    options = [f"--container={container}", f"--previous={previous}", "--tail=40"]
                    log = self.run_kubectl("logs", pod.name, *options, check=False)
                    sections.append(f"--- {pod.name} {container} (previous: {previous})\n{log}")
        return "\n".join(sections)

    def _list_items(self, resource: str, **selectors: str) -> Any:
        return self.api.get(resource, params=selectors).raise_for_status().json()["items"]


@contextmanager
def create_namespace(context: str, images: ImageNames = LAB_IMAGES) -> Iterator[NamespaceFixture]:
    """Yield a new namespace in the kubeconfig `context`, and delete it when the block ends."""
    namespace = NamespaceFixture(context, f"roster-test-{secrets.token_hex(3)}", images)
    namespace.run_kubectl("create", "namespace", namespace.name)
    NamespaceFixture.active_instances.append(namespace)
    try:
        template = Template(_TEMPLATE_PATH.read_text())
        namespace.apply_manifests(template.substitute(namespace=namespace.name, toolbox=images.toolbox))
        namespace.run_kubectl("wait", "--for=condition=Ready", "--timeout=90s", "pod/toolbox")
        # A claim created together with its volume is bound only at the next 15 s resync, or on an update.
        namespace.run_kubectl("annotate", "persistentvolumeclaim/hsds-data", "bind=now")
        with (
            open_api_client(context, namespace.name) as namespace.api,
            Toolbox(namespace.kubectl_flags) as namespace.toolbox,
        ):
            yield namespace
    finally:
        NamespaceFixture.active_instances.remove(namespace)
        # No grace period: terminating pods would compete with the next test for CPU.
        workloads = "deployments,statefulsets,replicasets,pods"
        namespace.run_kubectl("delete", workloads, "--all", "--now", "--wait=false")
        namespace.run_kubectl(
            "delete", "namespace,persistentvolume", namespace.name, "--ignore-not-found", "--wait=false"
        )
