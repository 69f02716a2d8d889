"""`roster pause` and `roster resume`."""

from datetime import UTC, datetime
from typing import Any

import click

from roster.cli.install import Install, run_on_install, table_options
from roster.text import escape_unprintable, format_timestamp

MAX_REASON_LENGTH = 400


@click.command()
@table_options
@click.option("--reason", default="", help="Shown by roster status.")
def pause(reason: str, **flags: Any) -> None:
    """Suspend joins and evictions in lead mode. Leaves go on.

    A rollout stalls, and the keys of a member that fails stay unavailable, until `roster resume`.

    \b
    Example:
      roster pause -n hsds --reason "storage migration"
    """
    if len(reason) > MAX_REASON_LENGTH:
        message = f"it has {len(reason)} characters, and the maximum is {MAX_REASON_LENGTH}"
        raise click.BadParameter(message, param_hint="'--reason'")

    async def pause_install(install: Install) -> str:
        store = await install.find_table_store()
        _, revision = await install.read_table(store)
        if revision.pause_note and not reason:
            return f"Already paused {revision.pause_note}"
        note = ": ".join(filter(None, (f"since {format_timestamp(datetime.now(UTC))}", reason)))
        await store.set_pause_note(escape_unprintable(note))
        return f"Paused {note}"

    click.echo(escape_unprintable(run_on_install(flags, pause_install)))
    click.echo("Joins and evictions wait for: roster resume")


@click.command()
@table_options
def resume(**flags: Any) -> None:
    """Let joins and evictions go on after `roster pause`."""

    async def resume_install(install: Install) -> str:
        store = await install.find_table_store()
        _, revision = await install.read_table(store)
        if not revision.pause_note:
            return "Not paused"
        await store.set_pause_note(None)
        return f"Resumed. It was paused {revision.pause_note}"

    click.echo(escape_unprintable(run_on_install(flags, resume_install)))
