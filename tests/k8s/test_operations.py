"""The operator's commands, on a release of the chart under load."""

import json

import pytest

from roster.loopback.waiting import wait_until_sync
from tests.cli.test_support_bundle import read_archive

pytestmark = pytest.mark.timeout(300)


def run_roster(release, *arguments):
    result = release.namespace.run_roster(*arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_cordon_and_pause_fail_no_request_and_are_recorded(release, generate_checked_load):
    namespace = release.namespace
    staying_pod, pod = release.wait_for_convergence(2)
    with generate_checked_load(namespace):
        run_roster(release, "cordon", pod.name)
        assert release.get_member_names() == {staying_pod.name}
        assert "only Ready member" in namespace.run_roster("cordon", staying_pod.name).stderr

        run_roster(release, "pause", "--reason=test")
        assert "roster resume" in namespace.run_roster("uncordon", pod.name).stderr
        wait_until_sync(lambda: "waits for a slot" in run_roster(release, "status"))
        assert json.loads(run_roster(release, "status", "--json"))["paused"].endswith("Z: test")
        assert "paused since" in namespace.run_roster("wait", "--timeout=6").stderr
        run_roster(release, "resume")
        run_roster(release, "uncordon", pod.name)
    assert release.wait_for_convergence(2) == [staying_pod, pod]

    leave, join = json.loads(run_roster(release, "history", "--json"))["handoffs"][-2:]
    assert (leave["cause"], leave["pod"], leave["reason"]) == ("leave", pod.name, "it is cordoned")
    assert (join["cause"], join["member_count"], len(join["phases"])) == ("join", 2, 3)


def test_support_bundle_is_complete(release, tmp_path):
    pod, _ = release.wait_for_convergence(2)
    run_roster(release, "support-bundle", "-o", tmp_path / "bundle.tar.gz")
    files = read_archive(tmp_path / "bundle.tar.gz")
    assert files["errors.txt"] == ""
    assert json.loads(files["manifests/deployments/hsds.json"])["spec"]["replicas"] == 2
    assert json.loads(files["history.json"])["handoffs"]
    assert "HandoffDone" in files["events.json"]
    assert '"version"' in files[f"pods/{pod.name}/roster.log"]
    assert {f"pods/{pod.name}/{name}" for name in ("sn.log", "dn.log", "metrics.txt")} <= files.keys()


def test_relabelled_pod_is_not_another_install(release, generate_checked_load):
    _, pod = release.wait_for_convergence(2)
    with generate_checked_load(release.namespace):
        release.namespace.run_kubectl(
            "label", "--overwrite", "pod", pod.name, "app.kubernetes.io/instance=debug"
        )
        release.wait_for_convergence(2)
    assert "READY  2 members" in run_roster(release, "status")
