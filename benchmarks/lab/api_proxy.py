"""Reads from the API server through one `kubectl proxy`, which saves each poll the start of a process."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from benchmarks.lab.commands import CommandError


@contextmanager
def open_api_client(context: str, namespace: str) -> Iterator[httpx.Client]:
    """Yield a client whose paths are relative to the core resources of `namespace`."""
    with tempfile.TemporaryDirectory() as directory:
        socket_path = f"{directory}/proxy"
        command = ["kubectl", f"--context={context}", "proxy", f"--unix-socket={socket_path}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as proxy:
            try:
                assert proxy.stdout
                if not proxy.stdout.readline():  # it prints one line once it listens
                    raise CommandError(f"kubectl proxy did not start for the context {context}")
                with httpx.Client(
                    transport=httpx.HTTPTransport(uds=socket_path, verify=False),
                    base_url=f"http://localhost/api/v1/namespaces/{namespace}",
                    timeout=60,
                ) as client:
                    yield client
            finally:
                proxy.kill()
