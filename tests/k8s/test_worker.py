"""The worker example, with a gRPC and an HTTP server that both exit at SIGTERM."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.lab.commands import CommandError
from benchmarks.lab.job_service import JobService
from roster.loopback.waiting import wait_until_sync

pytestmark = pytest.mark.timeout(600)

# Longer than --linger, so that only the count of the work in flight can protect a job.
JOB_SECONDS = (3, 5)


def run_for_each(function, services):
    """Most of the time is spent waiting for jobs, so the services are tested concurrently."""
    with ThreadPoolExecutor() as executor:
        return list(executor.map(function, services))


def install_services(namespace, prefix, **options):
    services = [JobService(namespace, f"{prefix}-{name}", name, **options) for name in ("grpc", "http")]
    run_for_each(JobService.install, services)
    run_for_each(JobService.wait_for_ready_pods, services)
    return services


@pytest.fixture(scope="module")
def services(shared_namespace):
    return install_services(shared_namespace, "roster")


def test_commands_detect_the_service(shared_namespace, services):
    selector = f"--selector={services[0].selector}"
    result = shared_namespace.run_roster("wait", selector, "--timeout=90")
    assert result.returncode == 0, result.stdout + result.stderr
    status = json.loads(shared_namespace.run_roster("status", selector, "--json").stdout)
    assert (status["service"], status["cluster_state"], status["warnings"]) == ("worker", "READY", [])
    assert [member["worker"]["state"] for member in status["members"]] == ["READY", "READY"]


def test_rolling_restarts_and_eviction_fail_no_job(shared_namespace, services, record_property):
    def replace_pods(service):
        with service.generate_load(*JOB_SECONDS) as results:
            for _ in range(2):
                service.restart_pods()
            pod = service.wait_for_ready_pods()[0]
            # The budget's status lags behind the pods'.
            wait_until_sync(lambda: shared_namespace.evict_pod(pod) or True, retry_on=CommandError)
            service.wait_for_replacement([pod])
        return results

    for service, results in zip(services, run_for_each(replace_pods, services), strict=True):
        record_property(service.protocol, str(results))
        assert results.errors == []
        assert len(set(results.pod_names)) > 2 * service.replica_count
    assert shared_namespace.get_event_messages("DrainTimedOut") == []
    assert shared_namespace.get_resource("events", "--field-selector=reason=FailedPreStopHook")["items"] == []


def test_event_reports_the_jobs_that_the_grace_period_ends(shared_namespace):
    service = JobService(shared_namespace, "short-grace", replica_count=1, grace_period=5)
    service.install()
    (pod,) = service.wait_for_ready_pods()
    with service.generate_load(120, 120) as results:
        # With no replacement pods, no further job can start and hold the load generator.
        shared_namespace.run_kubectl("scale", f"deployment/jobs-{service.name}", "--replicas=0")
        shared_namespace.run_kubectl("wait", "--for=delete", "--timeout=90s", f"pod/{pod.name}")
    assert results.errors
    messages = shared_namespace.get_event_messages("DrainTimedOut")
    pattern = r"the grace period of 5 s is about to end with [1-9]\d* jobs? in flight"
    assert any(re.match(pattern, message) for message in messages), messages


def test_without_roster_a_rolling_restart_fails_jobs(shared_namespace, record_property):
    def restart_pods(service):
        with service.generate_load(*JOB_SECONDS) as results:
            service.restart_pods()
        return results

    services = install_services(shared_namespace, "stock", has_roster=False, replica_count=1)
    for service, results in zip(services, run_for_each(restart_pods, services), strict=True):
        record_property(service.protocol, str(results))
        assert any(re.search("closed|reset", error) for error in results.errors), results.errors
