"""Render the shipped manifests with the tools that users have."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

REPOSITORY_ROOT = Path(__file__).parents[2]
CHART_DIRECTORY = REPOSITORY_ROOT / "manifests/chart"
COMPONENTS_DIRECTORY = REPOSITORY_ROOT / "manifests/kustomize"

MONITORING_SETTINGS = ",".join(
    f"monitoring.{part}.enabled=true" for part in ("serviceMonitor", "alerts", "dashboard")
)
S3_SETTINGS = "storage.type=s3,storage.s3.endpoint=https://s3.example"
# Each value is an argument of `helm --set`.
CONFIGURATIONS = {
    "default": "",
    "one replica": "replicas=1",
    "stateful": "kind=StatefulSet,replicas=3",
    "no surge": "strategy.maxUnavailable=1,strategy.maxSurge=0",
    "percentages": "replicas=8,strategy.maxUnavailable=25%,strategy.maxSurge=25%",
    "min available": "replicas=3,podDisruptionBudget.minAvailable=2",
    "autoscaled": "autoscaling.enabled=true,autoscaling.minReplicas=1",
    "short grace": "terminationGracePeriodSeconds=30",
    "long grace": "terminationGracePeriodSeconds=600,roster.deadlines.drainLimit=60",
    "host path": "storage.posix.hostPath=/srv/hsds,auth.users.admin=secret",
    "s3": f"{S3_SETTINGS},storage.s3.existingSecret=keys,auth.existingSecret=passwords",
    "azure": "storage.type=azure,storage.azure.existingSecret=keys,service.type=LoadBalancer",
    "write-back": "roster.writeMode=write-back",
    "exposed": "ingress.enabled=true,ingress.host=hsds.example,service.port=80,minReadySeconds=5",
    "monitored": MONITORING_SETTINGS,
    "bare": "networkPolicy.enabled=false,podDisruptionBudget.enabled=false,topologySpreadConstraints=null",
}


class ToolError(Exception):
    """A tool exited with a nonzero status. The message is its output."""


def require_tool(tool):
    if not shutil.which(tool):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{tool} is not on PATH")


def run_tool(tool, *arguments):
    require_tool(tool)
    process = subprocess.run([tool, *map(str, arguments)], capture_output=True, text=True)
    if process.returncode:
        raise ToolError(process.stdout + process.stderr)
    return process.stdout


class Manifests:
    def __init__(self, text):
        self.text = text
        self.objects = [document for document in yaml.safe_load_all(text) if document]

    def list_objects(self, *kinds):
        return [item for item in self.objects if item["kind"] in kinds]

    def get_object(self, kind, name="hsds"):
        (match,) = [item for item in self.list_objects(kind) if item["metadata"]["name"] == name]
        return match

    @property
    def workload(self):
        (match,) = self.list_objects("Deployment", "StatefulSet")
        return match

    @property
    def pod_spec(self):
        return self.workload["spec"]["template"]["spec"]

    @property
    def containers(self):
        return {
            item["name"]: item
            for item in self.pod_spec.get("initContainers", []) + self.pod_spec["containers"]
        }

    @property
    def ports(self):
        containers = self.containers.values()
        return {port["name"]: port["containerPort"] for item in containers for port in item["ports"]}

    def get_env(self, container):
        return {
            item["name"]: item.get("value", item.get("valueFrom"))
            for item in self.containers[container]["env"]
        }

    def get_settings(self, role):
        return json.loads(self.containers[role]["args"][1])

    @property
    def flags(self):
        return dict(arg.removeprefix("--").split("=", 1) for arg in self.containers["roster"]["args"][1:])


def render_chart(settings="", *options, release="hsds", directory=CHART_DIRECTORY):
    return Manifests(run_tool("helm", "template", release, directory, f"--set={settings}", *options))


def build_component(directory, mode, base, **fields):
    kustomization = {
        "resources": [os.path.relpath(base, directory)],
        "components": [os.path.relpath(COMPONENTS_DIRECTORY / mode, directory)],
    }
    (directory / "kustomization.yaml").write_text(json.dumps(kustomization | fields))
    return Manifests(run_tool("kustomize", "build", directory))
