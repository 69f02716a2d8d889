"""Real daemons that monitor fake nodes over real sockets, on a mock clock."""

from itertools import pairwise

import pytest
import trio

from roster.loopback.waiting import wait_until
from tests.fakes.api import build_pod_object
from tests.fakes.server import close_connection, never_respond

pytestmark = pytest.mark.usefixtures("logs")


async def send_slow_body(reply):
    await reply.start()
    for _ in range(1000):
        await reply.write(b" ")
        await trio.sleep(0.5)


async def send_oversized_body(reply):
    await reply.start()
    for _ in range(10_000):
        await reply.write(b" " * 2**16)


def build_responder(body, status=200):
    return lambda reply: reply.send(body, status)


@pytest.mark.parametrize(
    ("send_response", "kind"),
    [
        (never_respond, "silent"),
        (send_slow_body, "silent"),
        (close_connection, "silent"),
        (build_responder(b"no healthy upstream", 503), "silent"),
        (lambda reply: reply.stream.send_all(b"SSH-2.0\r\n\r\n"), "silent"),
        (send_oversized_body, "nonsense"),
        (build_responder(b"<html>"), "nonsense"),
        (build_responder(b"[" * 50_000), "nonsense"),
        (build_responder({"node": None}), "nonsense"),
        (
            build_responder({"node": {"id": "\x1b[2J", "type": "dn", "state": "READY", "node_count": 2}}),
            "nonsense",
        ),
        (build_responder({"node": {"id": "a", "type": "sn", "state": "READY", "node_count": 2}}), "nonsense"),
        (build_responder({}, 404), "nonsense"),
    ],
)
async def test_faulty_response_is_reported_by_every_daemon_until_it_ends(
    fast_clock, fake_hsds, send_response, kind
):
    pods = await fake_hsds.start(2)
    pods[1].dn.send_faulty_response = send_response
    await wait_until(lambda: all(pod.reasons == {(kind, "p1", "dn")} for pod in pods), 10)
    pods[1].dn.send_faulty_response = None
    await fake_hsds.wait_for_cluster_state("READY")


async def test_dn_that_listens_late_is_detected_without_pod_event(fast_clock, fake_hsds):
    first_pod = await fake_hsds.add_pod()
    late_pod = await fake_hsds.add_pod(is_dn_listening=False)
    fake_hsds.renumber_nodes()
    await first_pod.start_daemon()
    await trio.sleep(60)
    assert first_pod.reasons == {("silent", "p1", "dn")}
    await late_pod.dn.start()
    await fake_hsds.wait_for_cluster_state("READY", timeout=5.1)


async def test_backoff_grows_to_its_cap_with_jitter_and_resets_on_pod_event(fast_clock, fake_hsds):
    observing_pod, faulty_pod = await fake_hsds.add_pod(), await fake_hsds.add_pod()
    fake_hsds.renumber_nodes()
    faulty_pod.dn.info["node_number"] = -1
    await observing_pod.start_daemon()
    await trio.sleep(60)
    intervals = [later - earlier for earlier, later in pairwise(faulty_pod.dn.poll_times)]
    assert min(intervals[:3]) <= 0.1
    assert all(3.7 <= interval <= 5 for interval in intervals[-8:])
    assert len({round(interval, 3) for interval in intervals[-8:]}) > 4

    faulty_pod.dn.poll_times.clear()
    await fake_hsds.add_pod()
    await trio.sleep(1)
    assert len(faulty_pod.dn.poll_times) >= 4


@pytest.mark.parametrize(
    "fault", ["dn waiting", "dn unresponsive", "pod unresponsive", "after daemon crashes"]
)
async def test_every_daemon_detects_fault_within_ten_seconds(fast_clock, fake_hsds, fault):
    pods = await fake_hsds.start(9)
    await trio.sleep(7.3)
    if fault in ("pod unresponsive", "after daemon crashes"):
        for pod in pods[4:8] if fault == "after daemon crashes" else pods[5:6]:
            await pod.kill_daemon()
        await trio.sleep(20 if fault == "after daemon crashes" else 0)
    if fault == "dn waiting":
        pods[5].dn.info["state"] = "WAITING"
    else:
        pods[5].dn.send_faulty_response = never_respond
    await fake_hsds.wait_for_cluster_state("WAITING", timeout=10)
    assert all({name for _, name, _ in pod.reasons} == {"p5"} for pod in pods if pod.daemon)


@pytest.mark.parametrize("pod_count", [3, 10])
async def test_idle_daemon_has_constant_poll_rate_and_no_lists_or_logs(
    fast_clock, fake_hsds, api, logs, pod_count
):
    """At 10 pods, one additional poll of all members would exceed the bound."""
    pods = await fake_hsds.start(pod_count)
    await trio.sleep(6)
    initial_counts = [pod.count_polls() for pod in pods]
    list_count, log_line_count = api.request_counts["list"], len(logs)
    await trio.sleep(12)
    assert max(pod.count_polls() - earlier for pod, earlier in zip(pods, initial_counts, strict=True)) <= 30
    assert (api.request_counts["list"], len(logs)) == (list_count, log_line_count)


async def test_selector_separates_installs_and_unrelated_pods(fast_clock, fake_hsds):
    own_pods = await fake_hsds.start(2)
    other_pod = await fake_hsds.add_pod(labels={"app": "other"})
    await fake_hsds.add_pod(labels={"app": "database"})
    fake_hsds.renumber_nodes([other_pod])
    await other_pod.start_daemon("app=other")
    await wait_until(lambda: not other_pod.reasons, 10)
    member_names = [[member.pod for member in pod.status.members] for pod in (*own_pods, other_pod)]
    assert member_names == [["p0", "p1"], ["p0", "p1"], ["p2"]]
    await fake_hsds.wait_for_cluster_state("READY")


async def test_pod_of_other_install_at_reused_address_is_rejected(fast_clock, fake_hsds, api):
    (own_pod,) = await fake_hsds.start(1)
    other_pod = await fake_hsds.add_pod(labels={"app": "other"})
    await other_pod.start_daemon("app=other")
    api.put_pod(build_pod_object("dead", other_pod.host))
    fake_hsds.renumber_nodes([own_pod, other_pod])
    await wait_until(lambda: own_pod.reasons == {("foreign", "dead", "sn"), ("foreign", "dead", "dn")}, 10)


async def test_ipv6_only_pod_becomes_ready(fast_clock, fake_hsds):
    try:
        pod = await fake_hsds.add_pod(host="::1")
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    fake_hsds.renumber_nodes()
    await pod.start_daemon()
    await fake_hsds.wait_for_cluster_state("READY")
    assert (await pod.send_get("/status")).json()["members"][0]["host"] == "::1"
