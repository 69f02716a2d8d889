"""`roster cordon` and `roster uncordon`."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

import click
import trio

from roster.cli.install import Install, run_on_install, table_options
from roster.cli.options import NAME, Duration, compose_options, option
from roster.core.pods import Pod
from roster.kubernetes.api import ApiError
from roster.kubernetes.pods import CORDON_ANNOTATION
from roster.sharding.table import Phase, Table
from roster.text import format_timestamp

POLL_INTERVAL = 0.25


def _cordon_options[F: Callable[..., Any]](command: F) -> F:
    add_options: Callable[[F], F] = compose_options(
        click.argument("pod_name", metavar="POD", type=NAME),
        table_options,
        option("--timeout", type=Duration(), default="2m", help="How long to wait for the effect."),
    )
    return add_options(command)


@click.command()
@_cordon_options
def cordon(pod_name: str, **flags: Any) -> None:
    """Take POD out of the table and the Service, and leave it running.

    No request fails. Exits 0 once the pod is out of both, 1 on timeout or if no other member is Ready,
    and 2 on another error.
    """
    run_on_install(flags, partial(_set_cordon, pod_name=pod_name, is_cordoned=True, timeout=flags["timeout"]))
    click.echo(
        f"{pod_name} is cordoned: it has no keys and is not Ready. To undo: roster uncordon {pod_name}"
    )


@click.command()
@_cordon_options
def uncordon(pod_name: str, **flags: Any) -> None:
    """Let POD join again after `roster cordon`.

    Exits 0 once the pod is a Ready member, 1 on timeout or if joins are paused, and 2 on another error.
    """
    run_on_install(
        flags, partial(_set_cordon, pod_name=pod_name, is_cordoned=False, timeout=flags["timeout"])
    )
    click.echo(f"{pod_name} is a member and Ready")


async def _set_cordon(install: Install, *, pod_name: str, is_cordoned: bool, timeout: float) -> None:
    pods = await install.client.list_pods()
    pod = _find_pod(install, pods, pod_name)
    store = await install.find_table_store([pod])
    table, revision = await install.read_table(store)
    if is_cordoned and table and table.has_member(pod.uid) and not _has_other_member(table, pods, pod):
        raise click.ClickException(f"{pod_name} is the only Ready member, so add a replica first")
    if pod.is_cordoned != is_cordoned:
        await _annotate_pod(install, pod, format_timestamp(datetime.now(UTC)) if is_cordoned else None)

    deadline = trio.current_time() + timeout
    while pending := _describe_pending_step(pod, table, is_cordoned=is_cordoned):
        if revision.pause_note and not is_cordoned and table and not table.has_member(pod.uid):
            raise click.ClickException(f"{pod_name} is uncordoned, and will join after: roster resume")
        if trio.current_time() >= deadline:
            raise click.ClickException(
                f"timed out after {timeout:g} s: {pod_name} {pending}. The order stands; see roster status"
            )
        await trio.sleep(POLL_INTERVAL)
        pod = _find_pod(install, await install.client.list_pods(), pod_name)
        table, revision = await install.read_table(store)


def _find_pod(install: Install, pods: Sequence[Pod], name: str) -> Pod:
    if pod := next((pod for pod in pods if pod.name == name), None):
        return pod
    raise ApiError(f"no pod {name} matches {install.client.selector} in namespace {install.api.namespace}")


def _has_other_member(table: Table, pods: Sequence[Pod], pod: Pod) -> bool:
    others = (other for other in pods if other is not pod and table.has_member(other.uid))
    return any(other.is_ready and not (other.is_cordoned or other.is_terminating) for other in others)


def _describe_pending_step(pod: Pod, table: Table | None, *, is_cordoned: bool) -> str:
    if table is None or table.has_member(pod.uid) == is_cordoned or table.phase is not Phase.OPEN:
        return "has not left the table" if is_cordoned else "has not joined"
    if pod.is_ready == is_cordoned:
        return "is still Ready" if is_cordoned else "is not Ready"
    return ""


async def _annotate_pod(install: Install, pod: Pod, value: str | None) -> None:
    """The UID makes the patch fail if a StatefulSet has given the name to a new pod."""
    await install.api.send_request(
        f"patch pods/{pod.name}",
        install.api.build_path("pods", pod.name),
        {"fieldManager": "roster-cordon"},
        method="PATCH",
        body={"metadata": {"uid": pod.uid, "annotations": {CORDON_ANNOTATION: value}}},
        headers={"Content-Type": "application/merge-patch+json"},
    )
