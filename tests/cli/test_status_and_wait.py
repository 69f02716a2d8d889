import json
import subprocess
import sys
from functools import partial

import pytest
import trio

from roster.loopback.waiting import wait_until
from tests.cli.conftest import ROSTER
from tests.fakes.api import build_pod_object


async def test_status_needs_no_daemon(fake_hsds, invoke_roster):
    pods = await fake_hsds.start(2, with_daemons=False)
    exit_code, output = await invoke_roster("status")
    assert exit_code == 0
    assert output.splitlines()[2].split() == ["p1", pods[1].host, "READY", "2", "READY", "2", "1"]
    assert "READY  2 members" in output

    pods[1].dn.stop()
    exit_code, output = await invoke_roster("status")
    assert exit_code == 1
    assert "p1 dn: does not listen on port 16101" in output
    assert "Next: See why: kubectl describe pod p1" in output
    exit_code, output = await invoke_roster("status", "--json")
    assert (exit_code, json.loads(output)["reasons"][0]["pod"]) == (1, "p1")


async def test_selector_without_match_is_waiting(invoke_roster):
    exit_code, output = await invoke_roster("status", "-l", "app=typo", "-n", "elsewhere")
    assert exit_code == 1
    assert "no pod matches app=typo in namespace elsewhere" in output


async def test_chart_install_is_selected_unless_there_are_several(api, invoke_roster):
    def add_chart_pod(name):
        owners = [{"kind": "StatefulSet", "name": name}]
        labels = {"app.kubernetes.io/name": "hsds", "app.kubernetes.io/instance": name}
        api.put_pod(build_pod_object(f"{name}-0", labels=labels, ownerReferences=owners))

    add_chart_pod("blue")
    api.put_pod(build_pod_object("relabelled", labels={"app.kubernetes.io/name": "hsds"}))
    _, output = await invoke_roster("status")
    assert ("Candidate blue-0" in output, "relabelled" in output) == (True, False)
    add_chart_pod("green")
    exit_code, output = await invoke_roster("status")
    assert (exit_code, "several installs (blue, green)" in output) == (2, True)


@pytest.mark.parametrize(
    ("status", "path", "expected_text"),
    [(401, "", "rejected the credentials"), (403, "/proxy", "get pods/proxy"), (429, "/proxy", "429")],
)
async def test_api_error_gives_no_verdict(fake_hsds, api, invoke_roster, status, path, expected_text):
    await fake_hsds.start(1, with_daemons=False)
    api.reject_requests(status, predicate=lambda request: path in request.path)
    exit_code, output = await invoke_roster("status")
    assert (exit_code, expected_text in output) == (2, True)


async def test_unreachable_ready_pods_give_no_verdict(fake_hsds, api, invoke_roster):
    await fake_hsds.start(1, with_daemons=False)
    api.reject_requests(503, predicate=lambda request: "/proxy" in request.path)
    exit_code, output = await invoke_roster("status")
    assert (exit_code, "run this inside a pod" in output) == (2, True)


@pytest.mark.parametrize("command", [["status"], ["wait", "--timeout", "1"]])
async def test_unreachable_api_gives_no_verdict(api, invoke_roster, command):
    api.stop()
    exit_code, output = await invoke_roster(*command)
    assert (exit_code, "connection to the API" in output) == (2, True)


@pytest.mark.parametrize("content", [None, "", "a: [", "not a mapping"])
async def test_invalid_kubeconfig_gives_no_verdict(invoke_roster, tmp_path, content):
    if content is not None:
        (tmp_path / "other").write_text(content)
    exit_code, output = await invoke_roster("status", "--kubeconfig", str(tmp_path / "other"))
    assert (exit_code, "cannot use the kubeconfig" in output) == (2, True)


async def test_unknown_context_is_reported(invoke_roster):
    exit_code, output = await invoke_roster("status", "--context", "nowhere")
    assert (exit_code, "nowhere" in output) == (2, True)


async def test_control_characters_from_pod_are_escaped(api, invoke_roster):
    pod = build_pod_object("p0")
    pod["status"]["containerStatuses"] = [{"name": "dn", "state": {"waiting": {"reason": "\x1b[2J[red]{x}"}}}]
    api.put_pod(pod)
    assert r"dn: \x1b[2J[red]{x}" in (await invoke_roster("status"))[1]


async def test_watch_prints_a_line_for_each_change(fake_hsds, environment, nursery):
    (pod,) = await fake_hsds.start(1, with_daemons=False)
    command = [ROSTER, "status", "--watch", "--json"]
    process = await nursery.start(partial(trio.run_process, command, env=environment, stdout=subprocess.PIPE))
    assert json.loads(await process.stdout.receive_some())["cluster_state"] == "READY"
    pod.dn.info["node_number"] = -1
    assert json.loads(await process.stdout.receive_some())["reasons"][0]["kind"] == "unnumbered"


def assign_to_deployment(api, pods, revisions):
    for pod, revision in zip(pods, revisions, strict=True):
        labels = {"app": "hsds", "pod-template-hash": revision}
        owners = [{"kind": "ReplicaSet", "name": f"hsds-{revision}"}]
        api.put_pod(build_pod_object(pod.name, pod.host, labels=labels, ownerReferences=owners))


@pytest.mark.parametrize(
    ("progress", "expected_text"),
    [
        ({"observedGeneration": 1}, "has not observed yet"),
        ({"updatedReplicas": 0}, "has updated 0 of 2 pods"),
        ({"replicas": 3}, "has 3 pods, not the desired 2"),
        ({}, "READY  2 members"),
    ],
)
async def test_wait_continues_until_rollout_has_finished(
    fake_hsds, api, invoke_roster, progress, expected_text
):
    assign_to_deployment(api, await fake_hsds.start(2, with_daemons=False), "aa")
    finished_status = {"observedGeneration": 2, "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2}
    deployment = {
        "metadata": {"generation": 2},
        "spec": {"replicas": 2},
        "status": finished_status | progress,
    }
    api.objects["/apis/apps/v1/namespaces/ns/deployments/hsds"] = deployment
    exit_code, output = await invoke_roster("wait", "--timeout", "4s" if progress else "1m")
    assert (exit_code, expected_text in output) == (int(bool(progress)), True)


async def test_wait_without_workload_permission_ends_when_pods_have_one_revision(
    fake_hsds, api, invoke_roster, nursery
):
    pods = await fake_hsds.start(2, with_daemons=False)
    assign_to_deployment(api, pods, "ab")
    api.reject_requests(403, predicate=lambda request: "deployments" in request.path)

    async def finish_rollout():
        await wait_until(lambda: api.request_counts["list"] >= 2)
        assign_to_deployment(api, pods, "bb")

    nursery.start_soon(finish_rollout)
    exit_code, output = await invoke_roster("wait")
    assert exit_code == 0
    assert "Waiting: deployments/hsds has pods of more than one revision" in output


async def test_wait_shows_progress_on_a_terminal(fake_hsds, api, invoke_roster, environment):
    assign_to_deployment(api, await fake_hsds.start(2, with_daemons=False), "ab")
    environment |= {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "200"}
    exit_code, output = await invoke_roster("wait", "--timeout=4s")
    assert (exit_code, "1/2 pods  Waiting: deployments/hsds has pods" in output) == (1, True), output
    assert "0:00:02" in output


def test_status_and_wait_import_none_of_the_daemons_libraries():
    script = "import sys, roster.cli.status, roster.cli.wait; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "roster.cli.wait" in modules
    assert {"grpc", "psutil", "prometheus_client", "starlette", "structlog"}.isdisjoint(modules)
