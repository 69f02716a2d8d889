"""Real Dynamo frontends and mocker workers. Load is light here; benchmarks/dynamo.py measures."""

import json

import pytest

from benchmarks.cluster import parse_samples
from benchmarks.lab.dynamo import (
    FRONTEND,
    LONG_TOKEN_COUNT,
    MODEL,
    SHORT_TOKEN_COUNT,
    WORKER,
    DynamoInstall,
    DynamoVariant,
)
from benchmarks.lab.namespace import create_namespace
from roster.loopback.waiting import wait_until_sync

pytestmark = pytest.mark.timeout(400)

SELECTOR_FLAG = f"--selector=app={WORKER}"
REQUEST_RATE = 10


def install_dynamo(namespace, **options):
    dynamo = DynamoInstall(namespace)
    dynamo.apply_variant(DynamoVariant(**options))
    return dynamo


def fetch_status(dynamo):
    process = dynamo.namespace.run_roster("status", SELECTOR_FLAG, "--json")
    assert process.returncode in (0, 1), process.stderr
    return json.loads(process.stdout)


def wait_for_diagnosis(dynamo, text):
    """Return the pod whose own daemon gives a reason with `text`, after checking that it is not Ready."""

    def find_pod():
        for pod in dynamo.list_workers():
            reasons = dynamo.namespace.get_reasons(pod) if pod.ip else []
            if any(reason.get("pod") == pod.name and text in reason["detail"] for reason in reasons):
                return pod
        return None

    pod = wait_until_sync(find_pod, 120, poll_interval=0.5, describe_state=lambda: fetch_status(dynamo))
    assert not pod.is_ready
    return pod


def count_in_flight(dynamo, worker):
    """The mocker closes its system port at SIGTERM, and the count is then 0."""
    status_code, page = dynamo.namespace.toolbox.fetch_path(f"{worker.ip}:9090", "/metrics")
    samples = parse_samples(page) if status_code == 200 else []
    return sum(sample.value for sample in samples if sample.name == "dynamo_component_inflight_requests")


class TestExample:
    @pytest.fixture(scope="class")
    @classmethod
    def dynamo(cls, context, images):
        with create_namespace(context, images) as namespace:
            namespace.enforce_restricted_pod_security()
            dynamo = install_dynamo(namespace)
            dynamo.wait_until_serving()
            yield dynamo

    def test_status_shows_the_instance_ids_that_frontends_list(self, dynamo):
        assert dynamo.namespace.run_roster("wait", SELECTOR_FLAG, "--timeout=60").returncode == 0
        status = fetch_status(dynamo)
        assert (status["cluster_state"], status["warnings"]) == ("READY", [])
        instance_ids = {int(member["worker"]["id"]) for member in status["members"]}
        assert len(instance_ids) == 2
        for frontend in dynamo.list_frontends():
            assert set(dynamo.list_instances(frontend)) == instance_ids

    def test_the_workers_metadata_has_the_shape_that_the_fakes_assume(self, dynamo):
        status_code, body = dynamo.namespace.toolbox.fetch_path(
            f"{dynamo.list_workers()[0].ip}:9090", "/metadata"
        )
        assert status_code == 200
        (model,) = json.loads(body)["model_cards"].values()
        assert (model["endpoint"], model.get("model_suffix")) == ("generate", None)
        card = model["card_json"]
        assert (card["display_name"], card["model_type"]) == (MODEL, "Chat | Completions")

    def test_a_crash_of_the_sidecar_does_not_withdraw_the_worker(self, dynamo):
        worker = dynamo.wait_for_workers()[0]

        def has_sidecar_recovered():
            status = dynamo.namespace.get_resource("pod", worker.name)["status"]
            (main,), (sidecar,) = status["containerStatuses"], status["initContainerStatuses"]
            assert main["ready"]
            return sidecar["restartCount"] == 1 and sidecar["ready"]

        dynamo.namespace.toolbox.kill_container(worker, "roster")
        wait_until_sync(has_sidecar_recovered)

    def test_a_rollout_fails_no_request_and_drains_long_streams(self, dynamo, record_property):
        old_workers, frontends = dynamo.wait_for_workers(), dynamo.list_frontends()
        ids = {member["pod"]: int(member["worker"]["id"]) for member in fetch_status(dynamo)["members"]}

        def is_draining(worker):
            is_listed = any(ids[worker.name] in dynamo.list_instances(frontend) for frontend in frontends)
            return not is_listed and count_in_flight(dynamo, worker)

        with dynamo.generate_load(SHORT_TOKEN_COUNT, REQUEST_RATE) as requests:
            with dynamo.generate_load(LONG_TOKEN_COUNT, rate=2) as streams:
                wait_until_sync(lambda: all(count_in_flight(dynamo, pod) >= 3 for pod in old_workers))
                dynamo.start_rollout()
                # The mocker also finishes its streams after SIGTERM, so complete streams prove no drain.
                wait_until_sync(lambda: any(map(is_draining, old_workers)))
            process = dynamo.namespace.run_roster("wait", SELECTOR_FLAG, "--timeout=180")
            assert process.returncode == 0, process.stderr
            assert not set(ids) & {pod.name for pod in dynamo.wait_for_workers()}
        for name, result in {"short": requests, "long": streams}.items():
            record_property(name, repr(result))
            assert result.requests
            assert not result.failed_requests
        assert not dynamo.namespace.get_event_messages("DrainTimedOut")

    def test_a_changed_model_card_stalls_the_rollout_until_the_suffix_changes(self, dynamo):
        run_kubectl = dynamo.namespace.run_kubectl
        patch = [
            {"op": "add", "path": "/spec/template/spec/containers/0/command/-", "value": "--block-size=32"}
        ]
        with dynamo.generate_load(SHORT_TOKEN_COUNT, REQUEST_RATE) as result:
            run_kubectl("patch", f"deployment/{WORKER}", "--type=json", f"--patch={json.dumps(patch)}")
            wait_for_diagnosis(dynamo, "its own DYN_NAMESPACE_WORKER_SUFFIX")
            process = dynamo.namespace.run_roster("wait", SELECTOR_FLAG, "--timeout=2")
            assert process.returncode == 1
            assert "model card differs" in process.stdout
            run_kubectl("set", "env", f"deployment/{WORKER}", "-c", "main", "DYN_NAMESPACE_WORKER_SUFFIX=v2")
            dynamo.wait_for_rollout()
        assert result.requests
        assert set(result.failures_by_cause) <= {"503"}


def test_a_rollout_waits_for_frontends_that_take_20_seconds_to_register(namespace, record_property):
    dynamo = install_dynamo(namespace, has_migration=False)
    dynamo.wait_until_serving()
    with dynamo.generate_load(SHORT_TOKEN_COUNT, REQUEST_RATE) as result:
        assert dynamo.roll_out_with_slow_registration(20) >= 20
        dynamo.wait_for_rollout()
        dynamo.wait_for_workers()
    record_property("load", repr(result))
    assert result.requests
    # With no migration, a frontend cancels what it has just sent to a worker that it drops.
    assert set(result.failures_by_cause) <= {"503"}
    assert len(result.failed_requests) < len(result.requests) / 20


def test_without_roster_slow_registration_fails_requests_with_404(namespace, record_property):
    dynamo = install_dynamo(namespace, has_roster=False, has_migration=False, frontend_count=1)
    dynamo.wait_until_serving()
    with dynamo.generate_load(SHORT_TOKEN_COUNT, REQUEST_RATE) as result:
        dynamo.block_registration()
        dynamo.start_rollout()
        dynamo.wait_for_rollout()
        dynamo.wait_for_workers()
    record_property("load", repr(result))
    assert result.failures_by_cause.get("404")


def test_each_misconfiguration_of_the_frontends_is_named_with_its_remedy(namespace):
    dynamo = install_dynamo(namespace, frontend_count=0, worker_count=1)
    wait_for_diagnosis(dynamo, "correct --frontend-selector")
    for environment, remedy in [
        ({"DYN_KUBE_DISCOVERY_MODE": "pod"}, "set DYN_KUBE_DISCOVERY_MODE=container"),
        ({"DYN_DISABLE_FRONTEND_NVEXT": "1"}, "unset DYN_DISABLE_FRONTEND_NVEXT"),
    ]:
        dynamo.apply_variant(
            DynamoVariant(frontend_count=1, worker_count=1, frontend_environment=environment)
        )
        dynamo.wait_for_rollout(FRONTEND)
        wait_for_diagnosis(dynamo, remedy)
    dynamo.apply_variant(DynamoVariant(frontend_count=1, worker_count=1))
    dynamo.wait_for_workers(1)
