"""`roster check`: the manifest audit."""

import gc
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from roster.check.catalog import (
    DEFAULT_CONFIG_FILE,
    FAIL_ON_CHOICES,
    SUMMARY_BY_RULE,
    describe_unknown_rule,
    split_rule_names,
)
from roster.cli.options import cluster_options

if TYPE_CHECKING:
    from roster.check.config import Config
    from roster.check.findings import Report

EPILOG = "\b\nRules:\n" + "\n".join(f"  {rule:26}{summary}" for rule, summary in SUMMARY_BY_RULE.items())


def _parse_rules(_context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]) -> list[str]:
    rules = split_rule_names(" ".join(values))
    for rule in rules:
        if rule not in SUMMARY_BY_RULE:
            raise click.BadParameter(describe_unknown_rule(rule))
    return rules


@click.command(epilog=EPILOG)
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("--live", is_flag=True, help="Audit a live namespace, and test the ports of its probes.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "json", "sarif", "github"]),
    show_default="text",
    help="github prints annotations for GitHub Actions.",
)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option(
    "--fail-on",
    type=click.Choice(FAIL_ON_CHOICES),
    show_default="warning",
    help="The lowest severity that exits 1.",
)
@click.option(
    "--ignore", metavar="RULE", multiple=True, callback=_parse_rules, help="Disable a rule. Repeatable."
)
@click.option("--exclude", metavar="GLOB", multiple=True, help="Skip files and directories. Repeatable.")
@click.option(
    "--config",
    "config_file",
    metavar="PATH",
    show_default=DEFAULT_CONFIG_FILE,
    help="A YAML file with fail-on, ignore and exclude.",
)
@click.option(
    "--chart", metavar="DIRECTORY", help="The rendered chart's directory, for the paths of templates."
)
@cluster_options
def check(
    paths: tuple[str, ...],
    live: bool,
    output_format: str | None,
    as_json: bool,
    fail_on: str | None,
    ignore: list[str],
    exclude: tuple[str, ...],
    config_file: str | None,
    chart: str | None,
    namespace: str | None,
    context: str | None,
    kubeconfig: str | None,
) -> None:
    """Find the errors in manifests that make rollouts and drains fail.

    A PATH is a YAML or JSON file, a directory, or - for standard input. All are evaluated together, so
    include the Services, budgets, autoscalers and claims. Objects without a namespace are in --namespace, or
    else in "default"; without --live, no kubeconfig is read.

    \b
      roster check deploy/
      helm template ./chart | roster check -
      kubectl kustomize overlays/prod | roster check -
      roster check --live -n hsds

    \b
    To disable rules for one object, annotate it:
      roster/ignore: grace-implicit, probe-port

    Exits 1 with an error or a warning, 2 if any input could not be read, and otherwise 0.
    """
    from roster.check.findings import InputError
    from roster.cli.check_output import Output, escape_text

    if bool(paths) == live:
        raise click.UsageError("Specify either paths (- for standard input) or --live.")
    if as_json and output_format not in (None, "json"):
        raise click.UsageError(f"--json contradicts --format {output_format}.")
    report: Report | None = None
    errors: list[Exception]
    try:
        config = _load_config(config_file, fail_on, ignore, exclude)
        if live:
            report, errors = _audit_namespace(config, namespace, context, kubeconfig)
        else:
            report, errors = _audit_paths(config, paths, namespace or "default")
    except InputError as error:
        errors = [error]

    if report:
        output = Output(report, errors, live, chart)
        click.echo(output.format_report("json" if as_json else output_format or "text"))
    for cause in errors:
        click.echo(f"Error: {escape_text(cause)}", err=True)
    if errors or not report:
        sys.exit(2)
    sys.exit(1 if any(finding.severity in ("error", config.fail_on) for finding in report.findings) else 0)


def _load_config(
    file_name: str | None, fail_on: str | None, ignore: list[str], exclude: tuple[str, ...]
) -> Config:
    """`fail_on` overrides the file's setting. `ignore` and `exclude` add to its lists."""
    from roster.check.config import Config, read_config
    from roster.check.exclusions import Exclusion

    has_file = file_name or Path(DEFAULT_CONFIG_FILE).exists()
    config = read_config(file_name or DEFAULT_CONFIG_FILE) if has_file else Config()
    return Config(
        fail_on or config.fail_on,
        (*config.ignored_rules, *ignore),
        (*config.exclusions, *(Exclusion(pattern, Path()) for pattern in exclude)),
    )


def _audit_paths(
    config: Config, paths: tuple[str, ...], namespace: str
) -> tuple[Report | None, list[Exception]]:
    from roster.check.audit import run_audit
    from roster.check.environments import split_environments
    from roster.check.inventory import Inventory
    from roster.check.sources import Sources

    # The objects form no reference cycles, so a collection would only traverse them.
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)
    sources = Sources(paths, namespace, config.exclusions)
    if sources.is_empty:
        return None, [*sources.errors]
    inventories = map(Inventory, split_environments(sources.objects_by_directory))
    return run_audit(inventories, config.ignored_rules, sources.skipped_kinds), [*sources.errors]


def _audit_namespace(
    config: Config, namespace: str | None, context: str | None, kubeconfig: str | None
) -> tuple[Report, list[Exception]]:
    from roster.check.audit import run_audit
    from roster.cli.check_live import inspect_namespace

    snapshot, refused_ports, permission_error = inspect_namespace(namespace, context, kubeconfig)
    violations = snapshot.find_violations(refused_ports)
    report = run_audit([snapshot.inventory], config.ignored_rules, live_violations=violations)
    return report, [permission_error] if permission_error else []
