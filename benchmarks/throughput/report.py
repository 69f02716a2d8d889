"""The results on one kind of storage, and how they compare with the targets."""

from collections.abc import Iterator, Sequence
from statistics import median

from attrs import define, field

from benchmarks.tables import format_number, format_table, format_verdict
from benchmarks.throughput.measures import MEASURES
from benchmarks.throughput.systems import STOCK, WRITE_BACK, WRITE_THROUGH

MIN_RATE_FRACTION = 0.97
MAX_EXTRA_LATENCY_MILLISECONDS = 1.0
MAX_TIME_RATIOS = {"bulk": 0.5, "hsload": 1.5}
_RATE_TARGETS = {
    "small-reads": (WRITE_THROUGH, WRITE_BACK),
    "large-reads": (WRITE_THROUGH, WRITE_BACK),
    "small-writes": (WRITE_BACK,),
    "large-writes": (WRITE_BACK,),
}


@define
class Series:
    """The samples of one measure on one system."""

    values: list[float] = field(factory=list)
    request_count: int = 0
    cpu_seconds: float = 0.0

    def format_cell(self) -> str:
        lowest, highest = map(format_number, (min(self.values), max(self.values)))
        return f"{format_number(median(self.values))} ({lowest} to {highest})"


@define
class Report:
    storage: str
    system_names: Sequence[str]
    series: dict[str, dict[str, Series]] = field(factory=dict)
    """By measure, then by system."""
    storage_write_milliseconds: list[float] = field(factory=list)

    def format_header(self) -> str:
        return format_table([f"{self.storage}: median (range)", *self.system_names], [])

    def format_rows(self, measure: str) -> str:
        series = [self.series[measure][name] for name in self.system_names]
        rows = [[MEASURES[measure].title, *(item.format_cell() for item in series)]]
        if series[0].request_count:
            costs = (format_number(1000 * item.cpu_seconds / item.request_count) for item in series)
            rows.append(["the nodes' CPU time for each, ms", *costs])
        if measure == "latency":
            cell = Series(self.storage_write_milliseconds).format_cell()
            rows.append(["one bare storage write of its 64 KiB chunk, ms", *[cell] * len(series)])
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    def format_targets(self) -> str:
        return format_table(
            [self.storage, "system", "measured", "target", ""], list(self._build_target_rows())
        )

    def _build_target_rows(self) -> Iterator[list[str]]:
        for measure, series in self.series.items():
            for name in _RATE_TARGETS.get(measure, (WRITE_THROUGH,)):
                if STOCK in series and name in series:
                    measured, target, is_met = self._evaluate_target(measure, series[name], series[STOCK])
                    yield [MEASURES[measure].title, name, measured, target, format_verdict(is_met)]

    def _evaluate_target(self, measure: str, series: Series, stock: Series) -> tuple[str, str, bool]:
        if measure == "latency":
            value, baseline, write = map(
                median, (series.values, stock.values, self.storage_write_milliseconds)
            )
            limit = baseline + write + MAX_EXTRA_LATENCY_MILLISECONDS
            target = f"stock's {baseline:.2f} + a storage write's {write:.2f} + 1 = {limit:.2f}"
            return f"{value:.2f}", target, value <= limit
        # Samples of one round share the machine's other load.
        ratio = median(value / other for value, other in zip(series.values, stock.values, strict=True))
        if maximum := MAX_TIME_RATIOS.get(measure):
            return f"{ratio:.0%} of stock's", f"at most {maximum:.0%}", ratio <= maximum
        return f"{ratio:.1%} of stock's", f"at least {MIN_RATE_FRACTION:.0%}", ratio >= MIN_RATE_FRACTION
