import pytest

from roster import defaults
from roster.adapters.hsds.agent_archive import ARCHIVE_NAME
from roster.check.findings import InputError
from tests.check.manifests import (
    LABELS,
    audit_objects,
    build_autoscaler,
    build_bare_pod,
    build_budget,
    build_container,
    build_deployment,
    build_env,
    build_exec_action,
    build_http_probe,
    build_resource,
    build_rolling_strategy,
    build_roster_container,
    build_service,
    build_stateful_set,
    build_template,
    build_workload,
    get_finding_labels,
)

GAP_ERROR, GAP_WARNING = ["error rollout-gap"], ["warning rollout-gap"]
DRAIN_ERROR = ["error pdb-blocks-drain"]
REPLICAS_WARNING = ["warning replicas-with-autoscaler"]
GRACE_ERROR, GRACE_WARNING = ["error grace-too-short"], ["warning grace-too-short"]


def build_sn_container(**fields):
    return {"name": "sn", "image": "hdfgroup/hsds:1.0.3", "ports": [{"containerPort": 5101}]} | fields


def test_valid_manifests_have_no_finding():
    workloads = build_deployment(), build_stateful_set()
    other_objects = build_service(), build_budget(maxUnavailable=1), build_autoscaler("X")
    assert get_finding_labels(*workloads, *other_objects) == []


@pytest.mark.parametrize(
    ("replicas", "max_unavailable", "max_surge", "expected"),
    [
        (1, 0, 1, []),
        (1, 1, 1, GAP_ERROR),
        (None, 1, 0, GAP_ERROR),
        (0, 1, 0, []),
        (2, 5, 0, GAP_ERROR),
        (3, "100%", "100%", GAP_ERROR),
        (1, "99%", "1%", []),  # maxUnavailable rounds to 0, and maxSurge to 1.
        (1, "25%", 0, GAP_ERROR),  # Both round to 0, so the controller stops one pod.
        (2, "25%", "0%", GAP_WARNING),
        (2, 1, 0, GAP_WARNING),
        (2, 1, "1%", []),
        (2, 1, None, []),
        (3, 1, 0, []),
        (3, "66%", 0, []),
        (3, "67%", 0, GAP_WARNING),
    ],
)
def test_rollout_gap_for_deployment(replicas, max_unavailable, max_surge, expected):
    strategy = build_rolling_strategy(max_unavailable, max_surge)
    assert get_finding_labels(build_deployment(replicas=replicas, strategy=strategy)) == expected


@pytest.mark.parametrize(
    ("replicas", "rolling_update", "expected"),
    [
        (1, {"partition": 0}, ["note rollout-gap"]),
        (1, {"partition": 1}, []),
        (2, {"partition": 0}, GAP_WARNING),
        (2, {"partition": 1}, []),
        (3, {"maxUnavailable": 1}, []),
        (3, {"maxUnavailable": "50%"}, []),
        (3, {"maxUnavailable": 3}, GAP_WARNING),
        (3, {"maxUnavailable": 3, "partition": 1}, []),
    ],
)
def test_rollout_gap_for_stateful_set(replicas, rolling_update, expected):
    stateful_set = build_stateful_set(replicas=replicas, updateStrategy={"rollingUpdate": rolling_update})
    assert get_finding_labels(stateful_set) == expected


def test_rollout_gap_ignores_recreate_and_on_delete():
    assert get_finding_labels(build_deployment(replicas=1, strategy={"type": "Recreate"})) == []
    assert get_finding_labels(build_stateful_set(replicas=1, updateStrategy={"type": "OnDelete"})) == []


def test_rollout_gap_uses_autoscaler_min_replicas():
    deployment = build_deployment(replicas=5, strategy=build_rolling_strategy(1, 1))
    assert get_finding_labels(deployment, build_autoscaler()) == [*REPLICAS_WARNING, *GAP_ERROR]
    deployment = build_deployment(replicas=None, strategy=build_rolling_strategy(1, 1))
    assert get_finding_labels(deployment, build_autoscaler(minReplicas=2)) == []


@pytest.mark.parametrize(
    ("sidecar", "probe", "expected"),
    [
        (build_roster_container(), build_http_probe(5200, "/readyz"), []),
        (build_roster_container(readinessProbe=build_http_probe("roster", "readyz?verbose")), None, []),
        (build_roster_container(), build_exec_action("/venv/bin/roster", "probe"), []),
        (build_roster_container(), build_exec_action("sh", "-c", "exec roster probe"), []),
        (build_roster_container(), build_exec_action("curl", "-f", "http://127.0.0.1:5200/readyz"), []),
        (build_roster_container("--http-port=8080"), build_http_probe(8080, "/readyz"), []),
        (
            build_roster_container(env=build_env(ROSTER_HTTP_PORT="8080")),
            build_http_probe("http", "/readyz"),
            [],
        ),
        (build_roster_container(), build_http_probe(8080, "/readyz"), GAP_WARNING),
        (build_roster_container(livenessProbe=build_http_probe(5200, "/readyz")), None, GAP_WARNING),
        (build_roster_container(image="other"), build_http_probe(5200, "/readyz"), GAP_WARNING),
    ],
)
def test_rollout_gap_allows_one_new_pod_with_roster_readiness(sidecar, probe, expected):
    pod_template = build_template(build_container(readinessProbe=probe), initContainers=[sidecar])
    deployment = build_deployment(pod_template, replicas=2, strategy=build_rolling_strategy(1, 0))
    assert get_finding_labels(deployment) == expected


@pytest.mark.parametrize(
    "workload",
    [
        build_deployment(strategy=None),
        build_deployment(strategy={}),
        build_deployment(strategy={"type": "RollingUpdate"}),
        build_stateful_set(updateStrategy=None),
        build_stateful_set(updateStrategy={"rollingUpdate": {}}),
    ],
)
def test_strategy_implicit(workload):
    assert get_finding_labels(workload) == ["note strategy-implicit"]


def test_strategy_implicit_is_warning_if_defaults_stop_a_pod():
    assert get_finding_labels(build_deployment(replicas=4, strategy=None)) == ["warning strategy-implicit"]


@pytest.mark.parametrize("kind", ["readinessProbe", "livenessProbe", "startupProbe"])
@pytest.mark.parametrize(
    ("probe", "expected"),
    [
        (build_http_probe("http"), []),
        (build_http_probe("htpp"), ["error probe-port"]),
        (build_http_probe("8080"), ["error probe-port"]),
        (build_http_probe("roster"), ["error probe-port"]),  # A name resolves in the probe's container only.
        (build_http_probe(5200), []),  # A number may be declared by any container.
        (build_http_probe(9000), ["note probe-port"]),  # Declared by an init container that has exited.
        (build_http_probe(80, host="example.org"), []),
        ({"tcpSocket": {"port": "htpp"}}, ["error probe-port"]),
        ({"grpc": {"port": 8081}}, ["note probe-port"]),
    ],
)
def test_probe_port(kind, probe, expected):
    init_container = {"name": "setup", "image": "setup", "ports": [{"containerPort": 9000}]}
    pod_template = build_template(
        build_container(**{kind: probe}), initContainers=[init_container, build_roster_container()]
    )
    assert get_finding_labels(build_deployment(pod_template)) == expected


def test_probe_port_allows_any_number_if_pod_declares_no_port():
    container = build_container(ports=None, readinessProbe=build_http_probe(1234))
    assert get_finding_labels(build_deployment(build_template(container))) == []


@pytest.mark.parametrize(
    ("node", "severity"),
    [
        (build_sn_container(readinessProbe=build_http_probe(5101, "/info")), "error"),
        (build_sn_container(readinessProbe=build_http_probe(5101, "/about?x=1")), "error"),
        (build_sn_container(livenessProbe=build_http_probe(5101, "/metrics")), "warning"),
        (
            build_sn_container(
                readinessProbe=build_exec_action("sh", "-c", "curl -f 'localhost:$SN_PORT/info' || exit 1")
            ),
            "error",
        ),
        (
            build_sn_container(
                readinessProbe=build_exec_action("sh", "-c", "curl localhost:5101/info|grep READY")
            ),
            None,
        ),
        (build_sn_container(readinessProbe=build_exec_action("hsds-node-state")), None),
        (build_sn_container(readinessProbe=build_http_probe(5101, "/domains")), None),
        (build_sn_container(livenessProbe=build_http_probe(5200, "/metrics")), None),
        (build_container(readinessProbe=build_http_probe("http", "/info")), None),
        (
            build_container(readinessProbe=build_http_probe("http", "/info"), env=build_env(NODE_TYPE="dn")),
            "error",
        ),
        (
            build_container(readinessProbe=build_http_probe("http", "/info"), command=["/bin/hsds-datanode"]),
            "error",
        ),
        (
            build_container(readinessProbe=build_http_probe("http", "/info"), image="r:5000/hsds@sha256:00"),
            "error",
        ),
        (build_container(readinessProbe=build_http_probe("http", "/info"), image="hsds/nginx"), None),
    ],
)
def test_probe_ungated(node, severity):
    expected = [f"{severity} probe-ungated"] if severity else []
    pod_template = build_template(node, initContainers=[build_roster_container()])
    assert get_finding_labels(build_deployment(pod_template)) == expected


def test_probe_ungated_uses_container_that_serves_port():
    sn_probe, web_probe = build_http_probe(5101, "/info"), build_http_probe(8080, "/info")
    pod_template = build_template(build_sn_container(), build_container(livenessProbe=sn_probe))
    assert get_finding_labels(build_deployment(pod_template)) == ["warning probe-ungated"]
    pod_template = build_template(build_sn_container(livenessProbe=web_probe), build_container())
    assert get_finding_labels(build_deployment(pod_template)) == []
    sidecar = build_roster_container("--mode=lead", ports=[{"containerPort": 5101}], readinessProbe=sn_probe)
    pod_template = build_template(build_sn_container(ports=None), initContainers=[sidecar])
    assert get_finding_labels(build_deployment(pod_template)) == ["error probe-ungated"]


@pytest.mark.parametrize("flag", ["--sn-port=7000", "--gate-port=7000"])
def test_probe_ungated_follows_sn_port_of_lead_mode(flag):
    probe = build_http_probe(7000, "/info")
    sidecar = build_roster_container("--mode=lead", flag, ports=None, readinessProbe=probe)
    pod_template = build_template(build_sn_container(ports=None), initContainers=[sidecar])
    assert get_finding_labels(build_deployment(pod_template)) == ["error probe-ungated"]


@pytest.mark.parametrize(("role", "expected"), [("dn", ["error probe-ungated"]), ("collector", [])])
def test_probe_ungated_detects_node_that_starts_through_agent(role, expected):
    command = ["python", f"{defaults.STATE_DIRECTORY}/{ARCHIVE_NAME}", role]
    container = build_container(command=command, readinessProbe=build_http_probe("http", "/info"))
    assert get_finding_labels(build_deployment(build_template(container))) == expected


@pytest.mark.parametrize(
    ("service", "has_finding"),
    [
        (build_service(), True),
        (build_service(clusterIP="None"), True),
        (build_service({"namespace": "default"}), True),
        (build_service({"namespace": "other"}), False),
        (build_service(selector=LABELS | {"tier": "x"}), False),
        (build_service(selector={}), False),
        (build_service(type="ExternalName"), False),
        (build_service(publishNotReadyAddresses=True), False),
        (build_service() | {"apiVersion": "serving.knative.dev/v1"}, False),
    ],
)
def test_readiness_missing(service, has_finding):
    pod_template = build_template(build_container(readinessProbe=None), labels=LABELS | {"track": "stable"})
    expected = ["warning readiness-missing"] if has_finding else []
    assert get_finding_labels(build_deployment(pod_template), service) == expected


def test_readiness_missing_counts_sidecar_probes_and_reports_workload_once():
    container = build_container(readinessProbe=None)
    sidecar = build_roster_container(readinessProbe=build_http_probe(5200, "/readyz"))
    deployment = build_deployment(build_template(container, initContainers=[sidecar]))
    assert get_finding_labels(deployment, build_service()) == []
    services = build_service(), build_service({"name": "second"})
    assert len(audit_objects(build_deployment(build_template(container)), *services)) == 1


@pytest.mark.parametrize(
    ("replicas", "limit", "expected"),
    [
        (1, {"maxUnavailable": 1}, []),
        (1, {"maxUnavailable": "1%"}, []),
        (3, {"maxUnavailable": 0}, DRAIN_ERROR),
        (3, {"maxUnavailable": "0%"}, DRAIN_ERROR),
        (None, {"minAvailable": 1}, DRAIN_ERROR),
        (1, {"minAvailable": 0}, []),
        (2, {"minAvailable": "50%"}, []),
        (2, {"minAvailable": "51%"}, DRAIN_ERROR),
        (2, {"minAvailable": 3}, DRAIN_ERROR),
        (0, {"minAvailable": 1}, []),
        (3, {}, DRAIN_ERROR),
    ],
)
def test_pdb_blocks_drain(replicas, limit, expected):
    assert get_finding_labels(build_deployment(replicas=replicas), build_budget(**limit)) == expected


@pytest.mark.parametrize(
    ("autoscaler", "expected"),
    [
        (build_autoscaler(), DRAIN_ERROR),
        (build_autoscaler(minReplicas=2), DRAIN_ERROR),
        (build_autoscaler(minReplicas=3), []),
        (build_autoscaler("StatefulSet"), []),
        (build_autoscaler(metadata={"namespace": "other"}), []),
        (
            build_resource(
                "keda.sh/v1", "ScaledObject", {"scaleTargetRef": {"name": "web"}, "minReplicaCount": 0}
            ),
            DRAIN_ERROR,
        ),
    ],
)
def test_budget_uses_autoscaler_min_replicas(autoscaler, expected):
    metadata = {"annotations": {"roster/ignore": "replicas-with-autoscaler"}}
    deployment, budget = build_deployment(replicas=5, metadata=metadata), build_budget(minAvailable=2)
    assert get_finding_labels(deployment, budget, autoscaler) == expected


def test_budget_counts_each_long_running_pod_once():
    deployment, budget = build_deployment(replicas=1), build_budget(minAvailable=1)
    canary = build_deployment(replicas=1, metadata={"name": "canary"})
    run_once_pod = build_bare_pod(pod_template=build_template(restartPolicy="Never"))
    job = build_resource("batch/v1", "Job", {"template": build_template()})
    assert get_finding_labels(deployment, budget, canary) == []
    assert get_finding_labels(deployment, budget, build_bare_pod()) == []
    assert get_finding_labels(deployment, budget, build_workload("DaemonSet")) == []
    assert get_finding_labels(deployment, budget, deployment) == DRAIN_ERROR
    assert get_finding_labels(deployment, budget, run_once_pod) == DRAIN_ERROR
    assert get_finding_labels(deployment, budget, job) == DRAIN_ERROR


def test_max_unavailable_budget_requires_pods_with_controller():
    operator_metadata = {"ownerReferences": [{"kind": "PodSet", "name": "web", "controller": True}]}
    assert get_finding_labels(build_bare_pod(), build_budget(maxUnavailable=1)) == DRAIN_ERROR
    assert get_finding_labels(build_bare_pod(**operator_metadata), build_budget(maxUnavailable=1)) == []


def test_empty_selector_matches_all_pods_and_absent_selector_matches_none():
    match_all_budget = build_budget(maxUnavailable=0, selector={})
    assert get_finding_labels(build_deployment(), match_all_budget) == DRAIN_ERROR
    assert get_finding_labels(build_deployment(), match_all_budget | {"apiVersion": "policy/v1beta1"}) == []
    assert get_finding_labels(build_deployment(), build_budget(maxUnavailable=0, selector=None)) == []


def test_objects_without_namespace_use_default_namespace():
    objects = build_deployment(), build_budget({"namespace": "prod"}, maxUnavailable=0)
    assert get_finding_labels(*objects) == []
    assert get_finding_labels(*objects, namespace="prod") == DRAIN_ERROR


def test_grace_implicit_for_every_workload_kind():
    pod_template = build_template(terminationGracePeriodSeconds=None)
    job_spec = {"template": pod_template}
    workloads = [
        build_deployment(pod_template),
        build_stateful_set(pod_template),
        build_workload("DaemonSet", pod_template),
        build_workload("ReplicaSet", pod_template),
        build_resource("v1", "ReplicationController", job_spec),
        build_resource("batch/v1", "Job", job_spec),
        build_resource("batch/v1", "CronJob", {"jobTemplate": {"spec": job_spec}}),
        build_bare_pod(pod_template=pod_template),
    ]
    assert get_finding_labels(*workloads) == ["note grace-implicit"] * len(workloads)
    assert get_finding_labels(build_deployment(build_template(terminationGracePeriodSeconds=0))) == []


@pytest.mark.parametrize(
    ("hook", "expected"),
    [
        ({"sleep": {"seconds": 59}}, []),
        ({"sleep": {"seconds": 60}}, GRACE_ERROR),
        (build_exec_action("/bin/sleep", "60"), GRACE_ERROR),
        (build_exec_action("sleep", "59.5"), []),
        (build_exec_action("sleep", "1m"), GRACE_ERROR),
        (build_exec_action("sleep", "infinity"), GRACE_ERROR),
        (build_exec_action("sh", "-c", "sleep 30;stop\nsleep 30s"), GRACE_ERROR),
        (build_exec_action("sh", "-c", 'sleep "${DRAIN}" && stop'), GRACE_ERROR),
        (build_exec_action("sh", "-c", "sleep $UNKNOWN"), []),
        (build_exec_action("sh", "-c", "drained || sleep 90"), GRACE_WARNING),
        (build_exec_action("sh", "-c", "until drained; do sleep 1; done"), []),
        (build_exec_action("nosleep", "90"), []),
    ],
)
def test_grace_too_short_for_pre_stop_sleep(hook, expected):
    container = build_container(lifecycle={"preStop": hook}, env=build_env(DRAIN="90"))
    assert get_finding_labels(build_deployment(build_template(container))) == expected


def test_pre_stop_sleep_is_compared_with_default_grace_period():
    pod_template = build_template(
        build_container(lifecycle={"preStop": build_exec_action("sleep", "30")}),
        terminationGracePeriodSeconds=None,
    )
    assert get_finding_labels(build_deployment(pod_template)) == ["note grace-implicit", *GRACE_ERROR]


VALUE_FROM_ENV = [{"name": "ROSTER_FLUSH_LIMIT", "valueFrom": {"configMapKeyRef": {"name": "c", "key": "k"}}}]


@pytest.mark.parametrize(
    ("sidecar", "grace_period", "expected"),
    [
        (build_roster_container("--mode", "lead"), 50, []),
        (build_roster_container("--mode", "lead"), 49, GRACE_ERROR),
        (build_roster_container(), 5, []),
        (build_roster_container("--mode=observe", env=build_env(ROSTER_MODE="lead")), 5, []),
        (build_roster_container("--mode=lead", image="other"), 49, GRACE_ERROR),
        (
            build_roster_container(image="other", args=None, env=build_env(ROSTER_MODE="lead")),
            49,
            GRACE_ERROR,
        ),
        (
            build_roster_container(
                image="other", command=["sh", "-c"], args=["exec roster run \\\n --mode lead"]
            ),
            49,
            GRACE_ERROR,
        ),
        (build_roster_container("--mode=$(MODE)", env=build_env(MODE="lead")), 49, GRACE_ERROR),
        (build_roster_container("--mode=lead", "--drain-limit", "20.5"), 60, GRACE_ERROR),
        (
            build_roster_container(
                "--mode=lead", "--linger=0", env=build_env(ROSTER_LINGER="99", ROSTER_FLUSH_LIMIT="5")
            ),
            30,
            [],
        ),
        (build_roster_container("--mode=lead", "--flush-limit=1m30s"), 119, GRACE_ERROR),
        (build_roster_container("--mode=lead", "--flush-limit=1m30s"), 120, []),
        (build_roster_container("--mode=lead", env=VALUE_FROM_ENV), 30, []),
        (build_roster_container("--mode=lead", env=VALUE_FROM_ENV), 29, GRACE_ERROR),
        (build_roster_container("--mode=lead", envFrom=[{"configMapRef": {"name": "c"}}]), 30, GRACE_WARNING),
    ],
)
def test_grace_too_short_for_roster(sidecar, grace_period, expected):
    pod_template = build_template(initContainers=[sidecar], terminationGracePeriodSeconds=grace_period)
    assert get_finding_labels(build_deployment(pod_template)) == expected


@pytest.mark.parametrize(
    "pod_spec",
    [{"containers": [build_sn_container()]}, {"initContainers": [build_roster_container()]}],
)
def test_grace_implicit_is_warning_for_hsds_and_roster(pod_spec):
    pod_template = build_template(terminationGracePeriodSeconds=None, **pod_spec)
    assert get_finding_labels(build_deployment(pod_template)) == ["warning grace-implicit"]


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([build_deployment(), build_autoscaler()], REPLICAS_WARNING),
        ([build_stateful_set(), build_autoscaler("StatefulSet", minReplicas=3)], REPLICAS_WARNING),
        (
            [
                build_deployment(),
                build_resource("keda.sh/v1", "ScaledObject", {"scaleTargetRef": {"name": "web"}}),
            ],
            REPLICAS_WARNING,
        ),
        ([build_deployment(replicas=None), build_autoscaler()], []),
        ([build_deployment(replicas=0), build_autoscaler()], []),
        ([build_deployment(metadata={"uid": "1"}), build_autoscaler()], []),
        ([build_deployment(), build_autoscaler(metadata={"namespace": "other"})], []),
    ],
)
def test_replicas_with_autoscaler(objects, expected):
    assert get_finding_labels(*objects) == expected


@pytest.mark.parametrize(
    ("workload", "second_budget", "expected"),
    [
        (build_deployment(), {}, DRAIN_ERROR),
        (build_deployment(), {"selector": {}}, DRAIN_ERROR),
        (build_deployment(), {"selector": {"matchLabels": {"app": "other"}}}, []),
        (build_deployment(), {"metadata": {"name": "second", "namespace": "other"}}, []),
        (build_deployment(), {"metadata": {"name": "web"}}, []),  # A second definition of the first budget.
        (build_deployment(replicas=0), {}, []),
        (build_workload("DaemonSet"), {}, []),
    ],
)
def test_pod_with_two_budgets(workload, second_budget, expected):
    second = build_budget(**{"metadata": {"name": "second"}, "maxUnavailable": 1} | second_budget)
    assert get_finding_labels(workload, build_budget(maxUnavailable=1), second) == expected


@pytest.mark.parametrize(
    ("tag", "observe_severity", "lead_severity", "stock_severity"),
    [
        (":1.0.3", None, None, None),
        (":1.0.1@sha256:00", None, None, None),
        (":1.0.0", "error", None, "warning"),
        (":v0.9.4", "warning", None, None),
        (":v0.9.0.alpha0", "warning", "error", None),
        (":1.1.0", None, "warning", None),
        (":latest", None, None, None),
        ("-exporter:0.1.0", None, None, None),
    ],
)
def test_hsds_version(tag, observe_severity, lead_severity, stock_severity):
    nodes = [build_sn_container(name=name, image=f"registry.example:5000/hsds{tag}") for name in ("sn", "dn")]
    for sidecars, severity in (
        ([build_roster_container()], observe_severity),
        ([build_roster_container("--mode=lead")], lead_severity),
        ([], stock_severity),
    ):
        labels = get_finding_labels(build_deployment(build_template(*nodes, initContainers=sidecars)))
        assert labels == ([f"{severity} hsds-version"] if severity else [])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"envFrom": [{"configMapRef": {"name": "c"}}]}, ["warning hsds-version"]),
        ({"env": [VALUE_FROM_ENV[0] | {"name": "ROSTER_MODE"}]}, []),
    ],
)
def test_hsds_version_is_no_error_if_mode_is_not_in_manifest(fields, expected):
    pod_template = build_template(
        build_sn_container(image="hsds:1.0.0"), initContainers=[build_roster_container(**fields)]
    )
    assert get_finding_labels(build_deployment(pod_template)) == expected


def test_ignore_annotation_applies_only_to_its_object():
    def build_faulty_deployment(**metadata):
        return build_deployment(
            build_template(terminationGracePeriodSeconds=None), strategy=None, metadata=metadata
        )

    ignores_both = build_faulty_deployment(
        name="a", annotations={"roster/ignore": "grace-implicit, strategy-implicit"}
    )
    ignores_one = build_faulty_deployment(name="b", annotations={"roster/ignore": "grace-implicit"})
    assert [(finding.object, finding.rule) for finding in audit_objects(ignores_both, ignores_one)] == [
        ("Deployment/b", "strategy-implicit")
    ]
    with pytest.raises(InputError, match=r"'grace-implict'; try grace-implicit$"):
        audit_objects(build_faulty_deployment(annotations={"roster/ignore": "grace-implict"}))


def test_cluster_dump_counts_each_pod_once():
    def build_owner_metadata(kind):
        return {"ownerReferences": [{"kind": kind, "name": "web", "controller": True}]}

    pod_template = build_template(build_container(readinessProbe=build_http_probe("htpp")))
    dump = [
        build_deployment(pod_template, replicas=1, metadata=build_owner_metadata("SomeOperator")),
        build_workload("ReplicaSet", pod_template, build_owner_metadata("Deployment"), replicas=1),
        build_bare_pod(pod_template=pod_template, **build_owner_metadata("ReplicaSet")),
    ]
    assert get_finding_labels(*dump, build_budget(minAvailable=1)) == ["error probe-port", *DRAIN_ERROR]
