"""The CPU time of `roster check`, from start to exit, beside the previous release and as the input grows.

usage: python -m benchmarks.check
"""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks.lab.sources import PREVIOUS_RELEASE_VERSION, REPOSITORY_ROOT, extract_previous_release
from benchmarks.tables import format_table, format_verdict

SIZES = (1_000, 10_000)
RUN_COUNT = 5
MAX_GROWTH = 1.2  # Of the time for each workload, from the first size to the last.
NAME = "NAME"


def build_container(name: str, port: int) -> dict[str, object]:
    return {
        "name": name,
        "image": "hdfgroup/hsds:1.0.3",
        "command": [f"hsds-{name}"],
        "env": [{"name": f"SETTING_{n}", "value": str(n)} for n in range(4)],
        "ports": [{"name": name, "containerPort": port}],
        "resources": {"requests": {"cpu": "100m", "memory": "1Gi"}},
        "readinessProbe": {"exec": {"command": ["hsds-node-state"]}, "timeoutSeconds": 5},
        "livenessProbe": {"tcpSocket": {"port": name}},
        "lifecycle": {"preStop": {"sleep": {"seconds": 5}}},
    }


def build_manifests() -> list[dict[str, object]]:
    """One fault, in the budget, so that each selector must be matched for the count to come out right."""
    labels = {"part-of": "hsds", "app": NAME}
    pod = {
        "terminationGracePeriodSeconds": 60,
        "containers": [build_container("sn", 5101), build_container("dn", 6101)],
    }
    specs = {
        ("apps/v1", "Deployment"): {
            "replicas": 2,
            "selector": {"matchLabels": labels},
            "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
        ("v1", "Service"): {"selector": labels, "ports": [{"port": 5101}]},
        ("policy/v1", "PodDisruptionBudget"): {"minAvailable": 2, "selector": {"matchLabels": labels}},
    }
    return build_objects(specs, NAME)


def build_objects(specs: dict[tuple[str, str], dict[str, object]], name: str) -> list[dict[str, object]]:
    return [
        {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
        for (version, kind), spec in specs.items()
    ]


def build_faulty_manifests() -> list[dict[str, object]]:
    """A fault for each of six rules. The budget and the Service each select every workload."""
    deployment, service, _ = json.loads(json.dumps(build_manifests()))
    pod = deployment["spec"]["template"]["spec"]
    pod["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": NAME}}]
    for container in pod["containers"]:
        container |= {"image": "hdfgroup/hsds:1.0.0", "lifecycle": None}
    selector = {"part-of": "hsds"}
    service["spec"] = {"selector": selector, "ports": [{"port": 80, "targetPort": "http"}]}
    specs = {
        ("v1", "PersistentVolumeClaim"): {"accessModes": ["ReadWriteOnce"]},
        ("autoscaling/v2", "HorizontalPodAutoscaler"): {"scaleTargetRef": {"name": NAME}, "minReplicas": 2},
        ("policy/v1", "PodDisruptionBudget"): {"maxUnavailable": 1, "selector": {"matchLabels": selector}},
    }
    return [deployment, service, *build_objects(specs, NAME)]


def write_input(directory: Path, manifests: list[dict[str, object]], size: int) -> Path:
    # JSON drops the aliases.
    template = yaml.safe_dump_all(json.loads(json.dumps(manifests)), explicit_start=True)
    path = directory / "manifests.yaml"
    path.write_text("".join(template.replace(NAME, f"hsds-{n}") for n in range(size)))
    return path


def measure_check(source_tree: Path, path: Path, finding_count: int) -> tuple[float, float]:
    """CPU seconds, and peak MiB."""
    command = [sys.executable, "-c", "from roster.cli import main; main()", "check", "--json", path]
    with subprocess.Popen(command, cwd=source_tree, stdout=subprocess.PIPE) as process:
        assert process.stdout
        actual_count = sum(line.lstrip().startswith(b'"rule":') for line in process.stdout)
        _, _, usage = os.wait4(process.pid, 0)
    assert actual_count == finding_count, actual_count
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    rows, medians = [], {}
    with tempfile.TemporaryDirectory() as directory:
        extract_previous_release(previous_tree := Path(directory, "previous"), "roster")
        for tree in previous_tree, REPOSITORY_ROOT:
            compileall.compile_dir(tree / "roster", quiet=1)
        inputs = [
            (
                "one fault",
                build_manifests(),
                lambda size: size,
                {PREVIOUS_RELEASE_VERSION: previous_tree, "current": REPOSITORY_ROOT},
            ),
            # The first budget overlaps no earlier one.
            ("six faults", build_faulty_manifests(), lambda size: 6 * size - 1, {"current": REPOSITORY_ROOT}),
        ]
        for name, manifests, count_findings, trees in inputs:
            for size in SIZES:
                path = write_input(Path(directory), manifests, size)
                # The versions alternate, so that a change in load affects both.
                runs = [
                    {
                        version: measure_check(tree, path, count_findings(size))
                        for version, tree in trees.items()
                    }
                    for _ in range(RUN_COUNT)
                ]
                for version in trees:
                    times, memory = zip(*(run[version] for run in runs), strict=True)
                    medians[name, version, size] = median = statistics.median(times)
                    time_range = f"{min(times):.2f} to {max(times):.2f} s"
                    rows.append(
                        [name, f"{size:,}", version, f"{median:.2f} s", time_range, f"{max(memory):.0f} MiB"]
                    )
    print(
        format_table(
            ["input", "workloads", "version", f"median CPU time of {RUN_COUNT}", "range", "peak memory"], rows
        )
    )
    small, large = SIZES
    ratio = medians["one fault", "current", large] / medians["one fault", PREVIOUS_RELEASE_VERSION, large]
    growth = medians["six faults", "current", large] / medians["six faults", "current", small]
    print(f"\nNo slower than {PREVIOUS_RELEASE_VERSION}: {format_verdict(ratio <= 1)} ({ratio:.2f} times).")
    print(f"Linear: {format_verdict(growth <= MAX_GROWTH * large / small)} ({growth:.1f} times).")


if __name__ == "__main__":
    main()
