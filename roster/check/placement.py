"""What a pod cannot share with its predecessor: host ports, a topology domain, volumes and devices."""

from collections.abc import Iterator, Sequence

from attrs import frozen

from roster.check.fields import Field
from roster.check.pods import PodSpec
from roster.check.selectors import Labels, read_selector

_HOSTNAME_LABEL = "kubernetes.io/hostname"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_REVISION_LABELS = frozenset({"pod-template-hash", "rollouts-pod-template-hash", "controller-revision-hash"})
_DISK_TYPES = ("awsElasticBlockStore", "azureDisk", "cinder", "gcePersistentDisk", "iscsi", "rbd")


@frozen
class Conflict:
    cause: str  # It completes "a new pod ...".
    is_certain: bool
    volume: str = ""  # The claim or disk, which every old pod must release. Otherwise one pod must stop.


@frozen
class Placement:
    conflicts: tuple[Conflict, ...]  # Those that the pod spec alone shows.
    claim_names: tuple[str, ...]
    is_single_node: bool  # A new pod runs on the node of the old one.


_UNCONSTRAINED = Placement((), (), is_single_node=False)


def read_placement(
    spec: Field,
    pod_spec: PodSpec,
    labels: Labels,
    namespace: str,
    is_daemon: bool = False,
    other_claims: Sequence[str] = (),
) -> Placement:
    affinity, volumes = spec["affinity"], spec.get_list("volumes")
    host_ports = {port for container in pod_spec.containers for port in container.host_ports}
    is_host_network = spec["hostNetwork"].read_boolean()
    if not (affinity or volumes or other_claims or host_ports or is_host_network):
        return _UNCONSTRAINED
    is_single_node = (
        is_daemon
        or _is_pinned_to_node(spec)
        or _HOSTNAME_LABEL in _iter_topology_keys(affinity["podAffinity"], labels, namespace)
    )
    conflicts = [
        Conflict(f"needs a {key} that has no old pod, by its required anti-affinity", is_single_node)
        for key in _iter_topology_keys(affinity["podAntiAffinity"], labels, namespace)
    ]
    if is_host_network:
        host_ports |= pod_spec.ports
        if not host_ports and any(probe.port for _, probe in pod_spec.iter_probes()):
            conflicts.append(Conflict("cannot listen on the host's network beside an old pod", False))
    if host_ports:
        cause = f"needs a node on which no old pod holds host port {min(host_ports)}"
        conflicts.append(Conflict(cause, is_single_node))
    conflicts += [
        build_attachment_conflict(f"volume {volume['name'].read_name()}")
        for volume in volumes
        if not is_single_node
        and any(disk in volume and not volume[disk]["readOnly"].read_boolean() for disk in _DISK_TYPES)
    ]
    claim_names = [
        *(volume["persistentVolumeClaim"].get_name("claimName") for volume in volumes),
        *other_claims,
    ]
    return Placement(tuple(conflicts), tuple(dict.fromkeys(filter(None, claim_names))), is_single_node)


def build_attachment_conflict(volume: str) -> Conflict:
    return Conflict(f"on another node waits for {volume}, which attaches to one node", False, volume)


def _is_pinned_to_node(spec: Field) -> bool:
    if spec.get_string("nodeName") or spec["nodeSelector"][_HOSTNAME_LABEL]:
        return True
    terms = spec["affinity"]["nodeAffinity"][_REQUIRED].get_list("nodeSelectorTerms")
    return len(terms) == 1 and any(
        requirement.get_string("key") in (_HOSTNAME_LABEL, "metadata.name")
        and requirement.get_string("operator") == "In"
        and len(requirement.get_list("values")) == 1
        for requirement in terms[0].get_list("matchExpressions") + terms[0].get_list("matchFields")
    )


def _iter_topology_keys(affinity: Field, labels: Labels, namespace: str) -> Iterator[str]:
    """Yield the topologyKey of each required term that selects the pod's own previous revision."""
    for term in affinity[_REQUIRED].read_list():
        namespaces = term["namespaces"].read_strings()
        if (
            term["labelSelector"]
            and all(requirement.matches(labels) for requirement in read_selector(term["labelSelector"]))
            and (not namespaces or namespace in namespaces or term["namespaceSelector"])
            and _REVISION_LABELS.isdisjoint(term["matchLabelKeys"].read_strings())
            and labels.keys().isdisjoint(term["mismatchLabelKeys"].read_strings())
        ):
            yield term.get_name("topologyKey")
