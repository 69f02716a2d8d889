"""Runs external commands."""

import shlex
import subprocess


class CommandError(Exception):
    """A command, on the host or in the toolbox pod, failed."""


def run_command(
    *command: object, input: str | None = None, check: bool = True
) -> subprocess.CompletedProcess[str]:
    """Capture the output. With `check`, a non-zero exit status raises CommandError, which includes it."""
    __tracebackhide__ = True
    arguments = list(map(str, command))
    result = subprocess.run(arguments, input=input, capture_output=True, text=True)
    if check and result.returncode:
        raise CommandError(
            f"{shlex.join(arguments)} exited with status {result.returncode}\n{result.stdout}{result.stderr}"
        )
    return result
