"""Update strategies, and their arithmetic as the controllers implement it."""

from enum import Enum, auto

from attrs import field, frozen

from roster.check.fields import Field
from roster.check.findings import SourceLocation
from roster.check.scaling import IntOrPercent, read_int_or_percent

ZERO, ONE = IntOrPercent(0), IntOrPercent(1)
DEFAULT_LIMIT = IntOrPercent(25, is_percentage=True)
MIN_READY_DELAY = 5
"""The minReadySeconds from which a new pod is taken to serve by the time that the next old one stops."""


class Controller(Enum):
    DEPLOYMENT = auto()
    STATEFUL_SET = auto()
    DAEMON_SET = auto()
    ARGO_CANARY = auto()
    ARGO_PARALLEL = auto()  # Blue-green, or a canary with traffic routing: both revisions run in full.
    DYNAMO_OPERATOR = auto()
    GROVE = auto()  # Or LeaderWorkerSet. A DynamoGraphDeployment cannot configure either.


@frozen
class Strategy:
    controller: Controller
    location: SourceLocation
    max_unavailable: IntOrPercent
    max_surge: IntOrPercent
    partition: int = 0
    has_ready_delay: bool = False
    is_implicit: bool = field(default=False, eq=False)

    @property
    def supports_surge(self) -> bool:
        return self.controller not in (Controller.STATEFUL_SET, Controller.GROVE)

    def compute_surge_count(self, replicas: int) -> int:
        surge_count = self.max_surge.scale_rounding_up(replicas)
        # If both limits are 0, Dynamo's operator adds a pod. The other controllers stop one.
        if self.controller is Controller.DYNAMO_OPERATOR and not surge_count:
            return int(not self.max_unavailable.scale_rounding_down(replicas))
        return surge_count

    def compute_unavailable_count(self, replicas: int) -> int:
        # The API reference says that a StatefulSet's maxUnavailable rounds up. The controller rounds down.
        lower_bound = 0 if self.compute_surge_count(replicas) else 1
        limit = max(self.max_unavailable.scale_rounding_down(replicas), lower_bound)
        return min(limit, max(replicas - self.partition, 0))


def read_deployment_strategy(spec: Field) -> Strategy | None:
    if _is_rolling_update(spec["strategy"], alternative="Recreate"):
        limits = spec["strategy"]["rollingUpdate"]
        is_implicit = not (limits["maxUnavailable"] or limits["maxSurge"])
        return _read_surge_strategy(Controller.DEPLOYMENT, spec, limits, is_implicit)
    return None


def read_stateful_set_strategy(spec: Field) -> Strategy | None:
    strategy = spec["updateStrategy"]
    if not _is_rolling_update(strategy, alternative="OnDelete"):
        return None
    limits = strategy["rollingUpdate"]
    return Strategy(
        Controller.STATEFUL_SET,
        limits["maxUnavailable"].location,
        read_int_or_percent(limits["maxUnavailable"]) or ONE,
        ZERO,
        limits["partition"].read_count(0),
        _has_ready_delay(spec),
        is_implicit=not (strategy["type"] or limits.read_mapping()),
    )


def read_daemon_set_strategy(spec: Field) -> Strategy | None:
    """Return the strategy on one node: a surge of any size starts the new pod beside the old one."""
    if not _is_rolling_update(spec["updateStrategy"], alternative="OnDelete"):
        return None
    max_surge = spec["updateStrategy"]["rollingUpdate"]["maxSurge"]
    limits = (ZERO, ONE) if (read_int_or_percent(max_surge) or ZERO).value else (ONE, ZERO)
    return Strategy(Controller.DAEMON_SET, max_surge.location, *limits)


def read_argo_strategy(spec: Field) -> Strategy:
    canary = spec["strategy"]["canary"]
    if parallel := spec["strategy"]["blueGreen"] or canary["trafficRouting"]:
        max_surge = IntOrPercent(100, is_percentage=True)
        return Strategy(
            Controller.ARGO_PARALLEL,
            parallel.location,
            ZERO,
            max_surge,
            has_ready_delay=_has_ready_delay(spec),
        )
    return _read_surge_strategy(Controller.ARGO_CANARY, spec, canary)


def _read_surge_strategy(
    controller: Controller, spec: Field, limits: Field, is_implicit: bool = False
) -> Strategy:
    max_unavailable = limits["maxUnavailable"]
    return Strategy(
        controller,
        max_unavailable.location,
        read_int_or_percent(max_unavailable) or DEFAULT_LIMIT,
        read_int_or_percent(limits["maxSurge"]) or DEFAULT_LIMIT,
        has_ready_delay=_has_ready_delay(spec),
        is_implicit=is_implicit,
    )


def _is_rolling_update(strategy: Field, alternative: str) -> bool:
    return strategy["type"].read_enum(("RollingUpdate", alternative), "RollingUpdate") != alternative


def _has_ready_delay(spec: Field) -> bool:
    return spec["minReadySeconds"].read_count(0) >= MIN_READY_DELAY
