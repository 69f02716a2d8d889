import httpx
import pytest

from roster.core.pods import Ports, build_observed_slots
from roster.kubernetes.pods import parse_pod
from tests.fakes.api import build_pod_object


def build_pod(*args, **kwargs):
    return parse_pod(build_pod_object("p", *args, **kwargs), Ports(dn=6101))


@pytest.mark.parametrize(
    ("ips", "host"),
    [
        (["127.0.0.2", "::1"], "127.0.0.2"),
        (["::1", "127.0.0.2"], "127.0.0.2"),
        (["::1"], "::1"),
        (["0:0:0:0:0:0:0:0001"], "::1"),
    ],
)
def test_pod_ip_is_canonical_and_prefers_ipv4(ips, host):
    (slot,) = build_observed_slots([build_pod(*ips)])
    url = httpx.URL(slot.address.build_url("dn"))
    assert (url.host, url.port) == (host, 6101)


@pytest.mark.parametrize(
    "pod",
    [
        build_pod(),
        build_pod("127.0.0.2", phase="Failed"),
        build_pod("127.0.0.2", phase="Succeeded"),
        build_pod("127.0.0.2", deletionTimestamp="2027-01-01T00:00:00Z"),
    ],
)
def test_unaddressed_finished_and_terminating_pods_have_no_slot(pod):
    assert build_observed_slots([pod]) == ()


@pytest.mark.parametrize(
    ("container", "expected"),
    [
        ({"args": ["run", "--mode=lead"]}, True),
        ({"command": ["roster", "run", "--mode", "lead"]}, True),
        ({"command": ["sh", "-c", "exec roster run --mode lead"]}, True),
        ({"env": [{"name": "ROSTER_MODE", "value": "lead"}]}, True),
        ({"args": ["--mode=observe"], "env": [{"name": "ROSTER_MODE", "value": "lead"}]}, False),
        ({"args": ["--mode=lead"], "env": [{"name": "HEAD_PORT", "value": "0"}]}, False),
        ({"args": ["run"]}, False),
    ],
)
def test_lead_mode_is_detected_from_pod_spec(container, expected):
    pod = build_pod_object("p", "127.0.0.2")
    pod["spec"]["initContainers"] = [{"name": "roster", **container}]
    assert parse_pod(pod, Ports(dn=6101)).is_managed == expected


def test_container_statuses_give_daemon_state_and_waiting_reason():
    pod = build_pod_object("p", "127.0.0.2")
    pod["spec"]["initContainers"] = [{"name": "roster", "args": ["--mode=lead"]}]
    pod["status"]["containerStatuses"] = [{"name": "dn", "state": {"running": {}}}]
    waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
    pod["status"]["initContainerStatuses"] = [{"name": "roster", "state": waiting}]
    parsed_pod = parse_pod(pod, Ports(dn=6101))
    assert (parsed_pod.is_daemon_running, parsed_pod.waiting_reason) == (False, "roster: CrashLoopBackOff")


@pytest.mark.parametrize(("exit_code", "expected"), [(0, ""), (137, "dn: exited with status 137")])
def test_container_that_has_just_crashed_gives_a_waiting_reason(exit_code, expected):
    pod = build_pod_object("p", "127.0.0.2")
    pod["status"]["containerStatuses"] = [{"name": "dn", "state": {"terminated": {"exitCode": exit_code}}}]
    assert parse_pod(pod, Ports(dn=6101)).waiting_reason == expected
