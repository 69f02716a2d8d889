"""The client of the toolbox pod, which sends requests and injects faults from inside the cluster."""

import inspect
import json
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from benchmarks.lab import toolbox_server
from benchmarks.lab.commands import CommandError
from benchmarks.lab.pod import Pod
from roster.loopback.load_result import LoadResult


class Toolbox:
    def __init__(self, kubectl_flags: Sequence[str]) -> None:
        self._kubectl_flags = kubectl_flags

    def __enter__(self) -> Self:
        # One long-lived exec: a new one takes longer than the handoff phase in which a fault must occur.
        self._server = self._start_python("-c", inspect.getsource(toolbox_server))
        return self

    def __exit__(self, *_: object) -> None:
        self._server.kill()  # after a closed stdin, kubectl sometimes waits a minute for its WebSocket
        self._server.communicate()

    def fetch_path(self, address: str, path: str) -> tuple[int, str]:
        """GET `path` as the admin user. Return the status code, or 0 with no response, and the body."""
        status_code, body = self._call_server(toolbox_server.fetch_url, f"http://{address}{path}")
        return status_code, body

    def kill_container(self, pod: Pod, container: str, signal_number: int = signal.SIGKILL) -> None:
        self._call_server(toolbox_server.signal_container, pod.uid, container, signal_number)

    @contextmanager
    def freeze_container(self, pod: Pod, container: str) -> Iterator[None]:
        self.kill_container(pod, container, signal.SIGSTOP)
        try:
            yield
        finally:
            self.kill_container(pod, container, signal.SIGCONT)

    @contextmanager
    def block_traffic(self, pod: Pod, ips: Sequence[str]) -> Iterator[None]:
        """Drop every packet between `pod` and `ips` while the block runs."""
        self._call_server(toolbox_server.update_drop_rules, pod.uid, "--append", ips)
        try:
            yield
        finally:
            self._call_server(toolbox_server.update_drop_rules, pod.uid, "--delete", ips)

    @contextmanager
    def generate_load(self, *arguments: str) -> Iterator[LoadResult]:
        """Run `roster.loopback.load` with `arguments`, its addresses and options, while the block runs.

        The result is filled in when the block ends.
        """
        result = LoadResult()
        with self._start_python("-m", "roster.loopback.load", *arguments) as process:
            assert process.stdout
            if process.stdout.readline() != "running\n":
                raise CommandError(f"the load generator did not start with the arguments {arguments}")
            yield result
            output, _ = process.communicate()
        if process.returncode:
            raise CommandError(f"the load generator exited with status {process.returncode}")
        result.update_from_json(output)

    def _start_python(self, *arguments: str) -> subprocess.Popen[str]:
        return subprocess.Popen(
            ["kubectl", *self._kubectl_flags, "exec", "--stdin", "toolbox", "--", "python", "-u", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def _call_server(self, function: Callable[..., object], *arguments: object) -> Any:
        assert self._server.stdout
        print(json.dumps([function.__name__, *arguments]), file=self._server.stdin, flush=True)
        response = json.loads(self._server.stdout.readline())
        if "error" in response:
            raise CommandError(f"{function.__name__} failed in the toolbox pod:\n{response['error']}")
        return response["result"]
