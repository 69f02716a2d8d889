"""The results on one kind of storage, as Markdown: every run, and roster against its targets."""

from collections.abc import Iterator, Sequence
from itertools import product
from statistics import median

from attrs import frozen

from benchmarks.cluster import Record
from benchmarks.compare.deployments import ROSTER, STOCK, SYSTEM_NAMES, TUNED_STOCK
from benchmarks.compare.scenarios import JOIN, SCENARIOS
from benchmarks.tables import format_number, format_table, format_verdict

LABELS = {
    "failed": "failed requests",
    "lost": "lost writes",
    "stale": "stale reads",
    "failed_transfers": "failed or damaged transfers",
    "wait": "longest wait, s",
    "gap": "longest gap, s",
    "rollout": "duration, s",
    "to_ready": "nodes listening to pod Ready, s",
    "probe": "`roster probe` or `hsds-node-state`, ms",
    "status": "`roster status`, s",
    "daemon_cpu": "a daemon's CPU, % of a core",
    "daemon_memory": "a daemon's resident memory, MiB",
    "nodes_cpu": "CPU of an sn and a dn, % of a core",
    "nodes_memory": "resident memory of an sn and a dn, MiB",
    "lists": "pod LISTs in 30 s",
    "writes": "API writes in 30 s",
}
# Every call of the load is repeatable, so none of its requests may fail when a dn does.
_COUNTS_THAT_MUST_BE_ZERO = ("failed", "lost", "stale", "failed_transfers")
_LIMITS = {
    (JOIN, "to_ready"): 1.5,
    ("probe", "status"): 1,
    ("idle", "daemon_cpu"): 1,
    ("idle", "daemon_memory"): 80,
    ("idle", "lists"): 0,
    ("idle", "writes"): 0,
}


@frozen
class Results:
    storage: str
    records: Sequence[Record]

    def get_values(self, system: str, scenario: str, name: str) -> list[float]:
        """Return one value for each run."""
        return [
            record["measurements"][name]
            for record in self.records
            if (record["storage"], record["system"], record["scenario"]) == (self.storage, system, scenario)
            and name in record["measurements"]
        ]

    def format_runs(self) -> str:
        systems = [name for name in SYSTEM_NAMES if any(record["system"] == name for record in self.records)]
        rows = []
        for scenario, name in product(SCENARIOS, LABELS):
            cells = [
                " · ".join(map(format_number, self.get_values(system, scenario, name))) for system in systems
            ]
            if any(cells):
                rows.append([_format_title(scenario, name), *cells])
        return format_table([self.storage, *systems], rows)

    def format_targets(self) -> str:
        """A time is the median of the runs. A count that must be 0 is their sum."""
        rows = [
            [_format_title(scenario, name), format_number(value), target, format_verdict(value <= limit)]
            for scenario, name, limit, target in self._list_targets()
            if (values := self.get_values(ROSTER, scenario, name))
            for value in [median(values) if limit else sum(values)]
        ]
        return format_table([self.storage, ROSTER, "target", ""], rows)

    def _list_targets(self) -> Iterator[tuple[str, str, float, str]]:
        """Yield the scenario, the measurement, its limit and the description of that limit."""
        if gaps := self.get_values(TUNED_STOCK, "restart", "gap"):
            limit = median(gaps) / 10
            yield "restart", "wait", limit, f"a tenth of tuned stock's longest gap: {limit:.2f}"
            for scenario in ("transfers", "bulk"):
                if writes := self.get_values(ROSTER, scenario, "storage_write"):
                    total = 2 * limit + median(writes)
                    yield scenario, "wait", total, f"twice that, plus one storage write: {total:.2f}"
        if durations := self.get_values(STOCK, "probe", "probe") + self.get_values(
            TUNED_STOCK, "probe", "probe"
        ):
            limit = median(durations) / 3
            yield "probe", "probe", limit, f"a third of `hsds-node-state`'s: {format_number(limit)}"
        for (scenario, name), limit in _LIMITS.items():
            yield scenario, name, limit, f"at most {limit}"
        for scenario, name in product(SCENARIOS, _COUNTS_THAT_MUST_BE_ZERO):
            yield scenario, name, 0, "0"


def _format_title(scenario: str, name: str) -> str:
    return f"{SCENARIOS[scenario].title}: {LABELS[name]}"
