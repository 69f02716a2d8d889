"""The kustomize components, applied to a user's manifests."""

import runpy
import shutil
from pathlib import Path

import pytest

from roster import defaults
from tests.manifests.rendering import (
    COMPONENTS_DIRECTORY,
    ToolError,
    build_component,
    render_chart,
    require_tool,
)


@pytest.fixture
def user_manifests(tmp_path):
    return Path(shutil.copy(Path(__file__).with_name("user-manifests.yaml"), tmp_path))


def test_generated_files_match_chart():
    require_tool("helm")
    files = runpy.run_path(COMPONENTS_DIRECTORY / "generate.py")["generate_files"]()
    stale = [path for path, text in files.items() if path.read_text() != text]
    assert stale == [], "run manifests/kustomize/generate.py"


@pytest.mark.parametrize("mode", ["observe", "lead"])
def test_component_replaces_probes(tmp_path, user_manifests, mode):
    manifests, chart_manifests = build_component(tmp_path, mode, user_manifests), render_chart()
    assert manifests.flags["mode"] == mode
    assert "$patch" not in manifests.text
    for name, container in manifests.containers.items():
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert container.get(probe) == chart_manifests.containers[name].get(probe)


def test_observe_changes_nothing_else_in_a_node(tmp_path, user_manifests):
    manifests = build_component(tmp_path, "observe", user_manifests)
    assert manifests.get_env("sn") == {"HEAD_PORT": "0", "NODE_SLEEP_TIME": "1", "BUCKET_NAME": "own"}
    assert "command" not in manifests.containers["sn"]
    assert manifests.containers["dn"]["lifecycle"] == {"preStop": {"sleep": {"seconds": 5}}}
    assert [rule["resources"] for role in manifests.list_objects("Role") for rule in role["rules"]] == [
        ["pods"]
    ]


def test_lead_pod_matches_chart(tmp_path, user_manifests):
    manifests, chart_manifests = build_component(tmp_path, "lead", user_manifests), render_chart()
    for name, container in manifests.containers.items():
        for field in ("command", "ports"):
            assert container.get(field) == chart_manifests.containers[name].get(field)
        assert "preStop" not in container.get("lifecycle", {})
        assert any(mount["name"] == "roster-state" for mount in container["volumeMounts"])
    for variable in ("HEAD_PORT", "SN_PORT", "NODE_TYPE"):
        assert manifests.get_env("sn")[variable] == chart_manifests.get_env("sn")[variable]
    assert (
        manifests.pod_spec["terminationGracePeriodSeconds"]
        == chart_manifests.pod_spec["terminationGracePeriodSeconds"]
    )


def test_lead_keeps_user_image_settings_and_volumes(tmp_path, user_manifests):
    manifests = build_component(tmp_path, "lead", user_manifests)
    assert manifests.containers["sn"]["image"] == "own-hsds"
    assert manifests.get_env("sn")["BUCKET_NAME"] == "own"
    assert manifests.get_settings("sn") == {}
    assert {"name": "config", "mountPath": "/config"} in manifests.containers["sn"]["volumeMounts"]


def test_selector_and_write_mode_are_left_to_variables(tmp_path, user_manifests):
    manifests = build_component(tmp_path, "lead", user_manifests)
    assert manifests.flags.keys().isdisjoint({"selector", "write-mode"})
    assert manifests.get_env("roster")["ROSTER_SELECTOR"] == defaults.SELECTOR


def test_rbac_and_table_follow_name_prefix(tmp_path, user_manifests):
    manifests = build_component(tmp_path, "lead", user_manifests, namePrefix="a-", namespace="science")
    account = {"kind": "ServiceAccount", "name": "a-storage-access", "namespace": "science"}
    assert [binding["subjects"] for binding in manifests.list_objects("RoleBinding")] == [
        [account],
        [account],
    ]
    (table,) = manifests.list_objects("ConfigMap")
    assert table["metadata"]["name"] == manifests.get_env("roster")["ROSTER_TABLE"] == "a-hsds-table"
    assert manifests.get_object("Role", "a-roster-lead")["rules"][0]["resourceNames"] == ["a-hsds-table"]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("serviceAccountName: storage-access", "", "serviceAccountName"),
        ("StatefulSet\nmetadata: {name: hsds}", "StatefulSet\nmetadata: {name: other}", "nothing selected"),
    ],
)
def test_incompatible_manifests_fail_build(tmp_path, user_manifests, old, new, reason):
    user_manifests.write_text(user_manifests.read_text().replace(old, new))
    with pytest.raises(ToolError, match=reason):
        build_component(tmp_path, "lead", user_manifests)
