"""The two source trees under test: the working tree, and the previous release in git's history."""

import tempfile
from pathlib import Path

from benchmarks.lab.commands import run_command

REPOSITORY_ROOT = Path(__file__).parents[2]
MANIFESTS_DIRECTORY = REPOSITORY_ROOT / "manifests"
CHART_DIRECTORY = MANIFESTS_DIRECTORY / "chart"

PREVIOUS_RELEASE_VERSION = "0.1.0"
PREVIOUS_RELEASE_COMMIT = "d3584c607db9561225936cc478d96bc3c7ca98fb"


def extract_previous_release(output_directory: Path, *paths: str) -> None:
    """Extract `paths`, or the whole tree, from PREVIOUS_RELEASE_COMMIT. A shallow clone lacks that commit."""
    output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
        git = ["git", "-C", REPOSITORY_ROOT]
        run_command(*git, "archive", f"--output={archive.name}", PREVIOUS_RELEASE_COMMIT, *paths)
        run_command("tar", "--extract", f"--file={archive.name}", f"--directory={output_directory}")


def extract_previous_chart(output_directory: Path) -> Path:
    """Extract the previous release's chart under `output_directory`, and return the chart's directory."""
    extract_previous_release(output_directory, "manifests/chart")
    return output_directory / "manifests/chart"
