"""One HSDS node as a child process on loopback."""

import json
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import trio

from roster.defaults import LOOPBACK

_LAUNCHER = str(Path(__file__).with_name("launcher.py"))
_LOG_TAIL_LINE_COUNT = 20


class NodeExitedError(Exception):
    """An HSDS node exited although nothing stopped it."""


class NodeProcess:
    def __init__(self, process: trio.Process, description: str, log_path: Path) -> None:
        self.process, self._description, self.log_path = process, description, log_path
        self._is_exit_expected = False

    @classmethod
    async def start(
        cls,
        nursery: trio.Nursery,
        role: str,
        directory: Path,
        settings: Mapping[str, object],
        agent_archive: Path | None,
        python: str = sys.executable,
    ) -> Self:
        """Start the node in `directory`. If it exits by itself, raise NodeExitedError in `nursery`."""
        log_path = directory / f"{role}.log"
        agent_arguments = [str(agent_archive)] if agent_archive else []
        with log_path.open("ab") as log:
            process = await trio.lowlevel.open_process(
                [python, "-I", "-u", _LAUNCHER, role, json.dumps(settings), *agent_arguments],
                # Nothing is inherited, so that no cloud credential can reach HSDS.
                env={"KUBERNETES_SERVICE_HOST": LOOPBACK, "OPENBLAS_NUM_THREADS": "1"},
                cwd=directory,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        node = cls(process, f"the {role} of {directory.name}", log_path)
        nursery.start_soon(node._supervise)
        return node

    def freeze(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    async def terminate(self, grace_period: float) -> None:
        """Send SIGTERM, and SIGKILL after `grace_period` seconds."""
        self._is_exit_expected = True
        self.process.terminate()
        with trio.move_on_after(grace_period):
            await self.process.wait()
        await self.kill()

    async def kill(self) -> None:
        self._is_exit_expected = True
        self.process.kill()
        assert self.process.stdin
        with trio.CancelScope(shield=True):
            await self.process.wait()
            await self.process.stdin.aclose()

    async def _supervise(self) -> None:
        """Raising in the nursery cancels every wait that the exit would prolong."""
        return_code = await self.process.wait()
        if self._is_exit_expected:
            return
        log_lines = (await trio.Path(self.log_path).read_text(errors="replace")).splitlines()
        log_tail = "\n".join(log_lines[-_LOG_TAIL_LINE_COUNT:]) or "(empty)"
        raise NodeExitedError(
            f"{self._description} {_describe_exit(return_code)}. The end of its log:\n{log_tail}"
        )


def _describe_exit(return_code: int) -> str:
    if return_code < 0:
        return f"was killed by signal {-return_code} ({signal.strsignal(-return_code)})"
    return f"exited with status {return_code}"
