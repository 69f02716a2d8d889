"""Installs headless HSDS from the example manifests: stock, or with roster in `observe` mode."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from benchmarks.lab.commands import run_command
from benchmarks.lab.images import DEFAULT_HSDS_VERSION
from benchmarks.lab.namespace import NamespaceFixture
from benchmarks.lab.sources import MANIFESTS_DIRECTORY

STOCK_BASE = MANIFESTS_DIRECTORY / "observe/hsds"
OBSERVE_BASE = MANIFESTS_DIRECTORY / "observe"


def install_headless(
    namespace: NamespaceFixture,
    base: Path,
    replicas: int = 1,
    hsds_version: str = DEFAULT_HSDS_VERSION,
    settings: Mapping[str, object] | None = None,
    roster_image: str | None = None,
    **overlay: object,
) -> None:
    """Apply `base`. `settings` are HSDS's environment variables, `overlay` other kustomization fields."""
    literals = [f"{name}={value}" for name, value in (settings or {}).items()]
    images = {
        "hdfgroup/hsds": namespace.images.get_hsds_image(hsds_version),
        "roster": roster_image or namespace.images.roster,
    }
    with tempfile.TemporaryDirectory() as directory:
        kustomization = {
            "resources": [os.path.relpath(base, directory)],
            "replicas": [{"name": "hsds", "count": replicas}],
            "configMapGenerator": [{"name": "hsds-settings", "behavior": "merge", "literals": literals}],
            "images": [
                {"name": name, "newName": image.rpartition(":")[0], "newTag": image.rpartition(":")[2]}
                for name, image in images.items()
            ],
        }
        Path(directory, "kustomization.yaml").write_text(json.dumps(kustomization | overlay))
        namespace.apply_manifests(run_command("kustomize", "build", directory).stdout)
