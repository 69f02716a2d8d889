"""Reads a DynamoGraphDeployment as the workloads that Dynamo's operator creates from it."""

from collections.abc import Iterator, Mapping

from attrs import evolve

from roster import defaults
from roster.check.fields import Field
from roster.check.objects import Metadata, SkippedObject, VolumeClaim, Workload
from roster.check.placement import read_placement
from roster.check.pods import Container, PodSpec, Probe, read_container, read_env, read_pod_spec, read_probes
from roster.check.programs import DYNAMO_WORKER_TYPES, get_dynamo_worker_type
from roster.check.scaling import IntOrPercent, read_int_or_percent
from roster.check.selectors import read_labels
from roster.check.strategies import DEFAULT_LIMIT, ONE, ZERO, Controller, Strategy

STRATEGY_ANNOTATION = "nvidia.com/deployment-strategy"
MAX_SURGE_ANNOTATION = "nvidia.com/deployment-rolling-update-max-surge"
MAX_UNAVAILABLE_ANNOTATION = "nvidia.com/deployment-rolling-update-max-unavailable"
DISCOVERY_MODE_ANNOTATION = "nvidia.com/dynamo-kube-discovery-mode"
MAX_COMPONENTS = 100

_MAIN_CONTAINER = "main"
_GRACE_PERIOD = 60
_WORKER_PORTS = {"system": defaults.DYNAMO_WORKER_PORT, "nixl": 19090}
_FRONTEND_PORTS = {"http": defaults.DYNAMO_FRONTEND_PORT}
_ANNOTATION_BY_VARIABLE = {
    "DYN_DISCOVERY_BACKEND": "nvidia.com/dynamo-discovery-backend",
    "DYN_KUBE_DISCOVERY_MODE": DISCOVERY_MODE_ANNOTATION,
}


def read_components(metadata: Metadata, graph: Field) -> Iterator[Workload | VolumeClaim | SkippedObject]:
    """v1alpha1 has a mapping of `services`, and v1beta1 a list of `components`."""
    spec = graph["spec"]
    components = spec["services"].read_mapping()
    components |= {component.get_name("name"): component for component in spec.get_list("components")}
    if len(components) > MAX_COMPONENTS:
        raise spec.build_error(f"exceeds the limit of {MAX_COMPONENTS} components")
    if not components:
        yield SkippedObject(metadata.reference.kind)
    for claim in spec.get_list("pvcs"):
        if claim["create"].read_boolean():
            reference = metadata.reference._replace(kind="PersistentVolumeClaim", name=claim.get_name("name"))
            access_modes = frozenset([claim.get_string("volumeAccessMode")])
            yield VolumeClaim(evolve(metadata, reference=reference), access_modes)
    graph_env = _read_graph_env(graph)
    for name, component in components.items():
        reference = metadata.reference._replace(component=name)
        yield _read_component(evolve(metadata, reference=reference), graph, graph_env, component)


def _read_component(
    metadata: Metadata, graph: Field, graph_env: Mapping[str, str | None], component: Field
) -> Workload | SkippedObject:
    reference = metadata.reference
    spec = component["podTemplate"]["spec"] or component["extraPodSpec"]
    pod_metadata = component["podTemplate"]["metadata"] or component["extraPodMetadata"]
    pod_spec = read_pod_spec(spec, is_overlay=True)
    main = next((container for container in pod_spec.containers if container.name == _MAIN_CONTAINER), None)
    main = main or evolve(read_container(spec["mainContainer"], is_overlay=True), name=_MAIN_CONTAINER)
    component_type = (component["type"] or component["componentType"]).read_name()
    component_type = component_type or get_dynamo_worker_type([main])
    if component_type not in ("frontend", *DYNAMO_WORKER_TYPES):
        return SkippedObject(f"Dynamo {component_type or 'untyped'} component")

    is_prefill = component.get_string("subComponentType") == "prefill"
    env = {"DYN_COMPONENT": "prefill" if is_prefill else component_type, **graph_env}
    main = _complete_main_container(main, component, component_type, env | read_env(component["envs"]))
    pod_spec = _complete_pod_spec(pod_spec, main)
    labels = {
        **read_labels(graph["spec"]["labels"]),
        **read_labels(component["labels"]),
        **read_labels(pod_metadata["labels"]),
        "nvidia.com/dynamo-graph-deployment-name": reference.name,
        "nvidia.com/dynamo-component": reference.component,
        "nvidia.com/dynamo-component-type": component_type,
    }
    # In v1alpha1, a component's volumeMounts name claims.
    claim_names = [mount.get_name("name") for mount in component.get_list("volumeMounts")]
    node_count = component["multinode"]["nodeCount"].read_count(2) if component["multinode"] else 1
    annotations = pod_metadata["annotations"], component["annotations"], graph["spec"]["annotations"]
    return Workload(
        metadata,
        labels,
        pod_spec,
        read_placement(spec, pod_spec, labels, reference.namespace, other_claims=claim_names),
        main.location,
        component["replicas"].read_count(1),
        strategy=_read_strategy(graph, component, annotations, is_multinode=node_count > 1),
        pods_per_replica=node_count,
    )


def _read_graph_env(graph: Field) -> dict[str, str | None]:
    annotations = graph["metadata"]["annotations"]
    env: dict[str, str | None] = {
        variable: annotations[annotation].read_string()
        for variable, annotation in _ANNOTATION_BY_VARIABLE.items()
        if annotations[annotation]
    }
    env |= read_env(graph["spec"]["env"] or graph["spec"]["envs"])
    # Each component gets a copy, so keep only what the rules read.
    return {variable: env[variable] for variable in _ANNOTATION_BY_VARIABLE if variable in env}


def _complete_main_container(
    main: Container, component: Field, component_type: str, env: Mapping[str, str | None]
) -> Container:
    """Add the operator's ports, variables, devices and readiness probe."""
    ports = _FRONTEND_PORTS if component_type == "frontend" else _WORKER_PORTS
    default_probe = Probe(main.location, "readinessProbe", next(iter(ports)), "/health", "", ())
    probes = (default_probe, *read_probes(component, is_overlay=True), *main.probes)
    has_gpu = component["resources"]["limits"].get_string("gpu", "0") != "0"
    return evolve(
        main,
        devices=(*main.devices, "nvidia.com/gpu") if has_gpu else main.devices,
        env={**env, **main.env},
        ports=main.ports.union(ports.values()),
        port_by_name={**ports, **main.port_by_name},
        named_ports=main.named_ports.union((name, "TCP") for name in ports),
        probes=tuple({probe.kind: probe for probe in probes}.values()),
    )


def _complete_pod_spec(pod_spec: PodSpec, main: Container) -> PodSpec:
    others = (container for container in pod_spec.containers if container.name != _MAIN_CONTAINER)
    grace_period = _GRACE_PERIOD if pod_spec.grace_period is None else pod_spec.grace_period
    return evolve(pod_spec, containers=(main, *others), grace_period=grace_period)


def _read_strategy(
    graph: Field, component: Field, annotations: tuple[Field, ...], is_multinode: bool
) -> Strategy | None:
    """`annotations` are in order of precedence."""
    strategy_type, max_unavailable, max_surge = (
        next(filter(None, (mapping[key] for mapping in annotations)), annotations[0][key])
        for key in (STRATEGY_ANNOTATION, MAX_UNAVAILABLE_ANNOTATION, MAX_SURGE_ANNOTATION)
    )
    graph_annotations = graph["metadata"]["annotations"]
    enable_grove = graph_annotations.get_string("nvidia.com/enable-grove").lower()
    grove_strategy = graph_annotations.get_string("nvidia.com/grove-update-strategy")
    # The operator uses Grove wherever it is installed. Only a Deployment's settings suggest that it is not.
    has_deployment_settings = bool(strategy_type or max_unavailable or max_surge)
    uses_grove = enable_grove != "false" and bool(
        enable_grove or grove_strategy or not has_deployment_settings
    )
    if uses_grove and grove_strategy == "OnDelete":
        return None
    if uses_grove or is_multinode:
        return Strategy(Controller.GROVE, component["replicas"].location, ONE, ZERO)
    if strategy_type.read_string() == "Recreate":
        return None
    location = (max_unavailable or max_surge or component["replicas"]).location
    return Strategy(
        Controller.DYNAMO_OPERATOR, location, _read_limit(max_unavailable), _read_limit(max_surge)
    )


def _read_limit(annotation: Field) -> IntOrPercent:
    return read_int_or_percent(annotation.unquote()) or DEFAULT_LIMIT
