"""Health checks by URL scheme."""

from functools import cache

import httpx
import trio

from roster.adapters.worker.http import send_request
from roster.adapters.worker.state import WorkerState, WorkerStatus
from roster.core.probes import ProbeError, ProbeErrorKind
from roster.daemon.http_client import build_refused_error
from roster.daemon.pod_client import REQUEST_TIMEOUT
from roster.defaults import LOOPBACK
from roster.serialization import get_root_cause

_HEALTHY = WorkerState(WorkerStatus.READY)


async def check_health(url: httpx.URL) -> WorkerState | ProbeError:
    if url.scheme == "http":
        return await _check_http(url)
    if url.scheme == "tcp":
        return await _check_tcp(url) or _HEALTHY
    result = await trio.to_thread.run_sync(_check_grpc, url, abandon_on_cancel=True)
    if isinstance(result, ProbeError):  # gRPC's status does not say whether the port is closed
        return await _check_tcp(url) or result
    return result


async def _check_http(url: httpx.URL) -> WorkerState | ProbeError:
    response = await send_request(url)
    if isinstance(response, ProbeError):
        return response
    if 200 <= response.status < 400:  # as for the kubelet
        return _HEALTHY
    return WorkerState(WorkerStatus.NOT_SERVING, note=f"answers {url.path} with HTTP {response.status}")


async def _check_tcp(url: httpx.URL) -> ProbeError | None:
    assert url.port
    try:
        with trio.fail_after(REQUEST_TIMEOUT):
            await (await trio.open_tcp_stream(url.host, url.port)).aclose()
    except (OSError, trio.TooSlowError) as error:
        if isinstance(get_root_cause(error), ConnectionRefusedError):
            return build_refused_error(url.port)
        return ProbeError(ProbeErrorKind.NO_RESPONSE, f"does not accept connections on port {url.port}")
    return None


@cache
def _keep_grpc_initialized() -> object:
    """Hold a channel that never connects. With no channel, gRPC stops its threads after each probe."""
    import grpc

    return grpc.insecure_channel(f"{LOOPBACK}:1")


def _check_grpc(url: httpx.URL) -> WorkerState | ProbeError:
    """Call the standard health service. The URL's path names the service to ask about."""
    # Imported here, so that only a daemon that needs them pays their memory.
    import grpc
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    _keep_grpc_initialized()
    service, statuses = url.path.lstrip("/"), health_pb2.HealthCheckResponse.ServingStatus
    # A shared subchannel would keep its reconnection backoff from one probe to the next.
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    try:
        with grpc.insecure_channel(url.netloc.decode(), options) as channel:
            request = health_pb2.HealthCheckRequest(service=service)
            status = health_pb2_grpc.HealthStub(channel).Check(request, timeout=REQUEST_TIMEOUT).status
    except grpc.RpcError as error:
        match error.code():
            case grpc.StatusCode.UNIMPLEMENTED:  # it speaks gRPC, and has no health service
                return _HEALTHY
            case grpc.StatusCode.NOT_FOUND:
                return WorkerState(
                    WorkerStatus.NOT_SERVING, note=f"reports no health for the service {service!r}"
                )
            case code:
                return ProbeError(
                    ProbeErrorKind.NO_RESPONSE, f"does not answer gRPC on port {url.port} ({code.name})"
                )
    if status == statuses.Value("SERVING"):
        return _HEALTHY
    name = statuses.Name(status) if status in statuses.values() else status
    return WorkerState(WorkerStatus.NOT_SERVING, note=f"reports the gRPC health status {name}")
