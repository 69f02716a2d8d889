"""The names of the lab's images, and how each is built."""

import tempfile
from pathlib import Path

from attrs import frozen

from benchmarks.lab.base_images import ensure_python_image
from benchmarks.lab.image_store import ImageStore
from benchmarks.lab.sources import (
    MANIFESTS_DIRECTORY,
    PREVIOUS_RELEASE_VERSION,
    REPOSITORY_ROOT,
    extract_previous_release,
)

HSDS_VERSIONS = ("1.0.3", "1.0.0", "0.9.4")
DEFAULT_HSDS_VERSION = HSDS_VERSIONS[0]

_LAB_SOURCE_DIRECTORY = Path(__file__).parent
_ROSTER_PYTHON_VERSION, _HSDS_PYTHON_VERSION, _DYNAMO_PYTHON_VERSION = "3.15", "3.12", "3.14"


@frozen
class ImageNames:
    roster: str = "localhost/roster:test"
    toolbox: str = "localhost/toolbox:test"
    previous_roster: str = f"localhost/roster:{PREVIOUS_RELEASE_VERSION}"
    hsds_repository: str = "localhost/hsds"
    dynamo: str = "localhost/dynamo-mocker:1.6.1"

    def get_hsds_image(self, version: str = DEFAULT_HSDS_VERSION) -> str:
        return f"{self.hsds_repository}:{version}"


LAB_IMAGES = ImageNames()
BUILD_CHAINS = (
    (LAB_IMAGES.roster, LAB_IMAGES.toolbox),
    tuple(map(LAB_IMAGES.get_hsds_image, HSDS_VERSIONS)),
    (LAB_IMAGES.previous_roster,),
    (LAB_IMAGES.dynamo,),
)
"""The images of a chain share layers, so they are built in order."""
WORKER_IMAGES = (LAB_IMAGES.roster, LAB_IMAGES.toolbox, LAB_IMAGES.get_hsds_image())
"""What the nodes other than the first get. The toolbox image is also every pod's sandbox."""


def build_image(store: ImageStore, image: str) -> None:
    """Build `image`, from BUILD_CHAINS. The toolbox is built on the stored roster image."""

    def build(base_image: str, context_directory: Path, *options: str) -> None:
        store.run_buildah(
            *("build", "--layers", "--isolation=chroot", "--pull-never", f"--tag={image}"),
            *(f"--build-arg=BASE={base_image}", *options, context_directory),
        )

    match image:
        case LAB_IMAGES.roster:
            build(ensure_python_image(store, _ROSTER_PYTHON_VERSION), REPOSITORY_ROOT)
        case LAB_IMAGES.toolbox:
            dockerfile = _LAB_SOURCE_DIRECTORY / "toolbox.Dockerfile"
            build(LAB_IMAGES.roster, _LAB_SOURCE_DIRECTORY, f"--file={dockerfile}")
        case LAB_IMAGES.previous_roster:
            with tempfile.TemporaryDirectory() as directory:
                extract_previous_release(Path(directory))
                # That release supports this version too, which saves a third base image.
                build(ensure_python_image(store, _HSDS_PYTHON_VERSION), Path(directory))
        case LAB_IMAGES.dynamo:
            base_image = ensure_python_image(store, _DYNAMO_PYTHON_VERSION)
            build(base_image, MANIFESTS_DIRECTORY / "examples/dynamo/image")
        case _:
            dockerfile = _LAB_SOURCE_DIRECTORY / "hsds.Dockerfile"
            options = [f"--file={dockerfile}", f"--build-arg=VERSION={image.rpartition(':')[2]}"]
            build(ensure_python_image(store, _HSDS_PYTHON_VERSION), _LAB_SOURCE_DIRECTORY, *options)
