"""Measure the worker sidecar beside a preStop sleep that is sized for the longest job.

python -m benchmarks.worker --context lab
"""

import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import click

from benchmarks.cluster import context_option, fetch_metrics
from benchmarks.lab.job_service import JobService
from benchmarks.lab.namespace import NamespaceFixture, create_namespace

MIN_JOB_SECONDS, MAX_JOB_SECONDS = 15, 40
IDLE_SECONDS = 30
MAX_CPU_PERCENT, MAX_MEMORY_MIB, MAX_EXIT_RATIO = 1, 80, 0.1


def print_result(text: str, is_met: bool | None = None) -> None:
    verdict = "" if is_met is None else ": met" if is_met else ": MISSED"
    click.echo(f"{text}{verdict} (load average {os.getloadavg()[0]:.1f})")


def measure_idle_cost(namespace: NamespaceFixture, services: list[JobService]) -> None:
    pods = [(service, pod) for service in services for pod in namespace.list_pods(service.selector)]
    first_samples = [(time.monotonic(), fetch_metrics(namespace, pod)) for _, pod in pods]
    time.sleep(IDLE_SECONDS)
    for (service, pod), (started_at, first_metrics) in zip(pods, first_samples, strict=True):
        metrics = fetch_metrics(namespace, pod)
        cpu_seconds = metrics["process_cpu_seconds_total"] - first_metrics["process_cpu_seconds_total"]
        cpu_percent = 100 * cpu_seconds / (time.monotonic() - started_at)
        memory_mib = metrics["process_resident_memory_bytes"] / 2**20
        print_result(
            f"idle sidecar, {service.protocol}://: {cpu_percent:.2f}% of a core, {memory_mib:.1f} MiB RSS",
            cpu_percent <= MAX_CPU_PERCENT and memory_mib <= MAX_MEMORY_MIB,
        )


def measure_exit_seconds(service: JobService) -> float:
    """Return the time from the request to delete an idle pod until the API no longer has the pod."""
    pod = service.wait_for_ready_pods()[0]
    started_at = time.monotonic()
    service.namespace.run_kubectl("delete", "pod", pod.name)
    seconds = time.monotonic() - started_at
    print_result(f"idle worker, {service.name}: gone after {seconds:.2f} s")
    return seconds


def measure_restart(service: JobService) -> None:
    with service.generate_load(MIN_JOB_SECONDS, MAX_JOB_SECONDS) as results:
        started_at = time.monotonic()
        service.restart_pods()
        seconds = time.monotonic() - started_at
    is_met = not results.errors if service.has_roster else None
    print_result(f"rolling restart, {service.name}: {results}, {seconds:.0f} s", is_met)


@click.command(help=__doc__)
@context_option
def main(context: str) -> None:
    with create_namespace(context) as namespace, ThreadPoolExecutor() as executor:
        sidecars = [JobService(namespace, "roster-grpc"), JobService(namespace, "roster-http", "http")]
        sleep = JobService(namespace, "sleep", has_roster=False, pre_stop_sleep=MAX_JOB_SECONDS)
        stock = JobService(namespace, "stock", has_roster=False)
        services = [*sidecars, sleep, stock]
        for service in services:
            service.install()
        for service in services:
            service.wait_for_ready_pods()
        for service in sidecars:
            namespace.run_roster("wait", f"--selector={service.selector}").check_returncode()

        sleep_exit = executor.submit(measure_exit_seconds, sleep)
        measure_idle_cost(namespace, sidecars)
        exit_seconds = [measure_exit_seconds(service) for _ in range(2) for service in sidecars]
        ratio = statistics.median(exit_seconds) / sleep_exit.result()
        print_result(
            f"idle worker, roster's median over the sleep's time: {ratio:.3f}", ratio <= MAX_EXIT_RATIO
        )

        for service in services:
            service.wait_for_ready_pods()
        list(executor.map(measure_restart, services))


if __name__ == "__main__":
    main()
