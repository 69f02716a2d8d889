"""Directories that define the same object."""

from pathlib import Path

import pytest

from roster.check.environments import split_environments
from roster.check.sources import Sources
from tests.check.commands import get_findings, run_check, write_manifest
from tests.check.manifests import (
    build_argo_rollout,
    build_autoscaler,
    build_budget,
    build_claim,
    build_claim_volumes,
    build_deployment,
    build_template,
)

SMALL, LARGE, BUDGET = build_deployment(replicas=1), build_deployment(), build_budget(minAvailable=1)
AUTOSCALED = build_deployment(replicas=None)
WITH_CLAIM = build_deployment(build_template(volumes=build_claim_volumes()), replicas=1)
ROLLOUT = build_argo_rollout(template=None, workloadRef={"kind": "Deployment", "name": "web"})

LAYOUTS = {
    "one directory each": ({"dev": [SMALL, BUDGET], "prod": [LARGE, BUDGET]}, ["dev"]),
    "one directory for each kind": ({"apps": [SMALL], "budgets": [BUDGET]}, ["budgets"]),
    "kinds below environments": ({"dev/apps": [SMALL], "prod/apps": [LARGE], "prod/budgets": [BUDGET]}, []),
    "environments below kinds": (
        {"apps/dev": [SMALL], "apps/prod": [LARGE], "budgets/dev": [BUDGET], "budgets/prod": [BUDGET]},
        ["budgets/dev"],
    ),
    "nested environments": (
        {"dev": [LARGE], "prod": [BUDGET], "prod/eu": [LARGE], "prod/us": [SMALL]},
        ["prod"],
    ),
    "parent and child": ({".": [LARGE, BUDGET], "dev": [SMALL]}, []),
    "shared budget": ({"a": [SMALL], "b": [SMALL], "c": [LARGE], "shared": [BUDGET]}, ["shared"]),
    "shared workload": (
        {"base": [AUTOSCALED], "dev": [BUDGET], "prod": [BUDGET, build_autoscaler(minReplicas=2)]},
        ["dev"],
    ),
    "shared claim": (
        {"base": [build_claim("ReadWriteOnce")], "a": [WITH_CLAIM], "b": [WITH_CLAIM]},
        ["a", "b"],
    ),
    "shared template": ({"base": [AUTOSCALED, BUDGET], "dev": [ROLLOUT], "prod": [ROLLOUT]}, []),
    "budgets with different names": (
        {"dev": [LARGE, BUDGET], "prod": [LARGE, build_budget({"name": "other"}, minAvailable=1)]},
        [],
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(tmp_path, monkeypatch, layout):
    monkeypatch.chdir(tmp_path)
    objects_by_directory, expected_directories = LAYOUTS[layout]
    for directory, objects in objects_by_directory.items():
        write_manifest(tmp_path / directory / "web.yaml", *objects)
    findings = get_findings(run_check(".", "--json"))
    assert [str(Path(finding["file"]).parent) for finding in findings] == expected_directories


def test_unrelated_shared_objects_are_evaluated_once(tmp_path):
    for index in range(10):
        write_manifest(tmp_path / f"environment-{index}/web.yaml", SMALL)
        write_manifest(tmp_path / f"shared/{index}.yaml", build_deployment(metadata={"name": f"web-{index}"}))
    environments = split_environments(Sources([str(tmp_path)], "default").objects_by_directory)
    assert sum(map(len, environments)) == 20
