"""`roster run`: the daemon."""

import ipaddress
import signal
import socket
from collections.abc import Callable
from itertools import combinations
from pathlib import Path
from typing import Any

import click
import trio

from roster import defaults
from roster.adapters.hsds.adapter import build_ports
from roster.adapters.hsds.agent_archive import install_agent
from roster.adapters.hsds.service import open_hsds_daemon
from roster.adapters.hsds.settings import HsdsSettings, WriteMode
from roster.cli.log_output import configure_logging
from roster.cli.options import (
    NAME,
    PORT,
    SERVICE,
    Duration,
    Service,
    StatusUnavailableError,
    cluster_options,
    install_options,
    option,
)
from roster.cli.worker_flags import (
    OpenDaemon,
    check_service_flags,
    is_flag_given,
    prepare_sidecar,
    worker_options,
)
from roster.daemon.http_server import BindError
from roster.daemon.settings import Mode
from roster.kubernetes.api import ApiClient
from roster.kubernetes.cluster import KubernetesCluster
from roster.kubernetes.config import load_client_config
from roster.kubernetes.config_map import ConfigMapStore
from roster.kubernetes.credentials import ConfigError
from roster.sharding.timeouts import Timeouts
from roster.synchronization import MonotonicClock, get_first_exception


def _duration_option[F: Callable[..., Any]](flag: str, default: float, description: str) -> Callable[[F], F]:
    return option(flag, type=Duration(), default=f"{default:g}", help=description)


@click.command()
@option("--service", type=SERVICE, default=Service.HSDS.value, help="What runs in the pod.")
@option(
    "--mode", type=click.Choice([mode.value for mode in Mode]), default=Mode.OBSERVE.value, help="See above."
)
@install_options
@cluster_options
@option("--pod-name", type=NAME, default=socket.gethostname, show_default="the host name", help="This pod.")
@option("--bind", type=ipaddress.ip_address, metavar="IP", show_default="all", help="Where to listen.")
@_duration_option(
    "--wedge-limit", defaults.LIVENESS_TIMEOUT, "How long a node may be faulty before its liveness fails."
)
@option("--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info")
@option("--table", type=NAME, default=defaults.TABLE_NAME, help="Lead: the ConfigMap that holds the table.")
@option(
    "--state-dir",
    type=Path,
    default=defaults.STATE_DIRECTORY,
    help="Lead: an emptyDir for saved state and the agent.",
)
@option(
    "--write-mode",
    type=click.Choice([mode.value for mode in WriteMode]),
    default=WriteMode.WRITE_THROUGH.value,
    help="Lead: write-back acknowledges a write before it is stored, so a crash can lose it.",
)
@option(
    "--gate-port",
    type=PORT,
    default=defaults.SN_PORT,
    help="Lead: the port that clients use; sets --sn-port.",
)
@option(
    "--head-port",
    type=PORT,
    default=defaults.HEAD_PORT,
    help="Lead: HSDS's HEAD_PORT, where the agents connect.",
)
@_duration_option(
    "--drain-limit", defaults.DRAIN_TIMEOUT, "Lead: how long a handoff waits in its hold phase."
)
@_duration_option(
    "--flush-limit", defaults.FLUSH_TIMEOUT, "Lead: how long a join or a leaving dn waits for the fence."
)
@_duration_option("--hold-limit", defaults.HOLD_TIMEOUT, "Lead: how long a request waits for a dn.")
@_duration_option(
    "--linger",
    defaults.LINGER,
    "Lead and worker: how long a deleted pod still expects new work. "
    f"For a worker the default is {defaults.WORKER_LINGER:g}.",
)
@worker_options
def run(**flags: Any) -> None:
    """Run the daemon, in each pod of the service.

    For HSDS, observe mode watches nodes that number themselves. Lead mode numbers them through an agent
    inside each, which also stores each write before it is acknowledged. Beside a Dynamo worker or any other
    worker, the daemon gives readiness and a drain.

    \b
    In a pod, this is all it needs:
      roster run --mode observe --selector app=hsds
      roster run --service dynamo -l app=llm --frontend-selector app=frontend
      roster run --service worker -l app=jobs --health-url grpc://:50051
    """
    check_service_flags(flags)
    open_daemon = _prepare_hsds_daemon(flags) if flags["service"] == Service.HSDS else prepare_sidecar(flags)
    configure_logging(flags["log_level"])
    try:
        api = ApiClient(load_client_config(flags["kubeconfig"], flags["context"]), flags["namespace"])
        trio.run(_run_until_signal, api, open_daemon, clock=MonotonicClock())
    except* (ConfigError, BindError) as errors:
        raise StatusUnavailableError(get_first_exception(errors)) from None


async def _run_until_signal(api: ApiClient, open_daemon: OpenDaemon) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with api, open_daemon(api):
            await anext(signals)


def _prepare_hsds_daemon(flags: dict[str, Any]) -> OpenDaemon:
    settings = _build_settings(flags)
    if settings.mode is Mode.LEAD:
        _prepare_state_directory(settings.state_directory)
    return lambda api: open_hsds_daemon(
        settings,
        KubernetesCluster(api, flags["selector"], settings.ports),
        ConfigMapStore(api, flags["table"]),
    )


def _build_settings(flags: dict[str, Any]) -> HsdsSettings:
    mode = Mode(flags["mode"])
    flag_names = {}
    if mode is Mode.LEAD and is_flag_given("gate_port"):
        if is_flag_given("sn_port") and flags["sn_port"] != flags["gate_port"]:
            raise click.UsageError("--sn-port and --gate-port differ, but the gate runs inside the sn.")
        flags["sn_port"], flag_names["sn"] = flags["gate_port"], "gate"
    port_names = ("http", "sn", "dn", "head") if mode is Mode.LEAD else ("http", "sn", "dn")
    for first_name, second_name in combinations(port_names, 2):
        if (port := flags[f"{first_name}_port"]) == flags[f"{second_name}_port"]:
            first_flag, second_flag = (flag_names.get(name, name) for name in (first_name, second_name))
            raise click.UsageError(f"--{first_flag}-port and --{second_flag}-port are both {port}.")
    return HsdsSettings(
        pod_name=flags["pod_name"],
        mode=mode,
        ports=build_ports(flags["http_port"], flags["sn_port"], flags["dn_port"]),
        bind_address=flags["bind"] and str(flags["bind"]),
        liveness_timeout=flags["wedge_limit"],
        head_port=flags["head_port"],
        state_directory=flags["state_dir"],
        write_mode=WriteMode(flags["write_mode"]),
        hold_timeout=flags["hold_limit"],
        linger=flags["linger"],
        timeouts=Timeouts(drain_timeout=flags["drain_limit"], flush_timeout=flags["flush_limit"]),
    )


def _prepare_state_directory(directory: Path) -> None:
    try:
        install_agent(directory)
    except OSError as error:
        message = (
            f"{str(directory)!r} is not a writable directory ({error.strerror}); mount an emptyDir there."
        )
        raise click.BadParameter(message, param_hint="'--state-dir'") from None
