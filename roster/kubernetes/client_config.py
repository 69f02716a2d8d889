"""The settings that an API client is created from."""

import httpx
from attrs import Factory, field, frozen

from roster.kubernetes.credentials import CredentialCache
from roster.kubernetes.tls import TlsConfig


@frozen
class ClientConfig:
    server: httpx.URL = field(repr=False)
    namespace: str
    credentials: CredentialCache | None = None
    tls: TlsConfig = Factory(TlsConfig)
    proxy: httpx.URL | None = field(default=None, repr=False)
    impersonation_headers: list[tuple[str, str]] = Factory(list)
    is_in_cluster: bool = False
    """True for the pod's service account, which implies that pod IPs are routable."""
    has_exec_plugin: bool = False
    """True if a request can write a login prompt to stderr."""
