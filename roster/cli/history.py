"""`roster history`."""

from collections.abc import Iterator
from typing import Any

import click

from roster.cli.install import Install, run_on_install, table_options
from roster.cli.options import option
from roster.kubernetes.api import ApiError
from roster.serialization import DecodeError, encode
from roster.sharding.formats import UnsupportedFormatError
from roster.sharding.history import HandoffRecord, History, parse_history
from roster.text import escape_unprintable


@click.command()
@table_options
@option("--json", is_flag=True, help="Print one JSON object.")
def history(**flags: Any) -> None:
    """Print the recent handoffs of lead mode, the oldest first.

    Each has its cause, its pod, why it began, the length of each phase, and what that waited for.
    """
    result = run_on_install(flags, fetch_history)
    if flags["json"]:
        click.echo(encode(result))
        return
    blocks = ["\n".join(map(escape_unprintable, _format_handoff(handoff))) for handoff in result.handoffs]
    click.echo("\n\n".join(blocks) or "No handoff has been recorded.")


async def fetch_history(install: Install) -> History:
    store = await install.find_table_store()
    _, revision = await install.read_table(store)
    try:
        return parse_history(revision.history)
    except (DecodeError, UnsupportedFormatError) as error:
        raise ApiError(f"cannot read the history in {store.name}: {error}") from None


def _format_handoff(handoff: HandoffRecord) -> Iterator[str]:
    subject = " ".join(filter(None, (handoff.cause, handoff.pod)))
    yield ": ".join(filter(None, (f"{handoff.began_at}  epoch {handoff.epoch}  {subject}", handoff.reason)))
    for phase in handoff.phases:
        waits = "; ".join(f"{item.pod} {item.detail}" for item in phase.waited_for)
        yield f"  {phase.phase:<6} {phase.milliseconds / 1000:7.3f} s" + (waits and f"  waited: {waits}")
    for item in handoff.evicted:
        yield f"  evicted {item.pod}: {item.detail}"
    if handoff.abandoned:
        yield f"  abandoned: {handoff.abandoned}"
    if (member_count := handoff.member_count) is None:
        yield "  no end is recorded"
    else:
        yield f"  ended with {member_count} member{'' if member_count == 1 else 's'}"
