"""Reads the objects in a document, with a reader for each supported kind."""

import unicodedata
from collections.abc import Callable, Iterator

from roster.check.catalog import SUMMARY_BY_RULE, describe_unknown_rule, split_rule_names
from roster.check.dynamo import read_components
from roster.check.fields import Field
from roster.check.helm import TEST_HOOKS
from roster.check.objects import (
    Autoscaler,
    DisruptionBudget,
    KubernetesObject,
    Metadata,
    ObjectReference,
    ReferencingRollout,
    Service,
    SkippedObject,
    TargetPort,
    VolumeClaim,
    Workload,
)
from roster.check.placement import read_placement
from roster.check.pods import read_pod_spec, read_port
from roster.check.scaling import read_disruption_limit
from roster.check.selectors import read_equality_selector, read_labels, read_selector
from roster.check.strategies import (
    Strategy,
    read_argo_strategy,
    read_daemon_set_strategy,
    read_deployment_strategy,
    read_stateful_set_strategy,
)

IGNORE_ANNOTATION = "roster/ignore"

_GRAPH_KIND = ("nvidia.com", "DynamoGraphDeployment")


def read_objects(document: Field, namespace: str) -> Iterator[KubernetesObject | SkippedObject]:
    """Yield the objects in `document`. `namespace` is their default namespace."""
    if document and not (document.is_mapping or document.is_list):
        raise document.build_type_error("a Kubernetes object")
    stack = [(document, "", "")]
    while stack:
        field, api_version, kind = stack.pop()
        if field.is_list:
            stack += [(item, api_version, kind) for item in reversed(field.read_list())]
        elif field.is_mapping:
            api_version, kind = field.get_name("apiVersion", api_version), field.get_name("kind", kind)
            if kind.endswith("List") and "items" in field and not field["items"].is_mapping:
                # The API omits `kind` from the items of a typed list such as DeploymentList.
                stack.append((field["items"], api_version, kind.removesuffix("List")))
            elif api_version and kind:
                yield from _read_object(field, api_version, kind, namespace)
            elif field["metadata"] and field["spec"]:
                raise field.build_error("requires both apiVersion and kind")
            elif "manifest" in field and "info" in field:
                raise field.build_error("describes a release, not its manifests; run helm without --output")


def _read_object(
    field: Field, api_version: str, kind: str, namespace: str
) -> Iterator[KubernetesObject | SkippedObject]:
    group = api_version.rpartition("/")[0]
    if (group, kind) == _GRAPH_KIND:
        yield from read_components(_read_metadata(field["metadata"], kind, namespace), field)
    elif (group, kind) not in _READERS:
        _reject_misspelled_kind(field, api_version, kind)
        yield SkippedObject(kind)
    elif _is_helm_test(field["metadata"]):
        yield SkippedObject("Helm test hook")
    else:
        yield _READERS[group, kind](_read_metadata(field["metadata"], kind, namespace), field)


def _reject_misspelled_kind(field: Field, api_version: str, kind: str) -> None:
    # A custom resource's group has a dot, and may reuse the name of a built-in kind.
    if "." in api_version.rpartition("/")[0]:
        return
    normalized_kind = unicodedata.normalize("NFKC", kind).lower().strip(" .,;")
    for known_group, known_kind in _READERS:
        if known_kind.lower() == normalized_kind:
            suggestion = f"{known_kind}, in the {known_group or 'core'} group"
            raise field["kind"].build_error(
                f"{kind!r} does not exist in {api_version}; Kubernetes has {suggestion}"
            )


def _is_helm_test(metadata: Field) -> bool:
    hooks = metadata["annotations"].get_string("helm.sh/hook")
    return bool(hooks) and all(hook.strip().lower() in TEST_HOOKS for hook in hooks.split(","))


def _read_metadata(field: Field, kind: str, default_namespace: str) -> Metadata:
    namespace = field.get_name("namespace", default_namespace)
    controllers = (
        ObjectReference(namespace, owner.get_name("kind"), owner.get_name("name"))
        for owner in field.get_list("ownerReferences")
        if owner["controller"].read_boolean()
    )
    if not (name := field.get_name("name") or field.get_name("generateName")):
        raise field["name"].build_type_error("a name")
    reference, annotation = ObjectReference(namespace, kind, name), field["annotations"][IGNORE_ANNOTATION]
    ignored_rules = split_rule_names(annotation.read_string())
    for rule in ignored_rules:
        if rule not in SUMMARY_BY_RULE:
            raise annotation.build_error(f"of {reference} lists the {describe_unknown_rule(rule)}")
    return Metadata(reference, next(controllers, None), frozenset(ignored_rules), is_stored="uid" in field)


def _read_workload(
    metadata: Metadata, template: Field, replicas: Field | int | None, strategy: Strategy | None = None
) -> Workload:
    spec, pod_metadata = template["spec"], template["metadata"]
    pod_spec, labels = read_pod_spec(spec), read_labels(pod_metadata["labels"])
    if not spec.get_list("containers") or not (
        labels or all(container.image for container in pod_spec.containers)
    ):
        raise spec["containers"].build_error(
            f"is incomplete in {metadata.reference}. If this is a kustomize patch, "
            "build it first: kubectl kustomize DIRECTORY | roster check -"
        )
    return Workload(
        metadata,
        labels,
        pod_spec,
        read_placement(spec, pod_spec, labels, metadata.reference.namespace, is_daemon=replicas is None),
        spec["containers"].location,
        replicas=replicas.read_count(1) if isinstance(replicas, Field) else replicas,
        replicas_location=replicas.location if isinstance(replicas, Field) and replicas else None,
        strategy=strategy,
        has_injection=any("inject" in key for key in (*labels, *pod_metadata["annotations"].get_keys())),
    )


def _read_replicated(metadata: Metadata, field: Field, strategy: Strategy | None = None) -> Workload:
    return _read_workload(metadata, field["spec"]["template"], field["spec"]["replicas"], strategy)


def _read_deployment(metadata: Metadata, field: Field) -> Workload:
    return _read_replicated(metadata, field, read_deployment_strategy(field["spec"]))


def _read_stateful_set(metadata: Metadata, field: Field) -> Workload:
    return _read_replicated(metadata, field, read_stateful_set_strategy(field["spec"]))


def _read_argo_rollout(metadata: Metadata, field: Field) -> Workload | ReferencingRollout:
    spec = field["spec"]
    strategy, target, replicas = read_argo_strategy(spec), spec["workloadRef"], spec["replicas"]
    if not target:
        return _read_replicated(metadata, field, strategy)
    return ReferencingRollout(
        metadata,
        _read_target(metadata, target),
        scales_down_target=target.get_string("scaleDown", "never") != "never",
        replicas=replicas.read_count(1),
        replicas_location=replicas.location if replicas else None,
        strategy=strategy,
    )


def _read_daemon_set(metadata: Metadata, field: Field) -> Workload:
    return _read_workload(metadata, field["spec"]["template"], None, read_daemon_set_strategy(field["spec"]))


def _read_job(metadata: Metadata, field: Field) -> Workload:
    return _read_workload(metadata, field["spec"]["template"], replicas=0)


def _read_cron_job(metadata: Metadata, field: Field) -> Workload:
    return _read_job(metadata, field["spec"]["jobTemplate"])


def _read_bare_pod(metadata: Metadata, field: Field) -> Workload:
    return _read_workload(
        metadata, field, replicas=int(field["spec"].get_string("restartPolicy", "Always") == "Always")
    )


def _read_service(metadata: Metadata, field: Field) -> Service:
    spec = field["spec"]
    selector = read_equality_selector(spec["selector"])
    return Service(
        metadata,
        selector if selector and spec.get_string("type") != "ExternalName" else None,
        ignores_readiness=spec["publishNotReadyAddresses"].read_boolean(),
        target_ports=tuple(map(_read_target_port, spec.get_list("ports"))),
    )


def _read_target_port(field: Field) -> TargetPort:
    target = field["targetPort"] if field.get_string("targetPort") else field["port"]
    return TargetPort(target.location, read_port(target), field.get_string("protocol", "TCP"))


def _read_budget(metadata: Metadata, field: Field) -> DisruptionBudget:
    spec = field["spec"]
    selector = read_selector(spec["selector"])
    # An empty selector matches every pod in v1 and none in v1beta1. An absent one matches none.
    can_match = selector or (spec["selector"] and field.get_string("apiVersion") != "policy/v1beta1")
    return DisruptionBudget(
        metadata,
        (spec["minAvailable"] or spec["maxUnavailable"]).location,
        spec["selector"].location,
        selector if can_match else None,
        read_disruption_limit(spec),
    )


def _read_autoscaler(metadata: Metadata, field: Field) -> Autoscaler:
    spec = field["spec"]
    min_replicas = (spec["minReplicas"] or spec["minReplicaCount"]).read_count(1)
    return Autoscaler(metadata, _read_target(metadata, spec["scaleTargetRef"]), min_replicas)


def _read_target(metadata: Metadata, field: Field) -> ObjectReference:
    return ObjectReference(
        metadata.reference.namespace, field.get_name("kind", "Deployment"), field.get_name("name")
    )


def _read_claim(metadata: Metadata, field: Field) -> VolumeClaim:
    return VolumeClaim(metadata, frozenset(field["spec"]["accessModes"].read_strings()))


_READERS: dict[tuple[str, str], Callable[[Metadata, Field], KubernetesObject]] = {
    ("apps", "Deployment"): _read_deployment,
    ("apps", "StatefulSet"): _read_stateful_set,
    ("apps", "ReplicaSet"): _read_replicated,
    ("apps", "DaemonSet"): _read_daemon_set,
    ("batch", "Job"): _read_job,
    ("batch", "CronJob"): _read_cron_job,
    ("", "ReplicationController"): _read_replicated,
    ("", "Pod"): _read_bare_pod,
    ("", "Service"): _read_service,
    ("", "PersistentVolumeClaim"): _read_claim,
    ("policy", "PodDisruptionBudget"): _read_budget,
    ("autoscaling", "HorizontalPodAutoscaler"): _read_autoscaler,
    ("keda.sh", "ScaledObject"): _read_autoscaler,
    ("argoproj.io", "Rollout"): _read_argo_rollout,
}
