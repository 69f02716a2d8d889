"""The `roster` command, which imports a subcommand's module only when it is needed."""

import atexit
import gc

import click

from roster.cli.imports import import_command_module

MODULES_BY_COMMAND = {
    "status": "status",
    "wait": "wait",
    "history": "history",
    "pause": "pause",
    "resume": "pause",
    "cordon": "cordon",
    "uncordon": "cordon",
    "support-bundle": "support_bundle",
    "check": "check",
    "demo": "demo",
    "run": "run",
    "probe": "probe",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES_BY_COMMAND)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES_BY_COMMAND:
            return None
        module = import_command_module(MODULES_BY_COMMAND[cmd_name])
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="roster")
def roster() -> None:
    """True readiness and safe rollouts on Kubernetes, for HSDS, Dynamo and job workers.

    \b
    New here?
      roster demo                 run it on this machine; no cluster needed
      roster status -n NAMESPACE  show whether an HSDS install serves
      roster check deploy/        find the faults that make rollouts fail
    """
    # Collecting the imported modules at exit would take a quarter of a short command's time.
    atexit.register(gc.freeze)
