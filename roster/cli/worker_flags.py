"""The flags of `roster run` for the services whose daemon runs beside a worker."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import click
import httpx
from click.core import ParameterSource

from roster import defaults
from roster.adapters.dynamo.adapter import FRONTEND_PORT_NAME, DynamoAdapter, DynamoSettings
from roster.adapters.worker.adapter import POD_HOST, GenericWorkerAdapter, WorkerSettings
from roster.adapters.worker.sidecar import WorkerSidecar, open_sidecar
from roster.cli.options import PORT, SELECTOR, RegexParamType, Service, compose_options, option
from roster.core.pods import Ports
from roster.daemon.context import DaemonContext
from roster.daemon.daemon import Daemon
from roster.daemon.settings import DaemonSettings
from roster.kubernetes.api import ApiClient
from roster.kubernetes.cluster import KubernetesCluster

type OpenDaemon = Callable[[ApiClient], AbstractAsyncContextManager[Daemon]]

_METRIC_NAME = RegexParamType("metric name", r"[a-zA-Z_:][\w:]*", "jobs_in_flight")
_SERVICES_BY_FLAG = {
    **dict.fromkeys(("health_url", "metrics_url", "in_flight_metric"), (Service.WORKER,)),
    **dict.fromkeys(("frontend_selector", "frontend_port"), (Service.DYNAMO,)),
    "worker_port": (Service.DYNAMO, Service.WORKER),
    "linger": (Service.HSDS, Service.WORKER),
    **dict.fromkeys(("sn_port", "dn_port", "gate_port", "head_port"), (Service.HSDS,)),
    **dict.fromkeys(("table", "state_dir", "write_mode"), (Service.HSDS,)),
    **dict.fromkeys(("drain_limit", "flush_limit", "hold_limit"), (Service.HSDS,)),
}


class WorkerUrl(click.ParamType[httpx.URL]):
    """A URL with a port. Without a host, as in `http://:8080/healthz`, it means the pod's own address."""

    name = "url"

    def __init__(self, *schemes: str) -> None:
        self._schemes = schemes

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> httpx.URL:
        text = str(value).strip()
        try:
            url = httpx.URL(text.replace("://:", f"://{POD_HOST}:", 1))
            port = url.port if url.port is not None else 80 if url.scheme == "http" else 0
            is_valid = url.scheme in self._schemes and url.host and 0 < port < 65536 and not url.userinfo
        except httpx.InvalidURL, ValueError:
            is_valid = False
        if not is_valid:
            forms = " or ".join(f"{scheme}://[HOST]:PORT" for scheme in self._schemes)
            self.fail(f"expected {forms}, with an optional path and no credentials", param, ctx)
        return url


def worker_options[F: Callable[..., Any]](command: F) -> F:
    add_options: Callable[[F], F] = compose_options(
        option("--health-url", type=WorkerUrl("http", "grpc", "tcp"), help="Worker: its health check."),
        option("--metrics-url", type=WorkerUrl("http"), help="Worker: its Prometheus metrics."),
        option("--in-flight-metric", type=_METRIC_NAME, help="Worker: the gauge of its unfinished jobs."),
        option(
            "--worker-port",
            type=PORT,
            show_default=f"{defaults.DYNAMO_WORKER_PORT}; for a worker, that of --health-url",
            help="Dynamo: DYN_SYSTEM_PORT. Worker: the port whose connections are its work.",
        ),
        option("--frontend-selector", type=SELECTOR, help="Dynamo: labels of the frontends' pods."),
        option(
            "--frontend-port", type=PORT, default=defaults.DYNAMO_FRONTEND_PORT, help="Dynamo: their port."
        ),
    )
    return add_options(command)


def is_flag_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT


def check_service_flags(flags: dict[str, Any]) -> None:
    """Refuse a flag of another service, because it shows that `--service` is wrong or missing."""
    for name, services in _SERVICES_BY_FLAG.items():
        if is_flag_given(name) and flags["service"] not in services:
            raise click.UsageError(f"{_format_flag(name)} needs --service {' or '.join(services)}.")


def prepare_sidecar(flags: dict[str, Any]) -> OpenDaemon:
    """Validate the flags of a Dynamo or a generic worker, and return what runs its daemon."""
    service = Service(flags["service"])
    if flags["mode"] != "observe":
        raise click.UsageError(f"--mode {flags['mode']} needs --service hsds.")
    for name in ("selector", "frontend_selector" if service is Service.DYNAMO else "health_url"):
        if not is_flag_given(name):
            raise click.UsageError(f"--service {service} needs {_format_flag(name)}.")
    settings = DaemonSettings(
        service=service,
        pod_name=flags["pod_name"],
        ports=Ports(http=flags["http_port"]),
        bind_address=flags["bind"] and str(flags["bind"]),
        liveness_timeout=flags["wedge_limit"],
    )
    worker_settings = (
        _build_worker_settings(flags) if service is Service.WORKER else _build_dynamo_settings(flags)
    )
    if worker_settings.worker_port == flags["http_port"]:
        raise click.UsageError(f"--http-port and --worker-port are both {flags['http_port']}.")

    def open_daemon(api: ApiClient) -> AbstractAsyncContextManager[Daemon]:
        context = DaemonContext(settings, KubernetesCluster(api, flags["selector"], settings.ports))
        sidecar: WorkerSidecar
        if isinstance(worker_settings, WorkerSettings):
            sidecar = GenericWorkerAdapter(context, worker_settings)
        else:
            frontend_ports = Ports(**{FRONTEND_PORT_NAME: flags["frontend_port"]})
            frontends = KubernetesCluster(api, flags["frontend_selector"], frontend_ports)
            sidecar = DynamoAdapter(context, worker_settings, frontends)
        return open_sidecar(context, sidecar)

    return open_daemon


def _build_worker_settings(flags: dict[str, Any]) -> WorkerSettings:
    if bool(flags["metrics_url"]) != bool(flags["in_flight_metric"]):
        raise click.UsageError("--metrics-url and --in-flight-metric must be given together.")
    for name in ("health_url", "metrics_url"):
        if flags[name] and (port := flags[name].port or 80) == flags["http_port"]:
            raise click.UsageError(f"--http-port and {_format_flag(name)} both have the port {port}.")
    return WorkerSettings(
        health_url=flags["health_url"],
        worker_port=flags["worker_port"] or flags["health_url"].port or 80,
        metrics_url=flags["metrics_url"],
        in_flight_metric=flags["in_flight_metric"] or "",
        linger=flags["linger"] if is_flag_given("linger") else defaults.WORKER_LINGER,
    )


def _build_dynamo_settings(flags: dict[str, Any]) -> DynamoSettings:
    return DynamoSettings(
        worker_port=flags["worker_port"] or defaults.DYNAMO_WORKER_PORT,
        worker_host=str(flags["bind"] or defaults.LOOPBACK),
    )


def _format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")
