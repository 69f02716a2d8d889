"""Packs the agent into the state directory, from which HSDS's containers run it."""

import io
import zipfile
from pathlib import Path

import roster.agent

ARCHIVE_NAME = "agent.pyz"
PACKAGE_NAME = "roster_agent"


def install_agent(directory: Path) -> Path:
    """Write the archive atomically, because the nodes start as soon as it exists."""
    source_directory = Path(roster.agent.__file__).parent
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("__main__.py"), f"from {PACKAGE_NAME}.main import main\n\nmain()\n")
        for source in sorted(source_directory.rglob("*.py")):
            name = f"{PACKAGE_NAME}/{source.relative_to(source_directory).as_posix()}"
            archive.writestr(zipfile.ZipInfo(name), source.read_bytes())
    path = directory / ARCHIVE_NAME
    if not (path.exists() and path.read_bytes() == buffer.getvalue()):
        temporary_path = path.with_suffix(".new")
        temporary_path.write_bytes(buffer.getvalue())
        temporary_path.chmod(0o644)
        temporary_path.replace(path)
    return path
