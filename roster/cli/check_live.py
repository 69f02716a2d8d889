"""The requests of `roster check --live`."""

from datetime import UTC, datetime

import trio

from roster.check.live import API_GROUP_BY_RESOURCE, OPTIONAL_RESOURCES, NamespaceSnapshot, PodPort
from roster.cli.options import StatusUnavailableError
from roster.kubernetes.api import ApiClient, ApiError
from roster.kubernetes.config import load_client_config
from roster.kubernetes.credentials import ConfigError

MAX_CONNECTIONS = 16
CONNECT_TIMEOUT = 3.0


def inspect_namespace(
    namespace: str | None, context: str | None, kubeconfig: str | None
) -> tuple[NamespaceSnapshot, set[PodPort], ApiError | None]:
    """Return the snapshot, the ports that refuse connections, and any RBAC error for `pods/proxy`."""
    refused_ports: set[PodPort] = set()
    permission_errors: list[ApiError] = []

    async def test_port(api: ApiClient, pod_port: PodPort, limiter: trio.CapacityLimiter) -> None:
        path = api.build_proxy_path(pod_port.pod, pod_port.port, "/")
        try:
            async with limiter:
                await api.send_request("get pods/proxy", path, timeout=CONNECT_TIMEOUT)
        except ApiError as error:
            # The pod's own error responses also raise ApiError, and show that the port is open.
            if f":{pod_port.port}: connect: connection refused" in str(error):
                refused_ports.add(pod_port)
            elif error.status == 403 and '"pods/proxy"' in str(error):
                permission_errors.append(error)

    async def fetch_snapshot_and_test_ports() -> NamespaceSnapshot:
        async with ApiClient(load_client_config(kubeconfig, context), namespace) as api:
            list_responses = {}
            for name, group in API_GROUP_BY_RESOURCE.items():
                try:
                    list_responses[name] = await api.send_request(
                        f"list {name}", api.build_path(name, group=group)
                    )
                except ApiError as error:
                    if name not in OPTIONAL_RESOURCES or error.status not in (403, 404):
                        raise
            if not any(response["items"] for response in list_responses.values()):
                raise StatusUnavailableError(
                    f"namespace {api.namespace} is empty or does not exist; choose one with -n"
                )
            snapshot = NamespaceSnapshot(api.namespace, list_responses, datetime.now(UTC))
            limiter = trio.CapacityLimiter(MAX_CONNECTIONS)
            async with trio.open_nursery() as nursery:
                for pod_port in snapshot.get_ports_to_test():
                    nursery.start_soon(test_port, api, pod_port, limiter)
        return snapshot

    try:
        return trio.run(fetch_snapshot_and_test_ports), refused_ports, next(iter(permission_errors), None)
    except (ApiError, ConfigError) as error:
        raise StatusUnavailableError(error) from None
