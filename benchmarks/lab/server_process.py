"""A server process that can be stopped, started again and frozen, and that does not outlive its parent."""

import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_STOP_TIMEOUT = 30
_LOG_TAIL_LINE_COUNT = 20


class ProgramNotFoundError(RuntimeError):
    """A required program is not on PATH."""


class ServerExitedError(RuntimeError):
    """A server exited without having been stopped."""


def find_program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise ProgramNotFoundError(f"the program {name} is not on PATH")


class ServerProcess:
    """Starts `command` in `directory`, and appends its output to `server.log` there."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], directory: Path) -> None:
        self._name, self._log_path = command[0], directory / "server.log"
        arguments = [find_program("setpriv"), "--pdeathsig=KILL", find_program(self._name), *command[1:]]
        # The kernel sends that signal when the spawning thread ends, so the process gets its own thread.
        self._parent_thread = ThreadPoolExecutor(1)
        with self._log_path.open("ab") as log:
            self._process = self._parent_thread.submit(
                subprocess.Popen,
                arguments,
                # No cloud credential, proxy setting or user configuration is inherited.
                env={"PATH": os.environ["PATH"], "HOME": str(directory), **environment},
                cwd=directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            ).result()

    @property
    def pid(self) -> int:
        return self._process.pid

    def send_signal(self, signal_number: signal.Signals) -> None:
        self._process.send_signal(signal_number)

    def stop(self, signal_number: signal.Signals) -> None:
        try:
            self.send_signal(signal_number)
            self.send_signal(signal.SIGCONT)
            self._process.wait(_STOP_TIMEOUT)
        finally:
            self._process.kill()
            self._process.wait()
            self._parent_thread.shutdown()

    def require_running(self) -> None:
        if (status := self._process.poll()) is not None:
            raise ServerExitedError(f"{self._name} exited with status {status}:\n{self.read_log_tail()}")

    def read_log_tail(self) -> str:
        return "\n".join(self._log_path.read_text(errors="replace").splitlines()[-_LOG_TAIL_LINE_COUNT:])
