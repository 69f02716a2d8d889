"""What a rule reports."""

from attrs import frozen

from roster.check.findings import Severity, SourceLocation
from roster.check.objects import DisruptionBudget, Service, Workload


@frozen
class Violation:
    subject: Workload | DisruptionBudget | Service
    location: SourceLocation
    problem: str
    fix: str
    severity: Severity = "warning"


def get_severity(is_certain: bool) -> Severity:
    return "error" if is_certain else "warning"
