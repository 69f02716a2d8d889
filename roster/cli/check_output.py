"""The output formats of `roster check`. Text from the input is escaped for each."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click
from attrs import frozen

from roster.check.catalog import SUMMARY_BY_RULE
from roster.check.findings import STDIN_NAME, Finding, InputError, Report, SourceLocation
from roster.text import escape_unprintable

COLOR_BY_SEVERITY = {"error": "red", "warning": "yellow", "note": "cyan"}

_SARIF_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
# In a SARIF message, brackets form a link and braces a placeholder.
_SARIF_ESCAPES = str.maketrans({"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"})
_GITHUB_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\n": "%0A"})
_GITHUB_PROPERTY_ESCAPES = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


@frozen
class Output:
    report: Report
    errors: Sequence[Exception]
    is_live: bool
    chart_directory: str | None

    def format_report(self, output_format: str) -> str:
        match output_format:
            case "json":
                return _dump_json(self._build_json())
            case "sarif":
                return _dump_json(self._build_sarif())
            case "github":
                return "\n".join([*self._iter_annotations(), self._format_summary()])
            case _:
                return "".join(map(self._format_finding, self.report.findings)) + self._format_summary()

    def _format_finding(self, finding: Finding) -> str:
        location = click.style(
            escape_text(finding.namespace if self.is_live else finding.location), bold=True
        )
        severity = click.style(finding.severity, fg=COLOR_BY_SEVERITY[finding.severity], bold=True)
        details = "".join(f"  {line}\n" for line in self._list_details(finding))
        return f"{location}: {severity}: {escape_text(finding.object)} [{finding.rule}]\n{details}\n"

    def _list_details(self, finding: Finding) -> list[str]:
        lines = [finding.problem, f"Fix: {finding.fix}"]
        if template := self._get_template_path(finding.location):
            lines.append(f"Source: {template}")
        return [escape_text(line) for line in lines]

    def _format_message(self, finding: Finding) -> str:
        return f"{escape_text(finding.object)}: " + "\n".join(self._list_details(finding))

    def _format_summary(self) -> str:
        report = self.report
        counts = Counter[str](finding.severity for finding in report.findings)
        totals = [
            _format_count(counts[severity], severity) for severity in COLOR_BY_SEVERITY if counts[severity]
        ]
        findings = " and ".join(filter(None, [", ".join(totals[:-1]), *totals[-1:]])) or "No findings"
        workloads = _format_count(report.workload_count, "workload")
        summary = f"{findings} in {workloads} and {_format_count(report.budget_count, 'budget')}."
        if report.skipped_kinds:
            kinds = ", ".join(f"{kind} ({count:,})" for kind, count in sorted(report.skipped_kinds.items()))
            summary += f"\nSkipped: {escape_text(kinds)}."
        if self.errors:
            summary += f"\nIncomplete: {_format_count(len(self.errors), 'input')} could not be read."
        return summary

    def _build_json(self) -> dict[str, Any]:
        findings = [
            {
                "rule": finding.rule,
                "severity": finding.severity,
                "file": None if self.is_live else finding.location.file,
                "line": None if self.is_live else finding.location.line,
                "object": finding.object,
                "namespace": finding.namespace,
                "problem": finding.problem,
                "fix": finding.fix,
                "source": self._get_template_path(finding.location) or None,
            }
            for finding in self.report.findings
        ]
        optional_fields = {"skipped": self.report.skipped_kinds, "errors": list(map(str, self.errors))}
        return {"findings": findings} | {key: value for key, value in optional_fields.items() if value}

    def _build_sarif(self) -> dict[str, Any]:
        from importlib.metadata import version

        rules = [{"id": rule, "shortDescription": {"text": text}} for rule, text in SUMMARY_BY_RULE.items()]
        notifications = [
            {"level": "error", "message": _build_sarif_message(escape_text(error))} for error in self.errors
        ]
        run = {
            "tool": {"driver": {"name": "roster", "version": version("roster"), "rules": rules}},
            "invocations": [
                {"executionSuccessful": not self.errors, "toolExecutionNotifications": notifications}
            ],
            "results": list(map(self._build_sarif_result, self.report.findings)),
        }
        return {"$schema": _SARIF_SCHEMA, "version": "2.1.0", "runs": [run]}

    def _build_sarif_result(self, finding: Finding) -> dict[str, Any]:
        name = f"{finding.namespace}/{finding.object}"
        # GitHub rejects a result that has no file.
        path, line = self._resolve_location(finding.location) or (Path(name if self.is_live else "stdin"), 1)
        uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
        location = {
            "physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line}},
            "logicalLocations": [{"fullyQualifiedName": escape_unprintable(name), "kind": "resource"}],
        }
        return {
            "ruleId": finding.rule,
            "level": finding.severity,
            "message": _build_sarif_message(self._format_message(finding)),
            "locations": [location],
        }

    def _iter_annotations(self) -> Iterator[str]:
        for finding in self.report.findings:
            command = "notice" if finding.severity == "note" else finding.severity
            yield self._format_annotation(
                command, finding.rule, finding.location, self._format_message(finding)
            )
        for error in self.errors:
            location = error.location if isinstance(error, InputError) else None
            yield self._format_annotation("error", "unreadable input", location, escape_text(error))

    def _format_annotation(
        self, command: str, title: str, location: SourceLocation | None, message: str
    ) -> str:
        properties = f"title={title}"
        if location and (position := self._resolve_location(location)):
            path, line = position
            file_name = escape_text(path.as_posix()).translate(_GITHUB_PROPERTY_ESCAPES)
            properties = f"file={file_name},line={line},{properties}"
        return f"::{command} {properties}::{message.translate(_GITHUB_MESSAGE_ESCAPES)}"

    def _resolve_location(self, location: SourceLocation) -> tuple[Path, int] | None:
        """Return the file to annotate, relative to the working directory if it is below it, and the line."""
        if self.is_live:
            return None
        if location.template and (self.chart_directory or location.file == STDIN_NAME):
            # A line of rendered output does not identify a line of its template.
            file_name, line = self._get_template_path(location), 1
        elif location.file == STDIN_NAME:
            return None
        else:
            file_name, line = location.file, location.line
        path = Path(file_name)
        return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path, line

    def _get_template_path(self, location: SourceLocation) -> str:
        """Helm's path starts with the chart's name, which `chart_directory` replaces."""
        if location.template and self.chart_directory:
            return Path(self.chart_directory, *location.template.split("/")[1:]).as_posix()
        return location.template


def escape_text(text: object) -> str:
    """Escape control characters, and the prefixes by which a CI runner recognizes a command in a log."""
    escaped = escape_unprintable(text).replace("##[", r"##\x5b").replace("##vso[", r"##vso\x5b")
    return escaped.replace(":", r"\x3a", 1) if escaped.lstrip().startswith("::") else escaped


def _dump_json(document: object) -> str:
    # The escape decodes to the same text, and is no command if the document is printed to a CI log.
    return json.dumps(document, indent=2).replace("##", r"#\u0023")


def _build_sarif_message(text: str) -> dict[str, str]:
    return {"text": text.translate(_SARIF_ESCAPES)}


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
