"""A malformed response never admits a worker and never stops the daemon."""

import pytest

from tests.fakes.server import close_connection

METRIC = b"dynamo_component_inflight_requests"
CHAT_PATH = "/v1/chat/completions"
DEEP_JSON = b"[" * 100_000


def build_metadata(card, endpoint="generate"):
    return 200, {"model_cards": {"a": {"endpoint": endpoint, "card_json": card}}}


async def assert_rejected_until_repaired(pod, server, path, response, expected_reason):
    server.overrides[path] = response
    await pod.start_daemon()
    await pod.wait_for_reason(expected_reason)
    assert [(await pod.send_get(path)).status_code for path in ("/readyz", "/status")] == [503, 200]
    server.overrides.clear()
    await pod.wait_until_ready()


@pytest.mark.parametrize(
    ("path", "response", "expected_reason"),
    [
        ("/health", close_connection, "does not answer HTTP"),
        ("/metadata", close_connection, "does not answer HTTP"),
        ("/metadata", (500, b""), "answers /metadata with HTTP 500"),
        ("/metadata", (200, DEEP_JSON), "has no valid model_cards"),
        ("/metadata", (200, {"model_cards": [1]}), "has no valid model_cards"),
        ("/metadata", build_metadata(7), "has no valid model_cards"),
        ("/metadata", build_metadata({}, endpoint="\ud800"), "has no valid model_cards"),
        ("/metadata", build_metadata({"display_name": "\ud800"}), "has an invalid name"),
        ("/metrics", (404, b""), "answers /metrics with HTTP 404"),
        ("/metrics", (200, b"\xff"), "with a worker_id"),
        ("/metrics", (200, METRIC + b'{dynamo_endpoint="generate"} 0'), "with a worker_id"),
        ("/metrics", (200, METRIC + b'{dynamo_endpoint="generate",worker_id="z"} 0'), "with a worker_id"),
    ],
)
async def test_from_the_worker(pod, frontend, path, response, expected_reason):
    await assert_rejected_until_repaired(pod, pod.worker, path, response, expected_reason)


@pytest.mark.parametrize(
    ("path", "response", "expected_reason"),
    [
        ("/health", (200, b"<html>"), "lists no instances"),
        ("/health", (200, {"instances": [None]}), "lists no instances"),
        ("/health", (200, {"instances": [{"instance_id": 1, "namespace": "\ud800"}]}), "lists no instances"),
        (CHAT_PATH, close_connection, "does not answer HTTP"),
        (CHAT_PATH, (500, b""), "HTTP 500"),
        (CHAT_PATH, (200, DEEP_JSON), "invalid completion"),
        (CHAT_PATH, (200, ["choices"]), "invalid completion"),
        (CHAT_PATH, (200, {"choices": [], "nvext": {"worker_id": 1}}), "invalid completion"),
    ],
)
async def test_from_a_frontend(pod, frontend, path, response, expected_reason):
    await assert_rejected_until_repaired(pod, frontend, path, response, expected_reason)


@pytest.mark.parametrize("body", [b"", {"data": {}}, {"data": [{"id": "\ud800"}]}])
async def test_from_a_frontends_list_of_models(pod, frontend, body):
    pod.worker.has_kubernetes_discovery = False
    await assert_rejected_until_repaired(pod, frontend, "/v1/models", (200, body), "it lists no model")


@pytest.mark.parametrize("body", [b"OK", b'{"uptime": {"secs": NaN}}', b'{"uptime": {"secs": []}}'])
async def test_an_invalid_uptime_does_not_count_as_a_restart(pod, frontend, body):
    pod.worker.overrides["/health"] = 200, body
    await pod.start_daemon()
    await pod.wait_until_ready()
    await pod.worker.wait_for_requests()
    assert frontend.served_counts == {pod.worker: 1}
