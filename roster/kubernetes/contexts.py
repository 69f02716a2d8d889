"""The client configuration that a kubeconfig context provides."""

from pathlib import Path

from roster.kubernetes.client_config import ClientConfig
from roster.kubernetes.credentials import ConfigError, CredentialCache
from roster.kubernetes.kubeconfig import Cluster, Context, Entry, Kubeconfig, User
from roster.kubernetes.service_account import build_in_cluster_config, get_default_namespace, is_in_pod
from roster.kubernetes.tls import TlsConfig
from roster.kubernetes.urls import parse_url, select_proxy
from roster.kubernetes.users import build_impersonation_headers, create_credential_loader, get_pem_source


def build_context_config(kubeconfig: Kubeconfig, context_name: str | None) -> ClientConfig:
    """Use the context's cluster. If it has none, use the pod's service account with its namespace."""
    name = context_name or kubeconfig.current_context
    context = _get_entry(kubeconfig.contexts, "context", name).value if name else Context()
    if context.cluster:
        return _build_cluster_config(kubeconfig, context)
    if is_in_pod():
        return build_in_cluster_config(context.namespace)
    raise ConfigError(
        f"context {name!r} has no cluster" if name else "current-context is not set; pass --context"
    )


def _build_cluster_config(kubeconfig: Kubeconfig, context: Context) -> ClientConfig:
    cluster = _get_entry(kubeconfig.clusters, "cluster", context.cluster)
    user = _get_entry(kubeconfig.users, "user", context.user) if context.user else Entry("", User(), Path())
    server = parse_url(cluster.value.server, f"the server of cluster {cluster.name!r}")
    is_tls = server.scheme == "https"  # kubectl sends no credential in plaintext
    return ClientConfig(
        server=server.copy_with(query=None, fragment=None),
        namespace=context.namespace or get_default_namespace(),
        credentials=CredentialCache(create_credential_loader(user, cluster)) if is_tls else None,
        tls=_build_tls_config(cluster) if is_tls else TlsConfig(),
        proxy=select_proxy(server, cluster.value.proxy_url),
        impersonation_headers=build_impersonation_headers(user.value),
        has_exec_plugin=user.value.exec is not None,
    )


def _build_tls_config(entry: Entry[Cluster]) -> TlsConfig:
    cluster = entry.value
    authority = get_pem_source(
        entry, "certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data
    )
    if authority and cluster.insecure_skip_tls_verify:
        raise ConfigError("insecure-skip-tls-verify and a certificate authority are both set")
    return TlsConfig(authority, cluster.tls_server_name, cluster.insecure_skip_tls_verify)


def _get_entry[T](entries: dict[str, Entry[T]], kind: str, name: str) -> Entry[T]:
    if name not in entries:
        raise ConfigError(f"{kind} {name!r} is not defined")
    return entries[name]
