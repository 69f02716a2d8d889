"""Selection between the kubeconfig files and the pod's service account, with kubectl's precedence."""

import os
from pathlib import Path

from roster.kubernetes.client_config import ClientConfig
from roster.kubernetes.credentials import ConfigError
from roster.kubernetes.service_account import build_in_cluster_config, is_in_pod


def load_client_config(kubeconfig_path: str | None = None, context_name: str | None = None) -> ClientConfig:
    """Return the configuration for the values of `--kubeconfig` and `--context`, or raise ConfigError."""
    search_path = os.environ.get("KUBECONFIG") or "~/.kube/config"
    if kubeconfig_path:
        paths = [_expand_path(kubeconfig_path)]
    else:
        candidates = [_expand_path(name) for name in search_path.split(os.pathsep) if name]
        paths = [path for path in candidates if path.exists()]
    if not paths:
        if is_in_pod() and not context_name:
            return build_in_cluster_config()
        detail = f"context {context_name!r} is not defined" if context_name else "there is no service account"
        raise ConfigError(f"cannot use the kubeconfig {search_path}: it does not exist, and {detail}")

    # Imported here to keep the YAML parser out of the daemon's memory.
    from roster.kubernetes.contexts import build_context_config
    from roster.kubernetes.kubeconfig import load_kubeconfig

    kubeconfig = load_kubeconfig(paths)
    try:
        return build_context_config(kubeconfig, context_name)
    except ConfigError as error:
        raise ConfigError(f"cannot use the kubeconfig {kubeconfig_path or search_path}: {error}") from None


def _expand_path(name: str) -> Path:
    # Path.expanduser() raises if the user has no home directory, as in roster's image.
    return Path(os.path.expanduser(name))  # noqa: PTH111
