"""The systems to compare, in the lab. Each is the Deployment and the Service `hsds`."""

import json
import signal
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from benchmarks.lab.commands import CommandError
from benchmarks.lab.headless import STOCK_BASE, install_headless
from benchmarks.lab.helm_release import HelmRelease, install_chart
from benchmarks.lab.namespace import NamespaceFixture, create_namespace
from benchmarks.lab.node_store import S3_KEYS, configure_chart_for_s3, open_node_store
from benchmarks.lab.object_stores import BUCKET, SeaweedFs
from benchmarks.lab.pod import Pod
from benchmarks.storage_writes import time_posix_write, time_s3_write
from roster.defaults import DN_PORT, SN_PORT
from roster.loopback.load import DEFAULT_OPTIONS
from roster.loopback.load_result import LoadResult
from roster.loopback.waiting import wait_until_sync

ROSTER, WRITE_BACK, STOCK, TUNED_STOCK = SYSTEM_NAMES = ("roster", "write-back", "stock", "tuned-stock")
ROSTER_SYSTEM_NAMES = (ROSTER, WRITE_BACK)
STORAGE_NAMES = ("posix", "s3")
READINESS_PERIOD = 1
"""The chart's, in seconds. Stock's probes get it too."""
STOCK_CLIENT_TIMEOUT = 0.5
"""A client that waited for a hung request would send nothing meanwhile, which would lengthen the gap."""

_TUNED_SETTINGS = {"NODE_SLEEP_TIME": 1, "S3_AGE_TIME": 0}
_STATE_PROBE = [
    *("bash", "-c"),
    r"""exec 3<>/dev/tcp/127.0.0.1/$0; printf 'GET /info HTTP/1.0\r\n\r\n' >&3; """
    """grep -q '"state": "READY"' <&3""",
]
"""The check of `hsds-node-state`, whose interpreter would saturate two cores if it started every second."""
_NODE_DATA_DIRECTORY = Path("/var/lib/roster-tests")


class Deployment(ABC):
    credentials = ("admin", "admin")
    client_timeout: float

    def __init__(self, namespace: NamespaceFixture, system: str, s3: tuple[SeaweedFs, str] | None) -> None:
        """`s3` is the store and its endpoint, or None for POSIX storage."""
        self.namespace, self._system, self._s3 = namespace, system, s3
        self._release = HelmRelease(namespace)  # its rollout commands need only the Deployment's name

    @abstractmethod
    def install(self, replicas: int) -> None: ...

    @abstractmethod
    def wait_for_convergence(self, pod_count: int) -> None: ...

    def check_readiness_period(self) -> None:
        spec = self.namespace.get_resource("deployment/hsds")["spec"]["template"]["spec"]
        containers = spec.get("initContainers", []) + spec["containers"]
        periods = {item["readinessProbe"]["periodSeconds"] for item in containers if "readinessProbe" in item}
        if periods != {READINESS_PERIOD}:
            raise ValueError(
                f"{self._system} has the readiness periods {periods}, expected {READINESS_PERIOD}"
            )

    def get_url(self) -> str:
        return f"http://{self.namespace.get_service_address()}"

    def generate_load(self) -> AbstractContextManager[LoadResult]:
        address = self.namespace.get_service_address()
        return self.namespace.toolbox.generate_load(address, f"--client-timeout={self.client_timeout}")

    def time_storage_write(self) -> float:
        return (
            time_s3_write(*self._s3)
            if self._s3
            else time_posix_write(_NODE_DATA_DIRECTORY / self.namespace.name)
        )

    def add_pod(self) -> float:
        """Return the seconds from when both of its nodes answer until the pod is Ready."""
        namespace = self.namespace
        old_names = {pod.name for pod in namespace.list_pods()}
        self._release.set_replicas(len(old_names) + 1)
        (pod,) = wait_until_sync(
            lambda: [pod for pod in namespace.list_pods() if pod.name not in old_names and pod.ip]
        )
        for port in (DN_PORT, SN_PORT):
            wait_until_sync(partial(namespace.get_node_info, pod, port), poll_interval=0.05)
        listening_at = time.monotonic()
        namespace.run_kubectl("wait", "--for=condition=Ready", "--timeout=120s", f"pod/{pod.name}")
        return time.monotonic() - listening_at

    def restart_pods(self) -> None:
        self._release.restart_rollout()
        self._release.wait_for_rollout()

    def kill_container(self, container: str) -> None:
        """Kill it in the first pod, and return once the kubelet has restarted it."""
        pod = self.namespace.list_pods()[0]
        self.namespace.toolbox.kill_container(pod, container)
        wait_until_sync(
            lambda: self._get_pod(pod.name).restart_counts[container] > pod.restart_counts[container],
            poll_interval=0.5,
        )

    @contextmanager
    def freeze_dn(self) -> Iterator[None]:
        pod = self.namespace.list_pods()[0]
        self.namespace.toolbox.kill_container(pod, "dn", signal.SIGSTOP)
        yield
        with suppress(CommandError):  # its liveness probe may have ended the container
            self.namespace.toolbox.kill_container(pod, "dn", signal.SIGCONT)

    def _get_pod(self, name: str) -> Pod:
        return Pod.from_json(self.namespace.get_resource(f"pod/{name}"))


class RosterDeployment(Deployment):
    client_timeout = DEFAULT_OPTIONS.client_timeout

    def install(self, replicas: int) -> None:
        settings = ["roster.writeMode=write-back"] if self._system == WRITE_BACK else []
        if self._s3:
            settings += configure_chart_for_s3(self.namespace, self._s3[1])
        install_chart(self.namespace, *settings, replicas=replicas)

    def wait_for_convergence(self, pod_count: int) -> None:
        self._release.wait_for_convergence(pod_count)


class StockDeployment(Deployment):
    client_timeout = STOCK_CLIENT_TIMEOUT

    def install(self, replicas: int) -> None:
        settings: dict[str, object] = {**_TUNED_SETTINGS} if self._system == TUNED_STOCK else {}
        if self._s3:
            # With a static key, HSDS does not call the metadata service.
            settings |= {name.upper(): value for name, value in S3_KEYS.items()}
            settings |= {"AWS_S3_GATEWAY": self._s3[1], "AWS_REGION": SeaweedFs.REGION}
            settings |= {"BUCKET_NAME": BUCKET, "ROOT_DIR": ""}
        probe = {"periodSeconds": READINESS_PERIOD, "initialDelaySeconds": 0}
        containers = [
            {"name": name, "readinessProbe": probe | {"exec": {"command": [*_STATE_PROBE, str(port)]}}}
            for name, port in (("sn", SN_PORT), ("dn", DN_PORT))
        ]
        patch = {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "hsds"},
            "spec": {"template": {"spec": {"containers": containers}}},
        }
        install_headless(
            self.namespace, STOCK_BASE, replicas, settings=settings, patches=[{"patch": json.dumps(patch)}]
        )

    def wait_for_convergence(self, pod_count: int) -> None:
        pods = self.namespace.wait_for_ready_pods(pod_count)
        wait_until_sync(lambda: self._do_nodes_agree(pods), 120, describe_state=self.namespace.list_pods)

    def _do_nodes_agree(self, pods: list[Pod]) -> bool:
        """Every node is READY, and every sn lists the dns in number order. Stock pods turn Ready earlier."""
        dns = {f"http://{pod.ip}:{DN_PORT}": self.namespace.get_node_info(pod) for pod in pods}
        numbers = {url: dn["node_number"] for url, dn in dns.items() if dn.get("state") == "READY"}

        def has_current_routes(pod: Pod) -> bool:
            status, body = self.namespace.toolbox.fetch_path(f"{pod.ip}:{SN_PORT}", "/about")
            sn = json.loads(body) if status == 200 else {}
            return (
                sn.get("state") == "READY"
                and {url: index for index, url in enumerate(sn["dn_urls"])} == numbers
            )

        are_counts_current = all(dn.get("node_count") == len(numbers) == len(pods) for dn in dns.values())
        return are_counts_current and all(map(has_current_routes, pods))


@contextmanager
def open_deployment(context: str, system: str, storage: str) -> Iterator[Deployment]:
    """Yield it in a new namespace, with empty storage and not yet installed."""
    with ExitStack() as stack:
        s3 = None
        if storage == "s3":
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
            s3 = stack.enter_context(open_node_store(directory))
        namespace = stack.enter_context(create_namespace(context))
        yield (RosterDeployment if system in ROSTER_SYSTEM_NAMES else StockDeployment)(namespace, system, s3)
