"""Generate the components' patches and RBAC objects from the chart. Run it after a change to the chart."""

import subprocess
from pathlib import Path
from typing import Any

import yaml

type Manifest = dict[str, Any]

COMPONENTS_DIRECTORY = Path(__file__).parent
HEADER = "# Generated from the chart by ../generate.py. Do not edit.\n"
TABLE_NAME = "hsds-table"
# A flag would override its ROSTER_* variable, which a user can patch by name.
OMITTED_FLAGS = ("--selector", "--table", "--write-mode")


def select_keys(mapping: Manifest, *keys: str) -> Manifest:
    return {key: mapping[key] for key in keys}


def select_by_name(items: list[Manifest], *names: str) -> list[Manifest]:
    return [item for item in items if item["name"] in names]


def build_observe_daemon(pod_spec: Manifest) -> Manifest:
    daemon: Manifest = pod_spec["initContainers"][0]
    return daemon | {
        "args": ["run", "--mode=observe"],
        "env": [*daemon["env"], {"name": "ROSTER_SELECTOR", "value": "app=hsds"}],
        "securityContext": daemon["securityContext"]
        | select_keys(pod_spec["securityContext"], "runAsNonRoot", "seccompProfile"),
        "volumeMounts": select_by_name(daemon["volumeMounts"], "roster-token"),
    }


def build_observe_node(node: Manifest) -> Manifest:
    return {
        "name": node["name"],
        "startupProbe": None,
        "readinessProbe": None,
        "livenessProbe": {"$patch": "replace"} | node["livenessProbe"],
    }


def build_lead_daemon(pod_spec: Manifest) -> Manifest:
    (daemon,) = pod_spec["initContainers"]
    return select_keys(daemon, "name", "volumeMounts") | {
        "args": [argument for argument in daemon["args"] if not argument.startswith(OMITTED_FLAGS)],
        "env": [{"name": "ROSTER_TABLE", "value": TABLE_NAME}],
    }


def build_lead_node(node: Manifest) -> Manifest:
    role, _, *agent_arguments = node["args"]
    return select_keys(node, "name", "command", "ports") | {
        # With no settings, HSDS reads the user's own configuration.
        "args": [role, "{}", *agent_arguments],
        "env": [variable for variable in node["env"] if variable["name"] != "GENERATED_CONFIG_DIR"],
        # A hook would delay SIGTERM, on which the agent begins its shutdown.
        "lifecycle": {"preStop": None},
        "volumeMounts": select_by_name(node["volumeMounts"], "roster-state"),
    }


def build_workload_patch(*, annotations: Manifest | None = None, **pod_spec: object) -> list[Manifest]:
    """The kind is a placeholder: the patch's target selects a Deployment or a StatefulSet."""
    header = {"apiVersion": "apps/v1", "kind": "Workload", "metadata": {"name": "hsds"}}
    metadata = {"metadata": {"annotations": annotations}} if annotations else {}
    return [{**header, "spec": {"template": {**metadata, "spec": pod_spec}}}]


def build_rbac(objects_by_kind: dict[str, Manifest], name: str, rules: list[Manifest]) -> list[Manifest]:
    metadata: Manifest = {"metadata": {"name": name}}
    binding: Manifest = objects_by_kind["RoleBinding"] | metadata
    return [
        objects_by_kind["Role"] | metadata | {"rules": rules},
        binding
        | {"roleRef": binding["roleRef"] | {"name": name}}
        | {"subjects": [select_keys(subject, "kind", "name") for subject in binding["subjects"]]},
    ]


class BlockScalarDumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, style="|" if "\n" in data else None)


BlockScalarDumper.add_representer(str, BlockScalarDumper.represent_str)


def generate_files() -> dict[Path, str]:
    """Return the text of each generated file, by its path."""
    rendered = subprocess.check_output(["helm", "template", "hsds", COMPONENTS_DIRECTORY.parent / "chart"])
    objects_by_kind = {document["kind"]: document for document in yaml.safe_load_all(rendered)}
    pod_spec = objects_by_kind["Deployment"]["spec"]["template"]["spec"]
    pod_rule, *lead_rules = objects_by_kind["Role"]["rules"]
    documents_by_path = {
        "observe/pod.yaml": build_workload_patch(
            initContainers=[build_observe_daemon(pod_spec)],
            containers=[build_observe_node(node) for node in pod_spec["containers"]],
            volumes=select_by_name(pod_spec["volumes"], "roster-token"),
        ),
        "observe/rbac.yaml": build_rbac(objects_by_kind, "roster-observe", [pod_rule]),
        "lead/pod.yaml": build_workload_patch(
            annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "roster-state"},
            **select_keys(pod_spec, "terminationGracePeriodSeconds"),
            initContainers=[build_lead_daemon(pod_spec)],
            containers=[build_lead_node(node) for node in pod_spec["containers"]],
            volumes=select_by_name(pod_spec["volumes"], "roster-state"),
        ),
        "lead/rbac.yaml": build_rbac(objects_by_kind, "roster-lead", lead_rules),
        "lead/table.yaml": [objects_by_kind["ConfigMap"] | {"metadata": {"name": TABLE_NAME}}],
    }
    return {
        COMPONENTS_DIRECTORY / path: HEADER
        + yaml.dump_all(documents, Dumper=BlockScalarDumper, sort_keys=False)
        for path, documents in documents_by_path.items()
    }


if __name__ == "__main__":
    for path, text in generate_files().items():
        path.write_text(text)
