"""`roster status`."""

import sys
from contextlib import suppress
from typing import Any

import click
import trio
from click.core import ParameterSource

from roster.cli.options import (
    StatusUnavailableError,
    cluster_options,
    detected_service_option,
    install_options,
    option,
)
from roster.cli.render import print_status
from roster.cli.status_client import StatusClient
from roster.core.pods import Address, Slot
from roster.core.verdict import ClusterState
from roster.daemon.pod_client import open_pod_client
from roster.daemon.reports import Status
from roster.defaults import LOOPBACK
from roster.kubernetes.api import ApiError, CredentialError
from roster.kubernetes.credentials import ConfigError
from roster.serialization import encode
from roster.text import escape_unprintable

WATCH_INTERVAL = 1.0


@click.command()
@detected_service_option
@install_options
@cluster_options
@option("--json", is_flag=True, help="Print one JSON object; with --watch, one a line.")
@option("--watch", "-w", is_flag=True, help="Keep polling, and print each change.")
@click.pass_context
def status(context: click.Context, /, **flags: Any) -> None:
    """Print the cluster's verdict, and the reasons if it is WAITING.

    It polls every pod, through the API server or from inside a pod, and for HSDS needs no daemon.
    Exits 0 for READY, 1 for WAITING, and 2 if it could not get a verdict.

    \b
    Examples:
      roster status -n hsds
      roster status -n hsds -l app.kubernetes.io/instance=prod --watch
      roster status --json | jq .reasons
    """
    uses_default_target = (
        context.get_parameter_source("selector") is ParameterSource.DEFAULT and not flags["namespace"]
    )
    try:
        client = StatusClient.from_flags(flags)
        use_local_daemon = uses_default_target and client.api.config.is_in_cluster
        if flags["watch"]:
            with suppress(KeyboardInterrupt):
                trio.run(_watch_status, client, use_local_daemon, flags["json"])
            return
        result = trio.run(_fetch_status, client, use_local_daemon)
    except (ApiError, ConfigError) as error:
        raise StatusUnavailableError(error) from None
    _print_status(result, flags["json"])
    sys.exit(result.cluster_state is not ClusterState.READY)


async def _fetch_status(client: StatusClient, use_local_daemon: bool) -> Status:
    """Inside a pod, and with no selector given, the local daemon identifies the install."""
    if use_local_daemon:
        async with open_pod_client(
            Slot("", "", Address(LOOPBACK, client.ports)), client.select_adapter([])[1]
        ) as local_client:
            if isinstance(local_status := await local_client.fetch_status(), Status):
                return local_status
    return await client.fetch_status(await client.list_pods())


async def _watch_status(client: StatusClient, use_local_daemon: bool, as_json: bool) -> None:
    previous_result: Status | str | None = None
    while True:
        result: Status | str
        try:
            result = await _fetch_status(client, use_local_daemon)
        except CredentialError:  # a retry would repeat the login every second
            raise
        except ApiError as error:
            result = str(error)
            await trio.sleep(error.retry_after)
        if result != previous_result:
            previous_result = result
            if not as_json:
                click.clear() if sys.stdout.isatty() else click.echo()
            if isinstance(result, Status):
                _print_status(result, as_json)
            else:
                click.echo(f"Error: {escape_unprintable(result)}", err=True)
        await trio.sleep(WATCH_INTERVAL)


def _print_status(result: Status, as_json: bool) -> None:
    if as_json:
        click.echo(encode(result))
    else:
        print_status(result)
