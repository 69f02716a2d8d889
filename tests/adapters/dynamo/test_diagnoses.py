"""Where admission cannot happen, the reason names the cause and the remedy, and the remedy works."""

import pytest

from roster.adapters.dynamo import admission
from roster.adapters.dynamo.admission import DIAGNOSIS_DELAY, Admission
from roster.adapters.dynamo.frontend import Outcome, RoutingResult
from roster.core.pods import Pod


@pytest.fixture(autouse=True)
def diagnose_at_once(monkeypatch):
    monkeypatch.setattr(admission, "DIAGNOSIS_DELAY", 0)


async def test_no_frontend(dynamo, pod):
    await pod.start_daemon()
    reason = await pod.wait_for_reason("no frontend matches")
    assert "correct --frontend-selector" in reason.detail
    await dynamo.start_frontend(pod.worker)
    await pod.wait_until_ready()


async def test_pinning_disabled(pod, frontend):
    frontend.is_pinning_enabled = False
    await pod.start_daemon()
    reason = await pod.wait_for_reason("ignores worker pinning")
    assert "unset DYN_DISABLE_FRONTEND_NVEXT" in reason.detail
    frontend.is_pinning_enabled = True
    await pod.wait_until_ready()


async def test_pod_mode_discovery(pod, frontend):
    frontend.drop_worker(pod.worker)
    await pod.start_daemon()
    reason = await pod.wait_for_reason("lists only Ready pods")
    assert "set DYN_KUBE_DISCOVERY_MODE=container" in reason.detail
    frontend.register_worker(pod.worker)
    await pod.wait_until_ready()


async def test_changed_model_card_in_a_shared_namespace(dynamo, pod):
    frontend = await dynamo.start_frontend((await dynamo.create_pod()).worker)
    frontend.listed_workers.add(pod.worker)
    await pod.start_daemon()
    reason = await pod.wait_for_reason("model card differs from the others' in the namespace dynamo-v1")
    assert "its own DYN_NAMESPACE_WORKER_SUFFIX" in reason.detail

    pod.worker.namespace = "dynamo-v2"
    await pod.wait_for_reason("must first download the model's files")
    frontend.register_worker(pod.worker)
    await pod.wait_until_ready()


async def test_a_model_that_generates_no_text(pod, frontend):
    pod.worker.card["model_type"] = "Embedding"
    await pod.start_daemon()
    reason = await pod.wait_for_reason("has the model type 'Embedding'")
    assert "without the sidecar" in reason.detail
    assert not frontend.request_counts


@pytest.mark.parametrize(
    "result", [RoutingResult(Outcome.NOT_LISTED), RoutingResult(Outcome.NOT_COMMITTED, "HTTP 400", "dynamo")]
)
def test_a_registration_of_normal_duration_gets_no_diagnosis(result, monkeypatch):
    monkeypatch.setattr(admission, "DIAGNOSIS_DELAY", DIAGNOSIS_DELAY)
    frontend, state = Pod("frontend", "1", is_ready=True), Admission(now=0)
    state.record_result(frontend, result)
    assert "DYN_" not in state.evaluate([frontend], "app=frontend", now=DIAGNOSIS_DELAY - 1)
    assert "DYN_" in state.evaluate([frontend], "app=frontend", now=DIAGNOSIS_DELAY)
