"""`roster probe`, when it is given flags. Without any, `roster.cli.main` calls the probe directly."""

import ipaddress
import sys

import click

from roster import defaults
from roster.cli.options import PORT, option
from roster.cli.quick_probe import probe_readiness


@click.command()
@option("--http-port", type=PORT, default=defaults.HTTP_PORT, help="The daemon's port.")
@option(
    "--bind", type=ipaddress.ip_address, metavar="IP", default=defaults.LOOPBACK, help="The daemon's address."
)
def probe(http_port: int, bind: object) -> None:
    """Print this pod's readiness: an exec probe.

    Prints READY, or WAITING and the reasons. Exits 0 if ready, 1 if not, and 2 if the daemon does not answer.
    It is fastest with no flags; set another port through ROSTER_HTTP_PORT.

    \b
      readinessProbe:
        exec: {command: [roster, probe]}
    """
    sys.exit(probe_readiness(str(bind), http_port))
