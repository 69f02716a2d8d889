"""The arithmetic of percentages and disruption budgets, as implemented by the Kubernetes controllers."""

import re

from attrs import frozen

from roster.check.fields import Field

_PERCENTAGE = re.compile(r"[0-9]{1,9}%")


@frozen
class IntOrPercent:
    """A pod count or a percentage, like Kubernetes' IntOrString."""

    value: int
    is_percentage: bool = False

    def scale_rounding_down(self, pod_count: int) -> int:
        return self.value * pod_count // 100 if self.is_percentage else self.value

    def scale_rounding_up(self, pod_count: int) -> int:
        return -(-self.value * pod_count // 100) if self.is_percentage else self.value

    def __str__(self) -> str:
        return f"{self.value}%" if self.is_percentage else str(self.value)


@frozen
class DisruptionLimit:
    """A PodDisruptionBudget's limit. The API accepts at most one of the two fields; both may be absent."""

    min_available: IntOrPercent | None
    max_unavailable: IntOrPercent | None

    def compute_allowed_disruptions(self, managed_pod_count: int, bare_pod_count: int) -> int:
        """Return how many healthy pods may be evicted. Only pods with a controller count toward scale."""
        if self.min_available and not self.min_available.is_percentage:
            desired_healthy = self.min_available.value
        elif self.min_available and managed_pod_count:
            desired_healthy = self.min_available.scale_rounding_up(managed_pod_count)
        elif self.max_unavailable and managed_pod_count:
            desired_healthy = max(
                managed_pod_count - self.max_unavailable.scale_rounding_up(managed_pod_count), 0
            )
        else:
            return 0
        return max(managed_pod_count + bare_pod_count - desired_healthy, 0)

    def __str__(self) -> str:
        if self.min_available:
            return f"minAvailable {self.min_available}"
        return f"maxUnavailable {self.max_unavailable}" if self.max_unavailable else "a budget with no limit"


def read_disruption_limit(spec: Field) -> DisruptionLimit:
    if spec["minAvailable"] and spec["maxUnavailable"]:
        raise spec["maxUnavailable"].build_error("cannot be set together with minAvailable")
    return DisruptionLimit(
        read_int_or_percent(spec["minAvailable"]), read_int_or_percent(spec["maxUnavailable"])
    )


def read_int_or_percent(field: Field) -> IntOrPercent | None:
    if not field:
        return None
    if field.is_integer:
        return IntOrPercent(field.read_count())
    if field.is_mapping or field.is_list or not _PERCENTAGE.fullmatch(field.read_string()):
        raise field.build_type_error("a non-negative integer or a percentage")
    return IntOrPercent(int(field.read_string().removesuffix("%")), is_percentage=True)
