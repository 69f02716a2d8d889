"""`roster demo`."""

import importlib.util
import tempfile
from pathlib import Path

import click
import structlog
import trio
from rich.console import Console
from rich.markup import escape
from rich.padding import Padding
from rich.text import Text

from roster.adapters.hsds.nodes import Role
from roster.cli.options import StatusUnavailableError
from roster.cli.render import render_status
from roster.loopback.load import generate_load
from roster.loopback.local_cluster import open_local_cluster
from roster.loopback.node_process import NodeExitedError
from roster.loopback.waiting import wait_until
from roster.synchronization import get_first_exception


@click.command()
def demo() -> None:
    """Run HSDS with roster on this machine.

    Starts real HSDS nodes and real daemons on loopback, rescales them under load, kills a data node, and
    shows the diagnosis and the recovery. Needs no cluster, no root and no network, and leaves nothing behind.
    """
    if importlib.util.find_spec("hsds") is None:
        raise StatusUnavailableError(
            "the demo needs HSDS: on Python 3.14, install roster with its extra, as in pip install '.[hsds]'"
        )
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    try:
        with tempfile.TemporaryDirectory(prefix="roster-demo-") as directory:
            trio.run(_run_demo, Path(directory))
    except* (OSError, NodeExitedError, click.ClickException) as errors:
        raise click.ClickException(str(get_first_exception(errors))) from None
    except* KeyboardInterrupt:
        raise click.Abort from None
    click.echo("\nAll stopped and cleaned up. For a real install: roster status -n NAMESPACE")


async def _run_demo(directory: Path) -> None:
    console, started_at = Console(highlight=False), trio.current_time()

    def print_step(line: str) -> None:
        console.print(f"\n[dim]{trio.current_time() - started_at:4.1f} s[/]  [bold]{escape(line)}[/]")

    def print_status() -> None:
        console.print(
            Padding(Text.from_ansi(render_status(cluster.pods[0].status)), (0, 0, 0, 8), expand=False)
        )

    async with open_local_cluster(directory) as cluster:
        print_step("Starting two pods, each with a roster daemon, an HSDS frontend (sn) and a data node (dn)")
        await cluster.scale(2)
        print_status()

        async with generate_load(cluster.get_urls, cluster.credentials) as result:
            print_step("Scaling to three, while clients that never retry write and read back")
            await cluster.scale(3)
            print_status()
            await trio.sleep(1)
            print_step("Scaling back to two: where HSDS alone loses acknowledged writes")
            await cluster.scale(2)
            print_status()

            pod = cluster.pods[1]
            print_step(f"Killing the dn of {pod.name}, under the same load")
            await pod.kill_node(Role.DN)
            await wait_until(
                lambda: any("does not listen" in reason.detail for reason in cluster.pods[0].status.reasons),
                describe_state=cluster.list_reasons,
            )
            print_status()

            print_step("Restarting it, as the kubelet would")
            await pod.start_node(Role.DN)
            await cluster.wait_for_convergence()
            print_status()
        print_step(str(result))
        if result.failed_requests or result.stale_reads or result.lost_writes:
            raise click.ClickException("the load had failed requests, stale reads or lost writes")
