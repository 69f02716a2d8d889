"""Substitutes for the `python:VERSION-slim` images: Debian from debootstrap, and Python from conda-forge."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.lab.commands import run_command
from benchmarks.lab.image_store import ImageStore

_DEBIAN_IMAGE = "localhost/debian:bookworm"
_CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
_ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/sbin:/usr/bin",
    "PIP_CERT": _CA_BUNDLE,
    "SSL_CERT_FILE": _CA_BUNDLE,
}
_BASE_IMAGE_LOCK = threading.Lock()
"""The base images share a parent, and micromamba's package cache."""


def ensure_python_image(store: ImageStore, version: str) -> str:
    """Return the name of the base image for Python `version`, after building it if `store` lacks it."""
    image = f"localhost/python:{version}"
    with _BASE_IMAGE_LOCK:
        if not store.has_image(image):
            _build_python_image(store, image, version)
    return image


def _build_python_image(store: ImageStore, image: str, version: str) -> None:
    if not store.has_image(_DEBIAN_IMAGE):
        _build_debian_image(store)
    with _create_image(store, image, parent=_DEBIAN_IMAGE) as root:
        prefix = root / "usr/local"
        shutil.rmtree(prefix)
        run_command(
            *(
                "micromamba",
                "create",
                "--yes",
                "--always-copy",
                "--override-channels",
                "--channel=conda-forge",
            ),
            *(f"--prefix={prefix}", "--relocate-prefix=/usr/local", f"python={version}", "pip"),
        )


def _build_debian_image(store: ImageStore) -> None:
    with _create_image(store, _DEBIAN_IMAGE, parent="scratch") as root:
        # With iptables here, a rebuild of the toolbox image installs nothing.
        options = ["--variant=minbase", "--include=iptables"]
        run_command("unshare", "--mount", "debootstrap", *options, "bookworm", root)
        for unused_directory in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale"):
            shutil.rmtree(root / unused_directory)
        # Builds must trust the package mirror that the host trusts.
        ca_bundle = Path(f"{root}{_CA_BUNDLE}")
        ca_bundle.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(_CA_BUNDLE, ca_bundle)


@contextmanager
def _create_image(store: ImageStore, image: str, parent: str) -> Iterator[Path]:
    """Yield a writable root filesystem, and commit it as `image` if the block succeeds."""
    container = store.run_buildah("from", "--pull-never", parent)
    try:
        yield Path(store.run_buildah("mount", container))
        store.run_buildah(
            "config", *(f"--env={key}={value}" for key, value in _ENVIRONMENT.items()), container
        )
        store.run_buildah("commit", "--quiet", container, image)
    finally:
        store.run_buildah("rm", container)
