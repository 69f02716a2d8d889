"""buildah's image store in the lab's directory, and the export of its images to containerd."""

import hashlib
import json
import tarfile
import tempfile
from collections.abc import Collection
from pathlib import Path

from attrs import frozen

from benchmarks.lab.commands import run_command


@frozen
class ImageStore:
    lab_directory: Path

    def run_buildah(self, *arguments: object) -> str:
        storage = ["--root", self.lab_directory / "images", "--runroot", self.lab_directory / "images.run"]
        return run_command("buildah", *storage, *arguments).stdout.strip()

    def has_image(self, image: str) -> bool:
        return image in self.run_buildah("images", "--format={{.Name}}:{{.Tag}}").split()

    def export_image(self, image: str, archive_path: Path, excluded_digests: Collection[str]) -> None:
        """Write an OCI archive without the layers in `excluded_digests`, which the importer already has."""
        with (
            tempfile.TemporaryDirectory(dir=self.lab_directory) as name,
            tarfile.open(archive_path, "w") as archive,
        ):
            directory = Path(name)
            # buildah's `oci:` transport compresses every layer, even with --disable-compression.
            self.run_buildah(
                "push", "--quiet", "--disable-compression", "--format=oci", image, f"dir:{directory}"
            )
            manifest_bytes = (directory / "manifest.json").read_bytes()
            manifest, manifest_hash = json.loads(manifest_bytes), hashlib.sha256(manifest_bytes).hexdigest()
            archive.add(directory / "manifest.json", f"blobs/sha256/{manifest_hash}")

            layer_digests = {layer["digest"] for layer in manifest["layers"]}.difference(excluded_digests)
            for digest in [manifest["config"]["digest"], *layer_digests]:
                blob_hash = digest.removeprefix("sha256:")
                archive.add(directory / blob_hash, f"blobs/sha256/{blob_hash}")

            descriptor = {
                "mediaType": "application/vnd.oci.image.manifest.v1+json",
                "digest": f"sha256:{manifest_hash}",
                "size": len(manifest_bytes),
                "annotations": {"io.containerd.image.name": image},
            }
            metadata_files = {
                "index.json": {"schemaVersion": 2, "manifests": [descriptor]},
                "oci-layout": {"imageLayoutVersion": "1.0.0"},
            }
            for file_name, content in metadata_files.items():
                (directory / file_name).write_text(json.dumps(content))
                archive.add(directory / file_name, file_name)
