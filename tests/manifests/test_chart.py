"""What the chart renders."""

import json
from base64 import b64decode

import pytest

from roster import defaults
from roster.adapters.hsds.agent_archive import ARCHIVE_NAME
from roster.adapters.hsds.settings import WriteMode
from roster.check.programs import SHUTDOWN_MARGIN
from roster.cli.run import run
from tests.manifests.rendering import CHART_DIRECTORY, CONFIGURATIONS, S3_SETTINGS, render_chart, run_tool


@pytest.fixture(scope="module", params=CONFIGURATIONS)
def any_manifests(request):
    return render_chart(CONFIGURATIONS[request.param])


@pytest.fixture(scope="module")
def default_manifests():
    return render_chart()


def test_helm_lint_passes():
    assert "0 chart(s) failed" in run_tool("helm", "lint", "--strict", CHART_DIRECTORY)


def test_every_selector_matches_only_this_release(any_manifests):
    pod_labels = any_manifests.workload["spec"]["template"]["metadata"]["labels"]
    selectors = [
        dict(pair.split("=") for pair in any_manifests.flags["selector"].split(",")),
        any_manifests.workload["spec"]["selector"]["matchLabels"],
        *(item["spec"]["selector"] for item in any_manifests.list_objects("Service")),
        *(
            item["spec"]["selector"]["matchLabels"]
            for item in any_manifests.list_objects("PodDisruptionBudget")
        ),
        *(item["spec"]["podSelector"]["matchLabels"] for item in any_manifests.list_objects("NetworkPolicy")),
    ]
    assert pod_labels["app.kubernetes.io/instance"] == "hsds"
    assert all(selector == pod_labels for selector in selectors)


def test_services_target_only_gate_and_daemon_ports(any_manifests):
    ports = any_manifests.ports
    targets = {
        service["metadata"]["name"]: [port["targetPort"] for port in service["spec"]["ports"]]
        for service in any_manifests.list_objects("Service")
    }
    assert targets.pop("hsds") == [ports["gate"]]
    assert targets in ({}, {"hsds-pods": [ports["roster"]]})


def test_every_volume_is_mounted_and_every_mount_exists(any_manifests):
    mounts = {mount["name"] for item in any_manifests.containers.values() for mount in item["volumeMounts"]}
    assert mounts == {volume["name"] for volume in any_manifests.pod_spec["volumes"]}


def test_two_releases_share_no_object():
    first_objects, second_objects = (
        {(item["kind"], item["metadata"]["name"]) for item in render_chart(release=name).objects}
        for name in ("one", "two")
    )
    assert first_objects
    assert first_objects.isdisjoint(second_objects)


def test_defaults(default_manifests):
    assert list(default_manifests.containers) == ["roster", "sn", "dn"]
    assert default_manifests.containers["roster"]["restartPolicy"] == "Always"
    assert default_manifests.flags["mode"] == "lead"
    assert default_manifests.pod_spec["terminationGracePeriodSeconds"] == 60
    assert default_manifests.workload["spec"]["strategy"]["rollingUpdate"] == {
        "maxUnavailable": 0,
        "maxSurge": 1,
    }
    assert default_manifests.get_object("PodDisruptionBudget")["spec"]["maxUnavailable"] == 1
    assert default_manifests.get_object("Service")["spec"]["ports"][0]["port"] == 5101


def test_daemon_accepts_rendered_flags(any_manifests):
    _, *arguments = any_manifests.containers["roster"]["args"]
    assert run.make_context("run", arguments).params["mode"] == "lead"


def test_repeated_defaults_equal_the_daemons(default_manifests):
    """The chart passes no flag for these, or repeats the flag's default."""
    containers = default_manifests.containers
    sn_port, dn_port, http_port = defaults.SN_PORT, defaults.DN_PORT, defaults.HTTP_PORT
    assert default_manifests.ports == {"gate": sn_port, "dn": dn_port, "roster": http_port}
    for probe in ("readinessProbe", "livenessProbe"):
        assert containers["roster"][probe]["httpGet"]["port"] == http_port
    for role in ("sn", "dn"):
        env = default_manifests.get_env(role)
        assert (env["HEAD_PORT"], env["SN_PORT"]) == (str(defaults.HEAD_PORT), str(sn_port))
        assert containers[role]["livenessProbe"]["exec"]["command"][-2:] == [str(http_port), role]
    peer_rule = default_manifests.get_object("NetworkPolicy")["spec"]["ingress"][0]
    assert {port["port"] for port in peer_rule["ports"]} == {sn_port, dn_port, http_port}
    flag_defaults = run.make_context("run", []).params
    assert default_manifests.flags["write-mode"] == flag_defaults["write_mode"]
    assert int(default_manifests.flags["linger"]) == defaults.LINGER
    assert int(render_chart("terminationGracePeriodSeconds=30").flags["hold-limit"]) == defaults.HOLD_TIMEOUT


def test_nodes_read_agent_from_state_directory_and_have_no_hook(default_manifests):
    state_mount = {"name": "roster-state", "mountPath": defaults.STATE_DIRECTORY}
    assert state_mount in default_manifests.containers["roster"]["volumeMounts"]
    for role in ("sn", "dn"):
        node = default_manifests.containers[role]
        assert state_mount | {"readOnly": True} in node["volumeMounts"]
        assert f"{defaults.STATE_DIRECTORY}/{ARCHIVE_NAME}" in node["args"]
        assert "lifecycle" not in node


@pytest.mark.parametrize("mode", [mode.value for mode in WriteMode])
def test_write_mode_sets_flag(mode):
    assert render_chart(f"roster.writeMode={mode}").flags["write-mode"] == mode


def test_stateful_set_replaces_one_pod_at_a_time():
    manifests = render_chart("kind=StatefulSet")
    spec = manifests.workload["spec"]
    assert spec["updateStrategy"]["rollingUpdate"] == {"partition": 0}
    assert manifests.get_object("Service", spec["serviceName"])["spec"]["clusterIP"] == "None"


def test_min_available_replaces_the_default_budget():
    budget = render_chart("podDisruptionBudget.minAvailable=1").get_object("PodDisruptionBudget")["spec"]
    assert budget["minAvailable"] == 1
    assert "maxUnavailable" not in budget


def test_autoscaled_workload_omits_replicas():
    assert render_chart("replicas=5").workload["spec"]["replicas"] == 5
    assert "replicas" not in render_chart("replicas=5,autoscaling.enabled=true").workload["spec"]


@pytest.mark.parametrize(
    ("grace", "overrides", "drain_flush_linger"),
    [
        (30, {}, (3, 7, 5)),
        (50, {}, (10, 20, 5)),
        (60, {}, (13, 27, 5)),
        (60, {"drainLimit": 2}, (2, 38, 5)),
        (60, {"flushLimit": 35}, (5, 35, 5)),
        (60, {"linger": 15}, (10, 20, 15)),
    ],
)
def test_timeouts_fit_grace_period(grace, overrides, drain_flush_linger):
    deadlines = f"--set-json=roster.deadlines={json.dumps(overrides)}"
    flags = render_chart(f"terminationGracePeriodSeconds={grace}", deadlines).flags
    drain, flush, linger = (int(flags[name]) for name in ("drain-limit", "flush-limit", "linger"))
    assert (drain, flush, linger) == drain_flush_linger
    assert drain + flush + linger + SHUTDOWN_MARGIN <= grace
    assert int(flags["hold-limit"]) >= drain + flush


def test_table_is_empty_and_is_the_only_writable_object(default_manifests):
    table = default_manifests.flags["table"]
    assert "data" not in default_manifests.get_object("ConfigMap", table)
    permissions = {
        (*rule["resources"], *rule.get("resourceNames", [])): set(rule["verbs"])
        for rule in default_manifests.get_object("Role")["rules"]
    }
    assert permissions == {
        ("pods",): {"get", "list", "watch"},
        ("configmaps", table): {"get", "list", "watch", "patch", "create"},
        ("events",): {"create"},
    }


def test_only_daemon_mounts_api_token(default_manifests):
    assert default_manifests.pod_spec["automountServiceAccountToken"] is False
    container_names = [
        name
        for name, item in default_manifests.containers.items()
        if "roster-token" in str(item["volumeMounts"])
    ]
    assert container_names == ["roster"]


def test_network_policy_admits_only_peers_to_dn():
    client, monitor = {"ipBlock": {"cidr": "192.0.2.0/24"}}, {"namespaceSelector": {}}
    policy = json.dumps({"clients": [client], "monitors": [monitor]})
    spec = render_chart("", f"--set-json=networkPolicy={policy}").get_object("NetworkPolicy")["spec"]
    sources_by_port = {}
    for rule in spec["ingress"]:
        for port in rule["ports"]:
            sources_by_port.setdefault(port["port"], []).extend(rule["from"])
    peer = {"podSelector": spec["podSelector"]}
    assert sources_by_port == {6101: [peer], 5101: [peer, client], 5200: [peer, monitor]}


def test_default_has_no_password_and_no_anonymous_access(default_manifests):
    assert default_manifests.list_objects("Secret") == []
    assert default_manifests.get_settings("sn")["allow_noauth"] is False


def test_passwords_are_in_secret_and_change_triggers_rollout():
    old, new = (
        render_chart(f"auth.users.admin={password},auth.users.guest=open sesame")
        for password in ("first", "second")
    )
    assert (
        b64decode(new.get_object("Secret", "hsds-auth")["data"]["passwd.txt"])
        == b"admin:second\nguest:open sesame\n"
    )
    assert "sesame" not in new.text
    assert old.workload != new.workload


def test_uninstall_keeps_claim(default_manifests):
    claim = default_manifests.get_object("PersistentVolumeClaim", "hsds-data")
    assert claim["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}
    assert render_chart("storage.posix.existingClaim=mine").list_objects("PersistentVolumeClaim") == []


@pytest.mark.parametrize(
    ("values", "keys"),
    [
        (S3_SETTINGS, []),
        (CONFIGURATIONS["s3"], ["aws_access_key_id", "aws_secret_access_key"]),
        (CONFIGURATIONS["azure"], ["azure_connection_string"]),
    ],
)
def test_cloud_keys_come_from_a_secret(values, keys):
    manifests = render_chart(values)
    assert manifests.list_objects("PersistentVolumeClaim") == []
    for node in ("sn", "dn"):
        secrets = {name: value for name, value in manifests.get_env(node).items() if isinstance(value, dict)}
        assert secrets == {key.upper(): {"secretKeyRef": {"name": "keys", "key": key}} for key in keys}
        # HSDS prefers POSIX whenever this is set.
        assert "root_dir" not in manifests.get_settings(node)
        assert ("aws_s3_gateway" in manifests.get_settings(node)) == ("s3" in values)


def test_settings_keep_their_types_even_when_false_or_zero():
    overrides = {"s3_age_time": 0, "http_streaming": False, "max_request_size": 200_000_000, "timeout": 0.5}
    settings = render_chart("", f"--set-json=hsds.settings={json.dumps(overrides)}").get_settings("dn")
    assert repr({key: settings[key] for key in overrides}) == repr(overrides)


def test_kubernetes_expands_no_variable_in_a_setting():
    assert render_chart("hsds.settings.greeting=$(HOME)").get_settings("sn")["greeting"] == "$$(HOME)"


def test_env_values_apply_to_their_containers():
    manifests = render_chart(
        ",".join(
            f"{owner}.env[0].name=FOR_{owner},{owner}.env[0].value=yes"
            for owner in ("roster", "hsds", "sn", "dn")
        )
    )
    added = {
        name: [key for key in manifests.get_env(name) if key.startswith("FOR_")]
        for name in manifests.containers
    }
    assert added == {"roster": ["FOR_roster"], "sn": ["FOR_hsds", "FOR_sn"], "dn": ["FOR_hsds", "FOR_dn"]}


def test_ingress_has_tls_by_default_and_targets_the_service_port():
    manifests = render_chart(CONFIGURATIONS["exposed"])
    spec, (port,) = manifests.get_object("Ingress")["spec"], manifests.get_object("Service")["spec"]["ports"]
    assert spec["tls"] == [{"hosts": ["hsds.example"], "secretName": "hsds-tls"}]
    assert spec["rules"][0]["http"]["paths"][0]["backend"]["service"] == {
        "name": "hsds",
        "port": {"name": port["name"]},
    }
    assert (port["port"], manifests.workload["spec"]["minReadySeconds"]) == (80, 5)
    plain = render_chart(f"{CONFIGURATIONS['exposed']},ingress.tls.enabled=false")
    assert "tls" not in plain.get_object("Ingress")["spec"]


def test_cluster_autoscaler_may_evict_every_local_volume(any_manifests):
    annotations = any_manifests.workload["spec"]["template"]["metadata"]["annotations"]
    names = annotations["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"].split(",")
    volumes = any_manifests.pod_spec["volumes"]
    assert names == [volume["name"] for volume in volumes if volume.keys() & {"emptyDir", "hostPath"}]


def test_extra_container_and_autoscaler_behavior_are_passed_on():
    manifests = render_chart(
        "extraContainers[0].name=proxy,extraContainers[0].image=proxy:1,"
        "autoscaling.enabled=true,autoscaling.behavior.scaleDown.selectPolicy=Disabled"
    )
    assert manifests.containers["proxy"] == {"name": "proxy", "image": "proxy:1"}
    assert manifests.get_object("HorizontalPodAutoscaler")["spec"]["behavior"] == {
        "scaleUp": {"stabilizationWindowSeconds": 60},
        "scaleDown": {"selectPolicy": "Disabled"},
    }


def test_hsds_fetches_no_iam_credentials_itself(default_manifests):
    assert default_manifests.get_settings("dn")["aws_iam_role"] == ""
