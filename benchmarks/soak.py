"""Keep roster under load, on S3, through random planned changes, kills, freezes and outages.

Exits 1 if a write is lost, a read is stale, or a request fails that no documented limit explains.
"""

import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median

import click
from attrs import astuple

from benchmarks.cluster import (
    append_record,
    context_option,
    fetch_metrics,
    format_load_average,
    read_records,
    results_option,
)
from benchmarks.lab.commands import CommandError
from benchmarks.lab.helm_release import HelmRelease, install_chart
from benchmarks.lab.namespace import create_namespace
from benchmarks.lab.node_store import configure_chart_for_s3, open_node_store
from benchmarks.tables import format_table
from roster.loopback.waiting import wait_until_sync

REPLICA_COUNTS = {2, 3, 4}
LOAD_INTERVAL = 90  # seconds between audits of the load's objects
API_OUTAGE, STORAGE_OUTAGE, UNEXPLAINED = "an API outage inside a handoff", "a storage outage", "unexplained"
GAUGES = {
    "resident memory, MiB": ("process_resident_memory_bytes", 2**20),
    "tasks": ("roster_tasks", 1),
    "file descriptors": ("process_open_fds", 1),
}


class Soak:
    def __init__(self, namespace, store, endpoint, seed):
        self.namespace, self.store, self.random = namespace, store, random.Random(seed)
        self.release = HelmRelease(namespace, workload_kind="statefulset")
        self.api_ip = namespace.get_resource("service/kubernetes", "--namespace=default")["spec"]["clusterIP"]
        self.pod_count = 3
        self.expected_failure_windows = []
        settings = configure_chart_for_s3(namespace, endpoint)
        install_chart(namespace, "kind=StatefulSet", *settings, replicas=self.pod_count)
        # The first pod outlives every change, so that a leak has time to show in it.
        self.release.patch_spec({"updateStrategy": {"rollingUpdate": {"partition": 1}}})
        self.long_lived_pod = self.release.wait_for_convergence(self.pod_count)[0]

    def choose_replaceable_pod(self):
        return self.random.choice(self.release.list_pods()[1:])

    def scale_randomly(self):
        self.pod_count = self.random.choice(sorted(REPLICA_COUNTS - {self.pod_count}))
        self.release.set_replicas(self.pod_count)

    def restart_rollout(self):
        self.release.restart_rollout()
        self.release.wait_for_rollout()

    def delete_pod(self):
        self.namespace.run_kubectl("delete", "pod", self.choose_replaceable_pod().name)

    def kill_daemon(self):
        self.kill_daemon_of(self.choose_replaceable_pod())

    def kill_daemon_in_handoff(self):
        # Not a terminating pod: the kubelet restarts no sidecar in a pod that is being deleted.
        target_pod = self.release.list_pods()[1]
        self.enter_handoff()
        self.kill_daemon_of(target_pod)

    def kill_dn(self):
        pod = self.choose_replaceable_pod()
        dn_id = self.namespace.get_node_info(pod)["id"]
        self.namespace.toolbox.kill_container(pod, "dn")
        wait_until_sync(lambda: self.namespace.get_node_info(pod).get("id", dn_id) != dn_id)

    def freeze_dn(self):
        with self.namespace.toolbox.freeze_container(self.choose_replaceable_pod(), "dn"):
            time.sleep(self.random.uniform(2, 25))

    def inject_storage_outage(self):
        """A frozen store applies the writes that it has received when it resumes, however late."""
        started_at = time.time()
        with self.store.freeze():
            time.sleep(self.random.uniform(2, 40))
        self.expected_failure_windows.append((started_at, time.time(), STORAGE_OUTAGE))

    def inject_api_outage(self):
        with self.block_api(self.release.list_pods()):
            time.sleep(self.random.uniform(5, 45))

    def inject_api_outage_in_handoff(self):
        self.enter_handoff()
        started_at = time.time()
        with self.block_api([pod for pod in self.release.list_pods() if pod.ip]):
            is_in_handoff = not self.release.get_member_names()
            time.sleep(self.random.uniform(5, 45))
        self.release.wait_for_convergence(self.pod_count)
        if is_in_handoff:
            self.expected_failure_windows.append((started_at, time.time(), API_OUTAGE))

    def enter_handoff(self):
        with self.release.watch_table() as tables:
            self.scale_randomly()
            next(table for table in tables if table["phase"] != "open")

    def kill_daemon_of(self, pod):
        self.namespace.toolbox.kill_container(pod, "roster")
        wait_until_sync(lambda: self.namespace.toolbox.fetch_path(f"{pod.ip}:5200", "/readyz")[0] == 200)

    @contextmanager
    def block_api(self, pods):
        def remove_partition(partition):
            with suppress(CommandError):  # the pod is gone; otherwise the wait for convergence fails
                partition.close()

        with ExitStack() as outage:
            for pod in pods:
                partition = ExitStack()
                partition.enter_context(self.namespace.toolbox.block_traffic(pod, [self.api_ip]))
                outage.callback(remove_partition, partition)
            yield

    def apply_disturbance(self, disturbance):
        started_at = time.time()
        disturbance(self)
        self.release.wait_for_convergence(self.pod_count)
        time.sleep(self.random.uniform(1, 3))
        metrics = fetch_metrics(self.namespace, self.long_lived_pod)
        return {
            "disturbance": disturbance.__name__,
            "started_at": started_at,
            "pod_count": self.pod_count,
            "metrics": metrics,
        }

    def classify_failure(self, request):
        causes = (
            cause
            for started_at, ended_at, cause in self.expected_failure_windows
            if request.started_at < ended_at and request.ended_at > started_at
        )
        return next(causes, UNEXPLAINED)

    def run_load_interval(self, seconds, results_path):
        deadline = time.monotonic() + seconds
        with self.namespace.toolbox.generate_load(self.namespace.get_service_address()) as result:
            while time.monotonic() < deadline:
                (disturbance,) = self.random.choices(list(WEIGHTS), list(WEIGHTS.values()))
                append_record(results_path, self.apply_disturbance(disturbance))
            # Its handoff empties every cache, so that the audit reads from storage.
            append_record(results_path, self.apply_disturbance(Soak.scale_randomly))
        click.echo(repr(result), err=True)
        outcome = {
            "requests": len(result.requests),
            "acknowledged": result.acknowledged_count,
            "lost": list(map(astuple, result.lost_writes)),
            "stale": list(map(astuple, result.stale_reads)),
            "failed": [
                (*astuple(request), self.classify_failure(request)) for request in result.failed_requests
            ],
        }
        append_record(results_path, outcome)


WEIGHTS = {
    Soak.scale_randomly: 4,
    Soak.restart_rollout: 2,
    Soak.delete_pod: 3,
    Soak.kill_daemon: 2,
    Soak.kill_daemon_in_handoff: 2,
    Soak.kill_dn: 2,
    Soak.freeze_dn: 2,
    Soak.inject_storage_outage: 2,
    Soak.inject_api_outage: 1,
    Soak.inject_api_outage_in_handoff: 1,
}


def sum_intervals(intervals):
    causes = Counter(cause for interval in intervals for *_, cause in interval["failed"])
    return {
        "requests": sum(interval["requests"] for interval in intervals),
        "acknowledged writes": sum(interval["acknowledged"] for interval in intervals),
        "lost writes": sum(len(interval["lost"]) for interval in intervals),
        "stale reads": sum(len(interval["stale"]) for interval in intervals),
    } | {f"failed: {cause}": causes[cause] for cause in (API_OUTAGE, STORAGE_OUTAGE, UNEXPLAINED)}


def format_gauge_trend(steps):
    """The long-lived pod's gauges in each third of the run: the median, and the highest."""
    thirds = [steps[len(steps) * n // 3 : len(steps) * (n + 1) // 3] for n in range(3)]
    rows = []
    for title, (name, unit) in GAUGES.items():
        series = [[step["metrics"][name] / unit for step in third] for third in thirds if third]
        rows.append([title, *(f"{median(values):.3g} ({max(values):.3g})" for values in series)])
    return format_table(["median (highest)", "first third", "second", "last"], rows)


@click.command(help=__doc__)
@context_option
@results_option
@click.option("--minutes", type=click.FloatRange(0, min_open=True), default=30, show_default=True)
@click.option("--seed", default=1, show_default=True, help="For the choice of disturbances.")
def main(context, results_path, minutes, seed):
    if read_records(results_path):
        raise click.UsageError(f"{results_path} holds another run")
    with (
        tempfile.TemporaryDirectory() as directory,
        open_node_store(Path(directory)) as (store, endpoint),
        create_namespace(context) as namespace,
    ):
        try:
            soak = Soak(namespace, store, endpoint, seed)
            deadline = time.monotonic() + 60 * minutes
            while (remaining := deadline - time.monotonic()) > 0:
                soak.run_load_interval(min(LOAD_INTERVAL, remaining), results_path)
        except Exception:
            click.echo(namespace.collect_diagnostics(), err=True)
            raise

    records = read_records(results_path)
    steps = [record for record in records if "disturbance" in record]
    totals = sum_intervals([record for record in records if "requests" in record])
    totals["restarts of the long-lived daemon"] = (
        len({step["metrics"]["process_start_time_seconds"] for step in steps}) - 1
    )
    totals |= Counter(step["disturbance"].replace("_", " ") for step in steps)
    counts = format_table(["", "count"], [[title, f"{count:,}"] for title, count in totals.items()])
    click.echo(f"{counts}\n\n{format_gauge_trend(steps)}\n\n{format_load_average(records)}")
    sys.exit(any(totals[fault] for fault in ("lost writes", "stale reads", f"failed: {UNEXPLAINED}")))


if __name__ == "__main__":
    main()
