"""The audit's model of Kubernetes, compared with the API server and its controllers."""

import json
from itertools import product

import pytest

from benchmarks.lab.commands import CommandError
from roster.check.pods import DEFAULT_GRACE_PERIOD
from roster.loopback.waiting import wait_until_sync
from tests.check.fixes import apply_fix
from tests.check.manifests import (
    HOSTNAME_LABEL,
    audit_objects,
    build_affinity,
    build_autoscaler,
    build_bare_pod,
    build_budget,
    build_claim,
    build_claim_volumes,
    build_container,
    build_daemon_set,
    build_deployment,
    build_host_ports,
    build_http_probe,
    build_resource,
    build_rolling_strategy,
    build_service,
    build_stateful_set,
    build_template,
    get_finding_labels,
    read_inventory,
)

# Unscheduled pods use no resources on the node, and only this test sets their status.
UNSCHEDULED = {"schedulerName": "nobody"}


def build_inventory(*objects):
    return read_inventory(json.dumps(objects))


def apply_objects(namespace, objects):
    namespace.apply_manifests(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))


def get_resources_by_name(namespace, resource, *options):
    return {item["metadata"]["name"]: item for item in namespace.get_resource(resource, *options)["items"]}


def create_dry_run(namespace, manifest):
    output = namespace.run_kubectl("create", "--dry-run=server", "-ojson", "-f-", input=json.dumps(manifest))
    return json.loads(output)


def mark_pods_ready(namespace, selector, count):
    wait_until_sync(lambda: len(namespace.list_pods(selector)) == count)
    pods = namespace.get_resource("pods", f"--selector={selector}")
    status = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    patch = ["patch", "--subresource=status", "--type=merge", f"--patch={json.dumps(status)}"]
    namespace.run_kubectl(*patch, "-f-", input=json.dumps(pods))


def test_defaults_match_api_server(shared_namespace):
    pods = build_template(terminationGracePeriodSeconds=None)
    autoscaler = build_autoscaler()
    for manifest in (
        build_deployment(pods, replicas=None, strategy=None),
        build_stateful_set(pods, updateStrategy=None),
    ):
        (audit_workload,) = build_inventory(manifest).workloads
        (server_workload,) = build_inventory(create_dry_run(shared_namespace, manifest)).workloads
        assert (audit_workload.replicas, audit_workload.strategy, DEFAULT_GRACE_PERIOD) == (
            server_workload.replicas,
            server_workload.strategy,
            server_workload.pod_spec.grace_period,
        )
    assert (
        build_inventory(autoscaler).objects[0].min_replicas
        == create_dry_run(shared_namespace, autoscaler)["spec"]["minReplicas"]
    )


def test_unavailable_pod_count_matches_deployment_controller(shared_namespace):
    cases = [
        (1, None, None),
        (1, "25%", 0),
        (1, "99%", "1%"),
        (1, 1, 1),
        (2, "100%", 1),
        (3, "66%", 0),
        (3, "67%", 0),
    ]

    def build_deployments(image):
        return [
            build_deployment(
                build_template(build_container(image=image), labels={"roll": f"roll-{index}"}, **UNSCHEDULED),
                replicas=replicas,
                strategy=build_rolling_strategy(unavailable, surge),
                metadata={"name": f"roll-{index}"},
            )
            for index, (replicas, unavailable, surge) in enumerate(cases)
        ]

    def get_status_counts(field):
        deployments = get_resources_by_name(shared_namespace, "deployments")
        return [deployments[f"roll-{index}"]["status"].get(field, 0) for index in range(len(cases))]

    replica_counts = [replicas for replicas, _, _ in cases]
    apply_objects(shared_namespace, build_deployments("old"))
    mark_pods_ready(shared_namespace, "roll", sum(replica_counts))
    wait_until_sync(lambda: get_status_counts("availableReplicas") == replica_counts)

    # New pods never turn Ready, so each rollout stops at its lowest point.
    apply_objects(shared_namespace, build_deployments("new"))
    expected_available = [
        item.replicas - item.strategy.compute_unavailable_count(item.replicas)
        for item in build_inventory(*build_deployments("new")).workloads
    ]
    wait_until_sync(
        lambda: (
            all(get_status_counts("updatedReplicas"))
            and get_status_counts("availableReplicas") == expected_available
        ),
        15,
    )
    gaps = [get_finding_labels(item) == ["error rollout-gap"] for item in build_deployments("new")]
    assert gaps == [available == 0 for available in get_status_counts("availableReplicas")]


def test_blocking_budgets_match_disruption_controller(shared_namespace):
    def build_budget_template(**labels):
        return build_template(labels={"pdb": "yes"} | labels, **UNSCHEDULED)

    def build_selector(key, operator, *values):
        return {
            "matchLabels": {"pdb": "yes"},
            "matchExpressions": [{"key": key, "operator": operator, "values": values}],
        }

    workloads = [
        build_deployment(build_budget_template(size="one"), replicas=None, metadata={"name": "one"}),
        build_stateful_set(
            build_budget_template(size="three"), podManagementPolicy="Parallel", metadata={"name": "three"}
        ),
        build_bare_pod("bare", build_budget_template()),
    ]
    selectors = [
        {"matchLabels": {"size": "one"}},
        build_selector("size", "In", "three", "four"),
        build_selector("size", "NotIn", "three"),
        build_selector("size", "Exists"),
        build_selector("size", "DoesNotExist"),
    ]
    limits = [{}]
    limits += [{"minAvailable": amount} for amount in (0, 1, 3, "66%", "67%", "100%")]
    limits += [{"maxUnavailable": amount} for amount in (0, 1, "1%")]
    budgets = [
        build_budget({"name": f"budget-{index}"}, selector=selector, **limit)
        for index, (selector, limit) in enumerate(product(selectors, limits))
    ]
    apply_objects(shared_namespace, workloads)
    mark_pods_ready(shared_namespace, "pdb", 5)
    apply_objects(shared_namespace, budgets)
    wait_until_sync(
        lambda: all(
            item["status"].get("observedGeneration")
            for item in get_resources_by_name(shared_namespace, "pdb").values()
        )
    )

    statuses = {name: item["status"] for name, item in get_resources_by_name(shared_namespace, "pdb").items()}
    blocked = {
        f"PodDisruptionBudget/{name}" for name, item in statuses.items() if not item["disruptionsAllowed"]
    }
    assert 0 < len(blocked) < len(budgets)
    # One at a time, since together they overlap.
    assert {item.object for budget in budgets for item in audit_objects(*workloads, budget)} == blocked


@pytest.mark.parametrize(("selector", "selects"), [({}, True), (None, False)])
def test_empty_budget_selector_matches_all_pods_and_absent_selector_none(shared_namespace, selector, selects):
    budget = build_budget({"name": f"all-{selects}".lower()}, selector=selector, minAvailable=99)
    name = budget["metadata"]["name"]
    apply_objects(shared_namespace, [budget])
    wait_until_sync(lambda: shared_namespace.get_resource("pdb", name)["status"].get("observedGeneration"))
    status = shared_namespace.get_resource("pdb", name)["status"]
    shared_namespace.run_kubectl("delete", "pdb", name)
    assert bool(status["expectedPods"]) == selects
    assert bool(audit_objects(build_deployment(), budget)) == selects


def test_pod_with_two_budgets_cannot_be_evicted(shared_namespace):
    labels = {"overlap": "yes"}
    objects = [
        build_deployment(
            build_template(labels=labels, **UNSCHEDULED), replicas=1, metadata={"name": "overlap"}
        ),
        *(build_budget({"name": name}, selector={"matchLabels": labels}, maxUnavailable=1) for name in "ab"),
    ]
    # The controller updates only one of a pod's budgets, so the second comes once the first allows eviction.
    apply_objects(shared_namespace, objects[:2])
    mark_pods_ready(shared_namespace, "overlap", 1)
    wait_until_sync(lambda: shared_namespace.get_resource("pdb", "a")["status"]["disruptionsAllowed"])
    apply_objects(shared_namespace, objects[2:])
    (pod,) = shared_namespace.list_pods("overlap")
    with pytest.raises(CommandError, match="more than one PodDisruptionBudget"):
        shared_namespace.evict_pod(pod)

    (finding,) = audit_objects(*objects)
    assert (finding.rule, finding.fix[:18]) == ("pdb-blocks-drain", "Delete this budget")
    shared_namespace.run_kubectl("delete", finding.object)
    shared_namespace.evict_pod(pod)


def test_apply_resets_scaled_size_until_replicas_is_removed(shared_namespace):
    def get_size_after_scale_and_apply(deployment):
        shared_namespace.run_kubectl("scale", "deployment/scaled", "--replicas=3")
        apply_objects(shared_namespace, [deployment])
        return shared_namespace.get_resource("deployment", "scaled")["spec"]["replicas"]

    pod_template = build_template(labels={"scaled": "yes"}, **UNSCHEDULED)
    objects = [
        build_deployment(pod_template, replicas=2, metadata={"name": "scaled"}),
        build_autoscaler(scaleTargetRef={"kind": "Deployment", "name": "scaled"}),
    ]
    (finding,) = audit_objects(*objects)
    original, fixed = objects[0], apply_fix(objects, finding)[0]
    apply_objects(shared_namespace, [original])
    assert list(map(get_size_after_scale_and_apply, [original, fixed, fixed])) == [2, 1, 3]


def build_idle_container(namespace, **fields):
    defaults = {"readinessProbe": None, "lifecycle": None}
    return build_container(image=namespace.images.toolbox, command=["sleep", "infinity"], **defaults | fields)


def test_service_port_matches_endpoint_slice_controller(shared_namespace):
    def build_port_owner(name, port, **fields):
        return build_idle_container(
            shared_namespace, name=name, ports=[{"name": name, "containerPort": port}], **fields
        )

    def get_routed_services():
        """Return whether each Service that has the pod as an endpoint has a port for it."""
        return {
            item["metadata"]["labels"]["kubernetes.io/service-name"]: bool(item["ports"])
            for item in shared_namespace.get_resource("endpointslices", "--selector=ports")["items"]
            if item["endpoints"]
        }

    labels = {"ports": "yes"}
    pod_template = build_template(
        build_port_owner("main", 1),
        labels=labels,
        initContainers=[
            build_port_owner("setup", 2) | {"command": ["true"]},
            build_port_owner("sidecar", 3, restartPolicy="Always"),
        ],
        terminationGracePeriodSeconds=0,
    )
    targets = [
        ("main", "TCP"),
        ("main", "UDP"),
        ("setup", "TCP"),
        ("sidecar", "TCP"),
        ("typo", "TCP"),
        (9, "TCP"),
    ]
    services = [
        build_service(
            {"name": f"port-{index}", "labels": labels},
            selector=labels,
            ports=[{"port": 80, "targetPort": port, "protocol": protocol}],
            publishNotReadyAddresses=True,
        )
        for index, (port, protocol) in enumerate(targets)
    ]
    objects = [build_bare_pod("ports", pod_template), *services]
    apply_objects(shared_namespace, objects)
    wait_until_sync(lambda: len(get_routed_services()) == len(services))
    unrouted = {f"Service/{name}" for name, has_port in get_routed_services().items() if not has_port}
    assert len(unrouted) == 3
    assert {finding.object for finding in audit_objects(*objects)} == unrouted


@pytest.fixture
def exclusive_claims(shared_namespace):
    """Two bound claims, whose volumes are directories of the node."""
    claims, volumes = [], []
    for name, access_mode in ("node", "ReadWriteOnce"), ("pod", "ReadWriteOncePod"):
        volume_name = f"{shared_namespace.name}-{name}"
        claims.append(build_claim(access_mode, name=name))
        claims[-1]["spec"] |= {"storageClassName": "", "volumeName": volume_name}
        spec = {"accessModes": [access_mode], "capacity": {"storage": "1Mi"}, "hostPath": {"path": "/tmp"}}
        volumes.append(build_resource("v1", "PersistentVolume", spec, volume_name))
    apply_objects(shared_namespace, volumes)
    apply_objects(shared_namespace, claims)
    yield claims
    shared_namespace.run_kubectl("delete", "--wait=false", "-f-", input="".join(map(json.dumps, volumes)))


def test_stuck_rollouts_match_scheduler_and_finish_with_printed_fix(shared_namespace, exclusive_claims):
    (toolbox,) = shared_namespace.list_pods("app=toolbox")
    hostname = shared_namespace.get_resource("node", toolbox.node_name)["metadata"]["labels"][HOSTNAME_LABEL]

    def build_case(name, revision, host_port=0, **pod_spec):
        pod_template = build_template(
            build_idle_container(shared_namespace, ports=build_host_ports(host_port)),
            labels={"stuck": name, "revision": revision},
            nodeSelector={HOSTNAME_LABEL: hostname},
            terminationGracePeriodSeconds=0,
            **pod_spec,
        )
        is_daemon = name.startswith("daemon")
        workload = (
            build_daemon_set(pod_template, maxUnavailable=0, maxSurge=1)
            if is_daemon
            else build_deployment(pod_template, replicas=1)
        )
        workload["metadata"]["name"] = name
        workload["spec"]["selector"] = {"matchLabels": {"stuck": name}}
        return workload

    def build_cases(revision):
        per_revision = build_affinity(labels={"stuck": "per-revision"}, matchLabelKeys=["pod-template-hash"])
        return [
            build_case("host-port", revision, host_port=18081),
            build_case("daemon-host-port", revision, host_port=18082),
            build_case("anti-affinity", revision, affinity=build_affinity(labels={"stuck": "anti-affinity"})),
            build_case("per-revision", revision, affinity=per_revision),
            build_case("once-pod", revision, volumes=build_claim_volumes("pod")),
            build_case("once", revision, volumes=build_claim_volumes("node")),
        ]

    def get_outcomes():
        """Return whether each new pod is unschedulable, once it is that or Ready."""
        return {
            pod["metadata"]["labels"]["stuck"]: condition["type"] == "PodScheduled"
            for pod in shared_namespace.get_resource("pods", "--selector=stuck,revision=new")["items"]
            for condition in pod["status"].get("conditions", [])
            if condition.get("reason") == "Unschedulable"
            or (condition["type"], condition["status"]) == ("Ready", "True")
        }

    workloads = build_cases("new")
    apply_objects(shared_namespace, build_cases("old"))
    shared_namespace.wait_for_ready_pods(len(workloads), "stuck")
    apply_objects(shared_namespace, workloads)
    wait_until_sync(lambda: len(get_outcomes()) == len(workloads), describe_state=get_outcomes)
    stuck_names = {name for name, is_rejected in get_outcomes().items() if is_rejected}
    assert len(stuck_names) == 4

    findings = {item.object.partition("/")[2]: item for item in audit_objects(*workloads, *exclusive_claims)}
    assert findings.keys() == stuck_names
    assert {(item.rule, item.severity) for item in findings.values()} == {("rollout-stuck", "error")}
    live_findings = json.loads(shared_namespace.run_roster("check", "--live", "--json").stdout)["findings"]
    assert {item["object"] for item in live_findings if item["rule"] == "rollout-stuck"} == {
        item.object for item in findings.values()
    }

    stuck_workloads = [item for item in workloads if item["metadata"]["name"] in stuck_names]
    apply_objects(
        shared_namespace,
        [apply_fix([item], findings[item["metadata"]["name"]])[0] for item in stuck_workloads],
    )
    shared_namespace.wait_for_ready_pods(len(workloads), "stuck,revision=new")
    shared_namespace.run_kubectl(
        "delete",
        "deployments,daemonsets",
        *(item["metadata"]["name"] for item in workloads),
        "--ignore-not-found",
    )


def test_live_reports_refused_port_and_unknown_port_name(shared_namespace, tmp_path):
    def build_server(name, port):
        ports = [{"name": "open", "containerPort": 8080}, {"name": "closed", "containerPort": 8081}]
        container = build_container(
            image=shared_namespace.images.toolbox,
            command=["python3", "-m", "http.server", "8080"],
            ports=ports,
            readinessProbe=build_http_probe(port, "/"),
            livenessProbe={"tcpSocket": {"port": 8080}, "initialDelaySeconds": 600},
        )
        container["readinessProbe"]["periodSeconds"] = 1
        pods = build_template(container, labels={"live": name}, terminationGracePeriodSeconds=0)
        return build_deployment(pods, replicas=1, metadata={"name": name})

    def find_port_problems():
        result = shared_namespace.run_roster("check", "--live", "--json")
        assert result.returncode == 1, result.stderr
        findings = json.loads(result.stdout)["findings"]
        return {item["object"]: item["problem"] for item in findings if item["rule"] == "probe-port"}

    apply_objects(
        shared_namespace,
        [
            build_server("healthy", "open"),
            build_server("refused", "closed"),
            build_server("misnamed", "opne"),
        ],
    )
    shared_namespace.wait_for_ready_pods(1, "live=healthy", 30)
    shared_namespace.run_kubectl("wait", "pods", "--selector=live", "--for=jsonpath={.status.phase}=Running")
    wait_until_sync(lambda: "port 8080" not in str(find_port_problems()), 10)

    problems = find_port_problems()
    assert problems.keys() == {"Deployment/refused", "Deployment/misnamed"}
    assert "port 8081 refuses it" in problems["Deployment/refused"]
    assert [pod.name.split("-")[0] for pod in shared_namespace.list_pods("live") if pod.is_ready] == [
        "healthy"
    ]

    # A user with only the `view` role gets the other findings, and the name of the missing permission.
    shared_namespace.run_kubectl("create", "serviceaccount", "viewer")
    account = f"--serviceaccount={shared_namespace.name}:viewer"
    shared_namespace.run_kubectl("create", "rolebinding", "viewer", "--clusterrole=view", account)
    config = json.loads(shared_namespace.run_kubectl("config", "view", "--minify", "--flatten", "-ojson"))
    config["users"][0]["user"] = {"token": shared_namespace.run_kubectl("create", "token", "viewer").strip()}
    (tmp_path / "config").write_text(json.dumps(config))
    result = shared_namespace.run_roster("check", "--live", f"--kubeconfig={tmp_path / 'config'}")
    assert result.returncode == 2
    assert "Deployment/misnamed" in result.stdout
    assert "cannot get pods/proxy: permission denied" in result.stderr


def test_live_rejects_missing_namespace(shared_namespace):
    result = shared_namespace.run_roster("check", "--live", f"--namespace={shared_namespace.name}-typo")
    assert result.returncode == 2
    assert "is empty or does not exist" in result.stderr
