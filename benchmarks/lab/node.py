"""Starts, enters and stops the lab's nodes: node 0 from the host, and the others from inside node 0."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from benchmarks.lab.boot import NODE_NAMES
from benchmarks.lab.commands import run_command
from roster.loopback.waiting import WaitTimeoutError, wait_until_sync

LAB_DIRECTORY_VARIABLE = "ROSTER_LAB"

_NAMESPACE_FLAGS = ["--mount", "--pid", "--uts", "--ipc"]
"""boot.py creates the network namespace itself."""
_BOOT_SCRIPT = Path(__file__).with_name("boot.py")
_BOOT_TIMEOUT, _STOP_TIMEOUT = 120, 30


class Node:
    def __init__(self, lab_directory: Path, index: int = 0) -> None:
        self.name, self._lab_directory, self._index = NODE_NAMES[index], lab_directory, index
        self._state_directory = lab_directory / "node" / (self.name if index else "")

    def find_init_pid(self) -> int | None:
        """Return the PID of the node's init process, or None if the node is down."""
        with suppress(FileNotFoundError, ValueError):
            parent_pid = int((self._state_directory / "unshare.pid").read_text())
            pid = int(Path(f"/proc/{parent_pid}/task/{parent_pid}/children").read_text())
            # PIDs are reused.
            if Path(f"/proc/{pid}/cwd").samefile(self._state_directory):
                return pid
        return None

    def require_init_pid(self) -> int:
        if not (pid := self.find_init_pid()):
            raise click.ClickException(f"the lab in {self._lab_directory} is not up")
        return pid

    def start(self) -> None:
        """Node 0 starts an empty cluster. Any other keeps its disk, as in a reboot."""
        if self.find_init_pid():
            raise click.ClickException(f"the lab in {self._lab_directory} is already up")
        if not self._index:
            shutil.rmtree(self._state_directory, ignore_errors=True)
        self._state_directory.mkdir(parents=True, exist_ok=True)
        ready_file = self._state_directory / "ready"
        ready_file.unlink(missing_ok=True)
        flags = [*_NAMESPACE_FLAGS, "--fork", "--kill-child", "--mount-proc"]
        with (self._state_directory / "boot.log").open("w") as log:
            unshare = subprocess.Popen(
                # -P keeps the script's directory, whose modules could shadow others, off sys.path.
                ["unshare", *flags, sys.executable, "-P", _BOOT_SCRIPT, str(self._index)],
                cwd=self._state_directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        (self._state_directory / "unshare.pid").write_text(str(unshare.pid))
        with suppress(WaitTimeoutError):
            wait_until_sync(lambda: ready_file.exists() or unshare.poll() is not None, _BOOT_TIMEOUT)
        if not ready_file.exists():
            unshare.kill()
            raise click.ClickException(f"the node did not start: see {self._state_directory}/*.log")

    def build_nsenter_command(self, *command: str) -> list[str]:
        nsenter = [
            "nsenter",
            f"--target={self.require_init_pid()}",
            "--net",
            *_NAMESPACE_FLAGS,
            f"--wdns={Path.cwd()}",
        ]
        environment = [f"KUBECONFIG={self._state_directory}/kubeconfig", "CONTAINERD_NAMESPACE=k8s.io"]
        return [*nsenter, "env", *environment, f"{LAB_DIRECTORY_VARIABLE}={self._lab_directory}", *command]

    def run_ctr(self, *arguments: str) -> str:
        address = self._state_directory / "root/run/containerd/containerd.sock"
        return run_command("ctr", f"--address={address}", "--namespace=k8s.io", *arguments).stdout

    @contextmanager
    def drop_packets(self) -> Iterator[None]:
        """Partition this node, and its pods, from every other while the block runs."""

        def update_rules(action: str) -> None:
            for chain, option in [("PREROUTING", "--in-interface"), ("POSTROUTING", "--out-interface")]:
                run_command(
                    "iptables", "--wait", "--table=mangle", action, chain, option, self.name, "--jump", "DROP"
                )

        update_rules("--insert")
        try:
            yield
        finally:
            update_rules("--delete")

    def stop(self) -> None:
        """Kill the init process; the kernel then kills the rest of its PID namespace."""
        if pid := self.find_init_pid():
            os.kill(pid, signal.SIGKILL)
            wait_until_sync(lambda: not Path(f"/proc/{pid}").exists(), _STOP_TIMEOUT)


def require_lab_node() -> None:
    if socket.gethostname() != NODE_NAMES[0]:
        raise click.UsageError(
            "this needs the lab's network namespace: run it under `python -m benchmarks.lab exec`"
        )


def list_worker_nodes(lab_directory: Path) -> list[Node]:
    return [Node(lab_directory, index) for index in range(1, len(NODE_NAMES))]
