"""`roster wait`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import click
import trio
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from roster.cli.options import (
    Duration,
    StatusUnavailableError,
    cluster_options,
    detected_service_option,
    install_options,
    option,
)
from roster.cli.render import print_status
from roster.cli.status_client import StatusClient
from roster.daemon.reports import Status
from roster.kubernetes.api import ApiError, CredentialError
from roster.kubernetes.credentials import ConfigError
from roster.kubernetes.rollouts import find_unfinished_rollouts
from roster.text import escape_unprintable

POLL_INTERVAL = 0.5


class RolloutProgress(NamedTuple):
    pending: str
    """The first condition that is not yet met."""
    done_count: int = 0
    """Pods that are Ready members and of the newest revision."""
    pod_count: int = 0


@click.command()
@detected_service_option
@install_options
@cluster_options
@option("--timeout", type=Duration(), default="5m", help="How long to wait.")
def wait(**flags: Any) -> None:
    """Wait until the rollout has finished and the service serves.

    Old pods that still serve do not count. Exits 0 on success, 1 on timeout, and 2 if it could
    not get a verdict.

    \b
    In a pipeline:
      kubectl apply -f hsds.yaml && roster wait -n hsds --timeout 3m
    """
    try:
        client = StatusClient.from_flags(flags)
        with _display_progress(client) as report_progress:
            status, (pending, _, _) = trio.run(_wait_for_rollout, client, flags["timeout"], report_progress)
    except (ApiError, ConfigError) as error:
        raise StatusUnavailableError(error) from None
    print_status(status)
    if pending:
        raise click.ClickException(f"timed out after {flags['timeout']:g} s: {escape_unprintable(pending)}")


@contextmanager
def _display_progress(client: StatusClient) -> Iterator[Callable[[RolloutProgress], None]]:
    """Show a bar on a terminal, and otherwise a line for each change."""
    console = Console(stderr=True)
    # A bar would overwrite a credential plugin's login prompt.
    has_bar = console.is_terminal and not client.api.config.has_exec_plugin
    columns = (
        SpinnerColumn(),
        TimeElapsedColumn(),
        BarColumn(12),
        TextColumn("{task.description}", markup=False),
    )
    bar = Progress(*columns, console=console, transient=True)
    task, printed_line = bar.add_task("Polling", total=None), ""

    def report_progress(progress: RolloutProgress) -> None:
        nonlocal printed_line
        line = f"Waiting: {escape_unprintable(progress.pending)}"
        if has_bar:
            count = f"{progress.done_count}/{progress.pod_count} pods  " if progress.pod_count else ""
            # A full bar would stop the clock, although a condition is still pending.
            total = max(progress.pod_count, progress.done_count + 1)
            bar.update(task, completed=progress.done_count, total=total, description=count + line)
        elif line != printed_line:
            console.print(Text(printed_line := line), soft_wrap=True)

    with bar if has_bar else nullcontext():
        yield report_progress


async def _wait_for_rollout(
    client: StatusClient, timeout: float, report_progress: Callable[[RolloutProgress], None]
) -> tuple[Status, RolloutProgress]:
    outcome: tuple[Status, RolloutProgress] | ApiError = ApiError(f"no verdict within {timeout:g} s")
    with trio.move_on_after(timeout):
        while True:
            try:
                outcome = await _check_progress(client)
                progress, delay = outcome[1], POLL_INTERVAL
            except ApiError as error:
                if isinstance(error, CredentialError) or error.status in (400, 401, 403):  # not transient
                    raise
                outcome, progress = error, RolloutProgress(str(error))
                delay = max(POLL_INTERVAL, error.retry_after)
            if not progress.pending:
                break
            report_progress(progress)
            await trio.sleep(delay)
    if isinstance(outcome, ApiError):
        raise outcome
    return outcome


async def _check_progress(client: StatusClient) -> tuple[Status, RolloutProgress]:
    pods = await client.list_pods()
    rollouts = await find_unfinished_rollouts(client.api, pods)
    status = await client.fetch_status(pods)
    member_uids = {member.uid for member in status.members}
    pending = [
        *map(str, status.reasons),
        *(f"{candidate.pod}: {candidate.detail}" for candidate in status.candidates),
        *rollouts,
        *(f"{pod.name} is leaving" for pod in pods if pod.uid in member_uids and pod.is_terminating),
        *(f"{pod.name} is not Ready" for pod in pods if pod.uid in member_uids and not pod.is_ready),
    ]
    # The controller's status must describe the same pods that were polled.
    if not pending and await client.list_pods() != pods:
        pending.append("the pods are changing")
    if pending and status.pause_note:
        pending[0] += f" (paused {status.pause_note})"
    running_pods = [pod for pod in pods if not (pod.is_terminating or pod.is_finished)]
    # Of each workload, the revision of its newest pod.
    revisions = {pod.workload: pod.revision for pod in sorted(running_pods, key=lambda pod: pod.created_at)}
    done_count = sum(
        pod.is_ready and pod.uid in member_uids and pod.revision == revisions[pod.workload]
        for pod in running_pods
    )
    return status, RolloutProgress(next(iter(pending), ""), done_count, len(running_pods))
