"""The client configuration that a pod's service account provides."""

import os
from pathlib import Path

from roster.kubernetes.client_config import ClientConfig
from roster.kubernetes.credentials import Credential, CredentialCache, TokenFile, read_text
from roster.kubernetes.tls import TlsConfig
from roster.kubernetes.urls import parse_url

SERVICE_ACCOUNT_DIRECTORY = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def build_in_cluster_config(namespace: str = "") -> ClientConfig:
    """Ignore HTTPS_PROXY: a proxy injected into every pod must not disconnect the daemon from the API."""
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    token_file = TokenFile(SERVICE_ACCOUNT_DIRECTORY / "token", Credential())
    return ClientConfig(
        server=parse_url(f"https://{authority}", "KUBERNETES_SERVICE_HOST:KUBERNETES_SERVICE_PORT"),
        namespace=namespace or get_default_namespace(),
        credentials=CredentialCache(token_file.load_credential),
        tls=TlsConfig(SERVICE_ACCOUNT_DIRECTORY / "ca.crt"),
        is_in_cluster=True,
    )


def is_in_pod() -> bool:
    has_address = all(os.environ.get(f"KUBERNETES_SERVICE_{name}") for name in ("HOST", "PORT"))
    return has_address and (SERVICE_ACCOUNT_DIRECTORY / "token").is_file()


def get_default_namespace() -> str:
    if not is_in_pod():
        return "default"
    path = SERVICE_ACCOUNT_DIRECTORY / "namespace"
    return os.environ.get("POD_NAMESPACE") or (path.is_file() and read_text(path)) or "default"
