"""Applies the text of a finding's fix to manifests, as its reader would. Unknown wording raises an error."""

import copy
import re

import yaml

from tests.check.manifests import build_exec_action

_SETTING = re.compile(r"(.+?) to (\{.*\}|\S+)")


def apply_fix(objects, finding, is_condition_met=True):
    """Return a fixed copy of `objects`, the first of which is the only workload."""
    objects = copy.deepcopy(objects)
    fix = re.split(" Or | Each update then ", finding.fix)[0]
    if fix.startswith("If "):
        fix, _, fallback = fix.partition(", ")[2].partition(" Otherwise ")
        fix = fix if is_condition_met or not fallback else fallback.removeprefix("accept the downtime: ")
    workload, subject = objects[0], _find_object(objects, finding.object)
    pod_spec = _get_pod_template(workload)["spec"]
    container = pod_spec["containers"][0]
    if fix.startswith("Remove spec.replicas."):
        del workload["spec"]["replicas"]
    elif fix.startswith("Delete this budget"):
        objects.remove(subject)
    elif fix == "Use maxUnavailable: 1.":
        subject["spec"] |= {"minAvailable": None, "maxUnavailable": 1}
    elif fix.startswith("Add a readinessProbe"):
        container["readinessProbe"] = build_exec_action("is-ready")
    elif match := re.search(r"own port names \(it has (\w+)|probe a declared port \((\d+)", fix):
        container["readinessProbe"]["httpGet"]["port"] = match[1] or int(match[2])
    elif fix.endswith("exec hsds-node-state."):
        container["readinessProbe"] = build_exec_action("hsds-node-state")
    elif match := re.match(r"Use the tag (\S+)", fix):
        container["image"] = f"{container['image'].partition(':')[0]}:{match[1]}"
    elif match := re.match(r"Set targetPort .* names \((\w+)", fix):
        subject["spec"]["ports"][0]["targetPort"] = match[1]
    elif re.search(r"to the time it needs|to the sleep plus the shutdown", fix):
        pod_spec["terminationGracePeriodSeconds"] = 60
    else:
        for step in fix.removesuffix(".").split(", and "):
            _apply_step(objects, re.sub(r"^[Ss]et ", "", step))
    return objects


def _apply_step(objects, step):
    workload = objects[0]
    pod_template = _get_pod_template(workload)
    if match := re.fullmatch(r"[Mm]ove the data of (\S+) to ReadWriteMany storage", step):
        _find_object(objects, match[1])["spec"]["accessModes"] = ["ReadWriteMany"]
        return
    target, value = _SETTING.fullmatch(step).groups()
    match target.split():
        case ["the", "annotation", key]:
            parent, path = pod_template, ["metadata", "annotations", key]
        case ["the", "minimum", "of", reference]:
            parent, path = _find_object(objects, reference), ["spec", "minReplicas"]
        case ["lifecycle.preStop", "of", "container", _]:
            parent, path = pod_template["spec"]["containers"][0], ["lifecycle", "preStop"]
        case ["terminationGracePeriodSeconds"]:
            parent, path = pod_template["spec"], [target]
        case ["replicas"]:
            parent, path = _get_scaled_spec(workload), [target]
        case _:
            assert re.fullmatch(r"spec(\.\w+)+", target), step
            parent, path = workload, target.split(".")
    for key in path[:-1]:
        parent[key] = parent.get(key) or {}
        parent = parent[key]
    parent[path[-1]] = yaml.load(value, yaml.CSafeLoader)


def _find_object(objects, reference):
    return next(item for item in objects if f"{item['kind']}/{item['metadata']['name']}" == reference)


def _get_scaled_spec(workload):
    return workload["spec"].get("components", [workload["spec"]])[0]


def _get_pod_template(workload):
    spec = _get_scaled_spec(workload)
    return spec.get("template") or spec["podTemplate"]
