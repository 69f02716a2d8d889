"""The results of an audit: findings, and errors for invalid input."""

from collections import Counter
from typing import Literal, NamedTuple

from attrs import frozen

type Severity = Literal["error", "warning", "note"]

STDIN_NAME = "<stdin>"


class SourceLocation(NamedTuple):
    file: str
    line: int
    template: str = ""  # The path in Helm's `# Source:` comment.

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Finding(NamedTuple):
    location: SourceLocation
    rule: str
    severity: Severity
    object: str
    namespace: str
    problem: str
    fix: str


class InputError(Exception):
    def __init__(self, location: SourceLocation | str, cause: str) -> None:
        super().__init__(f"{location}: {cause}")
        self.location = SourceLocation(location, 1) if isinstance(location, str) else location


@frozen
class Report:
    findings: list[Finding]
    workload_count: int
    budget_count: int
    skipped_kinds: Counter[str]
