"""The credentials and impersonation headers of a kubeconfig user."""

from base64 import b64encode
from functools import partial
from typing import Any
from urllib.parse import quote

from roster.kubernetes.credentials import (
    ConfigError,
    Credential,
    CredentialLoader,
    PemSource,
    TokenFile,
    format_bearer_token,
)
from roster.kubernetes.exec_plugin import ExecPlugin
from roster.kubernetes.kubeconfig import Cluster, Entry, User
from roster.kubernetes.oidc import load_oidc_credential


def create_credential_loader(entry: Entry[User], cluster: Entry[Cluster]) -> CredentialLoader:
    """As in kubectl, a token, a password or a client certificate takes precedence over `exec`."""
    user = entry.value
    certificate = get_pem_source(
        entry, "client-certificate", user.client_certificate, user.client_certificate_data
    )
    key = get_pem_source(entry, "client-key", user.client_key, user.client_key_data)
    if certificate and not key:
        raise ConfigError("client-certificate requires client-key or client-key-data")
    if user.exec and user.auth_provider:
        raise ConfigError("exec and auth-provider are both set")
    authorization = user.token and format_bearer_token(user.token, "token")
    if user.username:
        if user.token or user.token_file:
            raise ConfigError("username and a token are both set")
        authorization = "Basic " + b64encode(f"{user.username}:{user.password}".encode()).decode()
    credential = Credential(authorization, certificate, key)

    if user.token_file:
        return TokenFile(entry.resolve_path(user.token_file), credential).load_credential
    if user.exec and not (authorization or certificate):
        return ExecPlugin(user.exec, entry, cluster).load_credential
    if user.auth_provider and not authorization:
        if (name := user.auth_provider.name) != "oidc":
            raise ConfigError(f"auth-provider {name!r} was removed from kubectl; use an exec plugin")
        return partial(load_oidc_credential, entry, credential)

    async def get_static_credential() -> Credential:
        return credential

    return get_static_credential


def build_impersonation_headers(user: User) -> list[tuple[str, str]]:
    headers = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    headers += [
        ("Impersonate-Extra-" + quote(key, safe="!#$&'*+^`|"), value)
        for key, values in user.as_user_extra.items()
        for value in values
    ]
    if user.as_user:
        return [("Impersonate-User", user.as_user), *headers]
    if headers:
        raise ConfigError("as-uid, as-groups and as-user-extra require as")
    return []


def get_pem_source(entry: Entry[Any], key: str, path: str, data: bytes) -> PemSource | None:
    """Return the value of `key` (`path`) or of `key`-data (`data`)."""
    if path and data:
        raise ConfigError(f"{key} and {key}-data are both set")
    return entry.resolve_path(path) if path else data or None
