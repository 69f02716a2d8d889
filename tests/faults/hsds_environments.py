"""Python environments with other releases from PyPI, or with an edited copy of the installed HSDS."""

import fcntl
import os
import shutil
import sysconfig
import venv
from pathlib import Path

from benchmarks.lab.commands import run_command
from benchmarks.lab.server_process import ProgramNotFoundError, find_program

PYTHON_VERSIONS = {"0.9.4": "3.10", "1.0.0": "3.11", "1.0.1": "3.11", "1.0.2": "3.11", "1.0.3": "3.11"}
"""The oldest that each release supports. bitshuffle has no wheel for a newer one."""


def install_hsds_release(version):
    """Return the interpreter of an environment that has the release."""
    # The oldest that 0.9.4 allows. The newest cannot connect through the aiohttp that 0.9.4 pins.
    pins = ["aiobotocore==2.13.0"] if version == "0.9.4" else []
    return str(install_packages(PYTHON_VERSIONS[version], f"hsds=={version}", *pins) / "python")


def install_packages(python_version, *requirements):
    """Return the program directory of an environment that has `requirements`. It is kept for later runs."""
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "roster-tests")
    cache_directory.mkdir(parents=True, exist_ok=True)
    directory = cache_directory / "-".join([python_version, *requirements]).replace("==", "-")
    python, marker = directory / "bin/python", directory / "installed"
    with Path(f"{directory}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # `python` is a link to an interpreter that may have been removed since.
        if not (marker.exists() and python.exists()):
            uv = [find_program("uv"), "--no-python-downloads"]
            found = run_command(
                *uv, "python", "find", "--system", "--no-project", python_version, check=False
            )
            if found.returncode:
                raise ProgramNotFoundError(f"the program python{python_version} is not on PATH")
            shutil.rmtree(directory, ignore_errors=True)
            run_command(*uv, "venv", "--no-project", f"--python={found.stdout.strip()}", directory)
            run_command(*uv, "pip", "install", f"--python={python}", "--only-binary=:all:", *requirements)
            marker.touch()
    return python.parent


def copy_installed_hsds(directory, module_name, original, replacement):
    """Return an interpreter whose HSDS has each `original` in one module replaced."""
    venv.create(directory, symlinks=True)
    installed_packages = Path(sysconfig.get_path("purelib"))
    (packages,) = directory.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(str(installed_packages))
    shutil.copytree(installed_packages / "hsds", packages / "hsds")
    module_path = packages / "hsds" / f"{module_name}.py"
    source = module_path.read_text()
    assert original in source
    module_path.write_text(source.replace(original, replacement))
    return str(directory / "bin/python")
