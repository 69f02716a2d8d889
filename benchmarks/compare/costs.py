"""What a deployment costs with no clients: its probe command, `roster status` and its idle processes."""

import time
import timeit
from collections.abc import Collection
from itertools import product
from statistics import median

from benchmarks.cluster import fetch_metrics, parse_samples
from benchmarks.compare.deployments import Deployment, RosterDeployment
from benchmarks.lab.helm_release import HelmRelease
from benchmarks.lab.namespace import NamespaceFixture
from roster.defaults import DN_PORT, HTTP_PORT, SN_PORT
from roster.loopback.waiting import wait_until_sync

IDLE_DURATION = 30  # the longest period among the probes and the watches
TIMER_SCRIPT = """
import statistics, subprocess, sys, timeit
probe = lambda: subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(statistics.median(timeit.repeat(probe, number=1, repeat=9)))
"""


def measure_commands(deployment: Deployment) -> dict[str, float]:
    namespace = deployment.namespace
    if not isinstance(deployment, RosterDeployment):
        return {"probe": _time_command(namespace, "dn", "hsds-node-state")}

    def run_status() -> None:
        namespace.run_roster("status", f"--selector={HelmRelease(namespace).selector}").check_returncode()

    return {
        "probe": _time_command(namespace, "roster", "roster", "probe"),
        "status": median(timeit.repeat(run_status, number=1, repeat=3)),
    }


def measure_idle_costs(deployment: Deployment) -> dict[str, float]:
    """Return the CPU use in percent of a core and the memory in MiB, for the pod in which each is highest."""
    namespace = deployment.namespace
    ports_by_group = {"nodes": [SN_PORT, DN_PORT]}
    if isinstance(deployment, RosterDeployment):
        ports_by_group["daemon"] = [HTTP_PORT]
    # Removing the last trial's namespace lists and deletes pods too.
    wait_until_sync(
        lambda: (
            not namespace.get_resource("namespaces", "--field-selector=status.phase=Terminating")["items"]
        ),
        120,
    )
    pods, calls_before = namespace.list_pods(), _count_api_calls(namespace)

    def fetch_totals() -> dict[str, list[tuple[float, float, float]]]:
        """Return the time, the CPU seconds and the resident bytes of each group, for each pod."""
        totals: dict[str, list[tuple[float, float, float]]] = {group: [] for group in ports_by_group}
        for pod, (group, ports) in product(pods, ports_by_group.items()):
            metrics = [fetch_metrics(namespace, pod, port) for port in ports]
            cpu_seconds = sum(values["process_cpu_seconds_total"] for values in metrics)
            resident_bytes = sum(values["process_resident_memory_bytes"] for values in metrics)
            totals[group].append((time.monotonic(), cpu_seconds, resident_bytes))
        return totals

    before = fetch_totals()
    time.sleep(IDLE_DURATION)
    after = fetch_totals()
    measurements = {kind: count - calls_before[kind] for kind, count in _count_api_calls(namespace).items()}
    for group in ports_by_group:
        pairs = zip(before[group], after[group], strict=True)
        measurements[f"{group}_cpu"] = max(100 * (new[1] - old[1]) / (new[0] - old[0]) for old, new in pairs)
        measurements[f"{group}_memory"] = max(resident_bytes for *_, resident_bytes in after[group]) / 2**20
    return measurements


def _time_command(namespace: NamespaceFixture, container: str, *command: str) -> float:
    """Return milliseconds, timed in the container, which leaves out the runtime's cost for an exec."""
    arguments = ["exec", namespace.list_pods()[0].name, f"--container={container}", "--"]
    return 1000 * float(namespace.run_kubectl(*arguments, "python", "-c", TIMER_SCRIPT, *command))


def _count_api_calls(namespace: NamespaceFixture) -> dict[str, float]:
    """The server's own counts. They do not name the caller, so they can only overstate the pods' part."""
    samples = parse_samples(namespace.run_kubectl("get", "--raw=/metrics"))
    calls = [sample for sample in samples if sample.name == "apiserver_request_total"]

    def sum_calls(verbs: Collection[str], resources: Collection[str]) -> float:
        return sum(
            call.value
            for call in calls
            if call.labels["verb"] in verbs and call.labels["resource"] in resources
        )

    return {
        "lists": sum_calls({"LIST"}, {"pods"}),
        "writes": sum_calls({"POST", "PUT", "PATCH", "APPLY", "DELETE"}, {"pods", "configmaps", "events"}),
    }
