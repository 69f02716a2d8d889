"""The daemon against a failing API."""

import pytest
import trio

from roster.loopback.waiting import wait_until
from tests.fakes.api import build_pod_object
from tests.fakes.server import close_connection, never_respond

pytestmark = pytest.mark.usefixtures("logs")


def get_member_names(pod):
    return [member.pod for member in pod.status.members]


async def test_unreachable_api_at_start_is_reported_until_it_recovers(fast_clock, fake_hsds, api, nursery):
    pod = await fake_hsds.add_pod()
    fake_hsds.renumber_nodes()
    api.stop()
    await pod.start_daemon()
    await trio.sleep(30)
    response = await pod.send_get("/readyz")
    assert response.status_code == 503
    assert "cannot list pods: connection to the API" in response.text
    await api.start(nursery, api.port)
    await fake_hsds.wait_for_cluster_state("READY")


@pytest.mark.parametrize(
    ("status", "verb", "expected_text"),
    [
        (401, "list", "cannot list pods: the API rejected the credentials"),
        (403, "list", "cannot list pods: permission denied in namespace ns"),
        (403, "watch", "cannot watch pods: permission denied in namespace ns"),
        (410, "watch", "HTTP 410"),
        (429, "list", "HTTP 429"),
        (500, "list", "HTTP 500"),
    ],
)
async def test_api_error_is_reported_and_members_are_kept_until_recovery(
    fast_clock, fake_hsds, api, logs, status, verb, expected_text
):
    (pod,) = await fake_hsds.start(1)
    api.reject_requests(status, predicate=lambda request: ("watch" in request.query) == (verb == "watch"))
    api.expire_watches()
    await trio.sleep(60)
    assert expected_text in pod.status.warnings[0]
    assert (pod.reasons, get_member_names(pod)) == (set(), ["p0"])
    assert api.request_counts["list"] < 25
    assert [line["event"] for line in logs].count("api failing") == 1

    api.intercept_request = None
    await fake_hsds.add_pod()
    await wait_until(lambda: get_member_names(pod) == ["p0", "p1"] and not pod.status.warnings, 10)


async def test_retry_after_header_delays_next_request(fast_clock, fake_hsds, api):
    api.reject_requests(429, headers=[("Retry-After", "20")])
    await (await fake_hsds.add_pod()).start_daemon()
    await trio.sleep(50)
    assert api.request_counts["list"] == 3


@pytest.mark.parametrize(
    ("send_response", "expected_text"),
    [
        (never_respond, "did not respond within 10 s"),
        (close_connection, "connection to the API"),
        (lambda reply: reply.send(b"<html>"), "malformed"),
        (lambda reply: reply.send({"items": [{"metadata": 3}]}), "malformed"),
    ],
)
async def test_slow_or_malformed_api_response_is_reported(
    fast_clock, fake_hsds, api, send_response, expected_text
):
    async def intercept_request(_, reply):
        await send_response(reply)
        return True

    api.intercept_request = intercept_request
    pod = await fake_hsds.add_pod()
    await pod.start_daemon()
    await wait_until(lambda: expected_text in pod.status.reasons[0].detail, timeout=15, poll_interval=0.25)


@pytest.mark.parametrize(("fault", "timeout"), [("stall_watches", 40), ("expire_watches", 1)])
async def test_deletion_missed_by_watch_is_detected(fast_clock, fake_hsds, api, fault, timeout):
    pod, _ = await fake_hsds.start(2)
    await trio.sleep(1)
    getattr(api, fault)()
    api.delete_pod("p1")
    await wait_until(lambda: get_member_names(pod) == ["p0"], timeout, poll_interval=0.25)


async def test_token_rotation_needs_no_relist(fast_clock, fake_hsds, api):
    (pod,) = await fake_hsds.start(1, client_config=api.build_client_config(lambda: api.token))
    api.token = "second"
    await trio.sleep(70)
    await fake_hsds.add_pod()
    await wait_until(lambda: get_member_names(pod) == ["p0", "p1"], timeout=1)
    assert api.request_counts["list"] == 1


async def test_unicode_line_separator_does_not_split_watch_event(fast_clock, fake_hsds, api):
    (pod,) = await fake_hsds.start(1)
    api.put_pod(build_pod_object("annotated", annotations={"note": "a\x85b\u2028c"}))
    await wait_until(lambda: pod.status.candidates, timeout=1)
    assert api.request_counts["list"] == 1


@pytest.mark.parametrize(
    ("selector", "expected_text"),
    [("app=typo", "no pod matches app=typo in namespace ns"), ("app=other", "this pod is not among those")],
)
async def test_selector_mismatch_is_reported(fast_clock, fake_hsds, selector, expected_text):
    pod = await fake_hsds.add_pod()
    await fake_hsds.add_pod(labels={"app": "other"})
    await pod.start_daemon(selector)
    await trio.sleep(1)
    assert expected_text in (await pod.send_get("/readyz")).text
