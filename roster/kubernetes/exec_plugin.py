"""Credential plugins: the `exec` section of a kubeconfig user."""

import json
import math
import os
import shutil
import subprocess
from base64 import b64encode
from datetime import datetime
from typing import Any

import trio

from roster.kubernetes.credentials import ConfigError, Credential, format_bearer_token, read_bytes
from roster.kubernetes.kubeconfig import Cluster, Entry, ExecConfig, User, parse_yaml, structure

PLUGIN_TIMEOUT = 300.0
"""Seconds. Long enough for a login in a browser."""
MAX_OUTPUT_BYTES = 2**20
API_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
INTERACTIVE_MODES = ("Never", "IfAvailable", "Always")


class ExecPlugin:
    def __init__(self, config: ExecConfig, user: Entry[User], cluster: Entry[Cluster]) -> None:
        if config.api_version not in API_VERSIONS:
            raise ConfigError(f"exec.apiVersion is {config.api_version!r}, not one of {API_VERSIONS}")
        self._mode = config.interactive_mode or ("IfAvailable" if "beta" in config.api_version else "")
        if self._mode not in INTERACTIVE_MODES:
            raise ConfigError(f"exec.interactiveMode is {self._mode!r}, not one of {INTERACTIVE_MODES}")
        self._config, self._cluster = config, cluster
        self._command = str(user.resolve_path(config.command)) if os.sep in config.command else config.command

    async def load_credential(self) -> Credential:
        """Run the plugin. Errors omit its arguments, environment and stdout, which can contain secrets."""
        try:
            with trio.fail_after(PLUGIN_TIMEOUT):
                output = await self._run_process()
            return self._parse_output(output)
        except trio.TooSlowError:
            cause = f"timed out after {PLUGIN_TIMEOUT:g} s"
        except OSError as error:
            cause = error.strerror or type(error).__name__
        except ConfigError as error:
            cause = str(error)
        raise ConfigError(f"the credential plugin {self._config.command} failed: {cause}")

    async def _run_process(self) -> bytes:
        config = self._config
        is_interactive = self._mode != "Never" and os.isatty(0)
        if self._mode == "Always" and not is_interactive:
            raise ConfigError("interactiveMode is Always, but stdin is not a terminal")
        # As in kubectl, a PATH in `env` does not affect the search.
        executable = self._command if os.sep in self._command else shutil.which(self._command)
        if not executable or not await trio.Path(executable).exists():
            raise ConfigError(" ".join(["executable not found.", *config.install_hint.split()]))
        spec: dict[str, Any] = {"interactive": is_interactive}
        if config.provide_cluster_info:
            spec["cluster"] = _build_cluster_info(self._cluster)
        exec_info = json.dumps({"kind": "ExecCredential", "apiVersion": config.api_version, "spec": spec})
        if any("=" in variable.name for variable in config.env):
            raise ConfigError("a name in exec.env contains '='")
        environment = os.environ | {variable.name: variable.value for variable in config.env}

        # stderr is inherited, because login prompts are written to it. Not run_process(): it has no limit
        # on output, and wraps a Ctrl-C at the prompt in an exception group.
        process = await trio.lowlevel.open_process(
            [executable, *config.args],
            stdin=None if is_interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            env=environment | {"KUBERNETES_EXEC_INFO": exec_info},
        )
        assert process.stdout
        output = b""
        try:
            async with process.stdout:
                async for chunk in process.stdout:
                    if len(output := output + chunk) > MAX_OUTPUT_BYTES:
                        raise ConfigError(f"its output exceeds {MAX_OUTPUT_BYTES} bytes")
            if exit_code := await process.wait():
                raise ConfigError(f"exit code {exit_code}")
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()
        return output

    def _parse_output(self, output: bytes) -> Credential:
        try:
            document = parse_yaml(output)
        except ConfigError as error:
            raise ConfigError(f"its output is not an ExecCredential: {error}") from None
        if document.get("apiVersion") != self._config.api_version:
            raise ConfigError(f"its output is not an ExecCredential of {self._config.api_version}")
        if not isinstance(status := document.get("status"), dict):
            raise ConfigError("its output has no status")
        token, certificate, key, expiration = (
            structure(status.get(name) or "", str, f"status.{name}")
            for name in ("token", "clientCertificateData", "clientKeyData", "expirationTimestamp")
        )
        if bool(certificate) != bool(key) or not (token or certificate):
            raise ConfigError("its status needs a token, or both clientCertificateData and clientKeyData")
        try:
            expires_at = datetime.fromisoformat(expiration).timestamp() if expiration else math.inf
        except ValueError:
            raise ConfigError("status.expirationTimestamp is not an RFC 3339 timestamp") from None
        authorization = token and format_bearer_token(token, "status.token")
        return Credential(authorization, certificate.encode() or None, key.encode() or None, expires_at)


def _build_cluster_info(entry: Entry[Cluster]) -> dict[str, Any]:
    cluster = entry.value
    ca_bundle = cluster.certificate_authority_data
    if cluster.certificate_authority:
        ca_bundle = read_bytes(entry.resolve_path(cluster.certificate_authority))
    optional_fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": b64encode(ca_bundle).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    extensions = {extension.name: extension.extension for extension in cluster.extensions}
    plugin_config = {"config": extensions.get("client.authentication.k8s.io/exec")}
    return {key: value for key, value in optional_fields.items() if value} | plugin_config
