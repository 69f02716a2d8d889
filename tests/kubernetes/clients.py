"""kubectl and roster behind one interface, so that one test makes the same assertions about both."""

import os
import shlex
import socket
import subprocess
from functools import cache, partial

import pytest
import trio
import yaml
from click.testing import CliRunner

from roster.cli.group import roster
from tests.fakes.api import get_test_ca
from tests.manifests.rendering import require_tool

SECRET = "s3cr3t"
"""Part of each test credential that must not appear in roster's output."""


class Client:
    def __init__(self, home, monkeypatch):
        self.home, self._monkeypatch = home, monkeypatch
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(home)}

    def write_file(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = yaml.safe_dump(content) if isinstance(content, dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    def write_kubeconfig(self, content):
        return self.write_file(".kube/config", content)

    def write_script(self, name, body):
        path = self.write_file(name, f"#!/bin/sh\n{body}\n")
        (self.home / name).chmod(0o755)
        return path

    def mount_service_account(self, api):
        self.write_file("serviceaccount/token", "token-pod")
        self.write_file("serviceaccount/namespace", "pod-namespace")
        self.write_file("serviceaccount/ca.crt", get_test_ca().cert_pem.bytes())
        self.environment |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(api.port)}

    async def list_pods(self, api, *args, **variables):
        """Return the request that `api` received."""
        is_success, output = await self.run_command(args, variables)
        assert is_success, output
        (request,) = api.requests
        return request

    async def get_error(self, api, *args, **variables):
        """Return the output of a command that must fail before it sends a request."""
        is_success, output = await self.run_command(args, variables)
        assert (is_success, api.requests) == (False, []), output
        return output


class Roster(Client):
    def mount_service_account(self, api):
        super().mount_service_account(api)
        directory = self.home / "serviceaccount"
        self._monkeypatch.setattr("roster.kubernetes.service_account.SERVICE_ACCOUNT_DIRECTORY", directory)

    def add_host_alias(self, name):
        resolve = socket.getaddrinfo
        self._monkeypatch.setattr(
            socket,
            "getaddrinfo",
            lambda host, *args, **kwargs: resolve(
                "127.0.0.1" if host in (name, name.encode()) else host, *args, **kwargs
            ),
        )

    async def run_command(self, args, variables):
        environment = dict.fromkeys(os.environ) | self.environment | variables
        args = ["status", "--selector=app=test", *args]
        invoke = partial(CliRunner().invoke, roster, args, env=environment, catch_exceptions=False)
        result = await trio.to_thread.run_sync(invoke)
        assert SECRET not in result.output
        is_success = "no pod matches" in result.output
        assert result.exit_code == (1 if is_success else 2), result.output
        return is_success, result.output


class Kubectl(Client):
    """Files at fixed paths are provided in a private mount namespace."""

    def __init__(self, home, monkeypatch):
        require_tool("kubectl")
        super().__init__(home, monkeypatch)
        self._mount_commands = []

    def mount_service_account(self, api):
        super().mount_service_account(api)
        parent = "/var/run/secrets/kubernetes.io"
        self._mount_commands += [
            ["mount", "-t", "tmpfs", "none", "/var/run"],
            ["mkdir", "-p", parent],
            ["ln", "-s", str(self.home / "serviceaccount"), parent],
        ]

    def add_host_alias(self, name):
        hosts_path = self.write_file("hosts", f"127.0.0.1 {name}\n")
        self._mount_commands.append(["mount", "--bind", hosts_path, "/etc/hosts"])

    async def run_command(self, args, variables):
        command = ["kubectl", "get", "pods", *args]
        if self._mount_commands:
            if not has_mount_namespaces():
                pytest.skip("unshare cannot create a mount namespace")
            script = " && ".join(map(shlex.join, [*self._mount_commands, ["exec", *command]]))
            command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
        result = await trio.run_process(
            command, env=self.environment | variables, check=False, capture_stdout=True, capture_stderr=True
        )
        return result.returncode == 0, (result.stdout + result.stderr).decode()


@cache
def has_mount_namespaces():
    command = "unshare --map-root-user --mount mount -t tmpfs none /var/run"
    return subprocess.run(command, shell=True, capture_output=True).returncode == 0
