"""Splits the input into environments: directories that define the same object are not deployed together."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from roster.check.inventory import Inventory
from roster.check.objects import (
    Autoscaler,
    DisruptionBudget,
    KubernetesObject,
    ObjectReference,
    ReferencingRollout,
    Service,
    Workload,
)

type Directory = tuple[str, ...]  # The segments of its path.
type EnvironmentName = tuple[str, ...]  # Such as ("prod", "eu"). It also has the objects of its prefixes.


def split_environments(
    objects_by_directory: Mapping[Directory, Sequence[KubernetesObject]],
) -> list[list[KubernetesObject]]:
    objects = [item for items in objects_by_directory.values() for item in items]
    name_by_directory = _name_environments(objects_by_directory)
    if not any(name_by_directory.values()):
        return [objects]

    # A shared object joins only the environments that it is related to, which keeps the total size linear.
    root_by_reference = _group_related_objects(objects)
    groups: defaultdict[ObjectReference, dict[EnvironmentName, list[KubernetesObject]]] = defaultdict(dict)
    for directory, items in objects_by_directory.items():
        for item in items:
            group = groups[root_by_reference[item.metadata.reference]]
            group.setdefault(name_by_directory[directory], []).append(item)
    environments: defaultdict[EnvironmentName, list[KubernetesObject]] = defaultdict(list)
    for group in groups.values():
        prefixes = {name[:length] for name in group for length in range(len(name))}
        for name in group:
            for length in range(len(name) + 1) if name not in prefixes else ():
                environments[name] += group.get(name[:length], [])
    return list(environments.values())


def _name_environments(
    objects_by_directory: Mapping[Directory, Sequence[KubernetesObject]],
) -> dict[Directory, EnvironmentName]:
    """Name each directory by the path segments at which it parts from one that has a same-named object."""
    paths_by_reference = defaultdict(set)
    for directory, items in objects_by_directory.items():
        # With the final segment, a directory's own files are a sibling of its subdirectories.
        path = (*directory, ".")
        for item in items:
            paths_by_reference[item.metadata.reference].add(path)
    roots: set[Directory] = set()
    for paths in paths_by_reference.values():
        children_by_parent = defaultdict(set)
        for path in paths if len(paths) > 1 else ():
            for length in range(len(path)):
                children_by_parent[path[:length]].add(path[: length + 1])
        roots.update(*(children for children in children_by_parent.values() if len(children) > 1))
    return {
        directory: tuple(
            segment
            for index, segment in enumerate((*directory, "."))
            if (*directory[:index], segment) in roots
        )
        for directory in objects_by_directory
    }


def _group_related_objects(objects: Sequence[KubernetesObject]) -> dict[ObjectReference, ObjectReference]:
    """Map each reference to a representative of its connected component, by union-find."""
    parents: dict[ObjectReference, ObjectReference] = {}

    def find_root(reference: ObjectReference) -> ObjectReference:
        while (parent := parents.setdefault(reference, reference)) != reference:
            parents[reference] = parents[parent]
            reference = parents[parent]
        return reference

    for first, second in _iter_relations(objects):
        root = find_root(second)
        parents[find_root(first)] = root
    return {item.metadata.reference: find_root(item.metadata.reference) for item in objects}


def _iter_relations(objects: Sequence[KubernetesObject]) -> Iterator[tuple[ObjectReference, ObjectReference]]:
    inventory = Inventory([item for item in objects if isinstance(item, Workload)])
    first_reference_by_scope = {}
    for item in objects:
        reference = item.metadata.reference
        if item.metadata.controller:
            yield reference, item.metadata.controller
        match item:
            case Autoscaler() | ReferencingRollout():
                yield reference, item.target
            case Workload():
                for name in item.placement.claim_names:
                    yield reference, ObjectReference(reference.namespace, "PersistentVolumeClaim", name)
            case Service() | DisruptionBudget():
                scope = reference.namespace, item.selector
                if scope not in first_reference_by_scope:
                    first_reference_by_scope[scope] = reference
                    for workload in inventory.select_workloads(*scope):
                        yield reference, workload.metadata.reference
                yield reference, first_reference_by_scope[scope]
