"""Starts nodes from an agent with one protection removed, to show that a test depends on that protection."""

import zipfile

from roster.adapters.hsds.agent_archive import PACKAGE_NAME
from roster.loopback import local_pod


def mutate_agent(monkeypatch, module_path, original, replacement):
    """Replace `original` in `module_path`, such as "storage/posix.py", for each pod added from now on.

    `original` must occur exactly once. Several calls combine. `monkeypatch.undo()` restores the agent.
    """
    install_agent = local_pod.install_agent

    def install_mutated_agent(directory):
        path, name = install_agent(directory), f"{PACKAGE_NAME}/{module_path}"
        with zipfile.ZipFile(path) as archive:
            sources = {entry: archive.read(entry).decode() for entry in archive.namelist()}
        # Not an AssertionError, which a control would take for the failure that it expects.
        if (count := sources[name].count(original)) != 1:
            raise LookupError(f"{original!r} occurs {count} times in {module_path}, expected once")
        sources[name] = sources[name].replace(original, replacement)
        compile(sources[name], name, "exec")
        with zipfile.ZipFile(path, "w") as archive:
            for entry, source in sources.items():
                archive.writestr(entry, source)
        return path

    monkeypatch.setattr(local_pod, "install_agent", install_mutated_agent)
