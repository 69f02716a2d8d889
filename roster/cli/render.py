"""Renders a status for a terminal. It does not use rich, whose import and tables would slow `status`."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click

from roster.adapters.hsds.evaluation import HsdsReasonKind
from roster.adapters.hsds.nodes import NodeState, Role
from roster.adapters.worker.state import WORKER, WorkerReasonKind, WorkerState, WorkerStatus
from roster.cli.options import Service
from roster.core.probes import ProbeError, ProbeResult
from roster.core.verdict import ClusterState, ReasonKind
from roster.daemon.reports import Status
from roster.sharding.table import Phase
from roster.text import escape_unprintable

MAX_REASONS = 12

_RENUMBERING_ADVICE = (
    "Nodes renumber after a change of pods, which takes headless HSDS up to 30 s. If this lasts, "
    "read the named node's log, and restart it."
)
ADVICE: dict[str, str] = {
    ReasonKind.DISCOVERY: "Check the namespace, the selector, and the Role of the pods' service account.",
    ReasonKind.TABLE: "Check that the daemons can get, watch and patch the table's ConfigMap.",
    ReasonKind.UNMANAGED: "Delete the pod, or narrow the selector. To change mode, replace all pods at once.",
    ReasonKind.HANDOFF: "A handoff takes under a second. If it lasts, inspect the pod that it waits for.",
    ReasonKind.EMPTY: "Check the namespace (-n) and the selector (-l), and that the workload's pods start.",
    ReasonKind.NO_RESPONSE: "See why: kubectl describe pod {pod}; kubectl logs {pod} --all-containers",
    ReasonKind.INVALID_RESPONSE: "Check that the selector matches only HSDS, and --sn-port and --dn-port.",
    ReasonKind.WRONG_POD: "The pod's address now belongs to another. Delete it: kubectl delete pod {pod}",
    HsdsReasonKind.STORAGE: "Check the storage, and the credentials and bucket that {pod} uses for it.",
    HsdsReasonKind.DUPLICATE_ID: "Restart one of the two, which gives it a new id: kubectl delete pod {pod}",
    HsdsReasonKind.UNNUMBERED: _RENUMBERING_ADVICE,
    HsdsReasonKind.DUPLICATE_NUMBER: _RENUMBERING_ADVICE,
    HsdsReasonKind.NUMBER_OUT_OF_RANGE: _RENUMBERING_ADVICE,
    HsdsReasonKind.WRONG_COUNT: (
        f"{_RENUMBERING_ADVICE} Check too that HSDS's k8s_dn_label_selector selects the same pods."
    ),
    HsdsReasonKind.NOT_READY: "Fix the named cause, or read the log: kubectl logs {pod} --all-containers",
}


WORKER_ADVICE: dict[str, str] = {
    **{
        kind: ADVICE[kind]
        for kind in (ReasonKind.DISCOVERY, ReasonKind.EMPTY, ReasonKind.NO_RESPONSE, ReasonKind.WRONG_POD)
    },
    ReasonKind.INVALID_RESPONSE: "Check the selector, --service, and the ports in the sidecar's flags.",
    WorkerReasonKind.NOT_READY: "Read the worker's log: kubectl logs {pod} --all-containers",
    WorkerReasonKind.NOT_ROUTED: "Registration takes seconds. If this lasts, read the named frontend's log.",
}


class _Cell(NamedTuple):
    text: str
    color: str | None = None


def print_status(status: Status) -> None:
    has_no_color = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    click.echo(render_status(status), color=False if has_no_color else None)


def render_status(status: Status) -> str:
    """Return lines with ANSI styles."""
    return "\n".join(_render_lines(status))


def _render_lines(status: Status) -> Iterator[str]:
    if status.members or status.candidates:
        yield from _render_table(
            _build_worker_rows(status) if status.service else _build_hsds_rows(status), status
        )
        yield ""
    is_ready = status.cluster_state is ClusterState.READY
    member_count = len(status.members)
    summary = f"{member_count} member{'' if member_count == 1 else 's'}"
    if table := status.table:
        summary += f", epoch {table.epoch}" + ("" if table.phase is Phase.OPEN else f", phase {table.phase}")
    yield f"{_render_text(status.cluster_state, 'green' if is_ready else 'yellow', is_bold=True)}  {summary}"
    for reason in status.reasons[:MAX_REASONS]:
        yield _render_text(f"  {reason}")
    if len(status.reasons) > MAX_REASONS:
        yield f"  and {len(status.reasons) - MAX_REASONS} more; --json lists all"
    for candidate in status.candidates:
        yield click.style(_render_text(f"Candidate {candidate.pod}: {candidate.detail}"), dim=True)
    if status.pause_note:
        yield _render_text(f"Paused {status.pause_note}", "yellow", is_bold=True)
        yield "  Joins and evictions wait for: roster resume"
    if table and table.abort_reason:
        yield _render_text(f"The last handoff was abandoned: {table.abort_reason}", "yellow")
    for warning in status.warnings:
        yield _render_text(f"Warning: {warning}", "yellow")
    if status.reasons and (
        advice := (WORKER_ADVICE if status.service else ADVICE).get(status.reasons[0].kind)
    ):
        yield ""
        yield _render_text(f"Next: {advice.format(pod=status.reasons[0].pod)}")


def _render_table(member_rows: Sequence[Sequence[_Cell]], status: Status) -> Iterator[str]:
    """The first of `member_rows` holds the headings. The rows of the candidates follow the last."""
    blanks = [_Cell("-")] * (len(member_rows[0]) - 1)
    rows = [*member_rows, *([_Cell(candidate.pod), *blanks] for candidate in status.candidates)]
    widths = [
        max(len(escape_unprintable(cell.text)) for cell in column) for column in zip(*rows, strict=True)
    ]
    for index, row in enumerate(rows):
        line = "  ".join(
            _render_text(text, color) + " " * (width - len(escape_unprintable(text)))
            for (text, color), width in zip(row, widths, strict=True)
        ).rstrip()
        if index == 0:
            yield click.style(line, bold=True)
        else:
            yield line if index < len(member_rows) else click.style(line, dim=True)


def _build_hsds_rows(status: Status) -> list[list[_Cell]]:
    rows = [list(map(_Cell, ("POD", "ADDRESS", "SN", "COUNT", "DN", "COUNT", "NUMBER")))]
    for member in status.members:
        sn, dn = member.components[Role.SN], member.components[Role.DN]
        number = _Cell(str(dn.number) if isinstance(dn, NodeState) else "-")
        rows.append([_Cell(member.pod), _Cell(member.host), *_build_cells(sn), *_build_cells(dn), number])
    return rows


def _build_worker_rows(status: Status) -> list[list[_Cell]]:
    rows = [list(map(_Cell, ("POD", "ADDRESS", "WORKER", "INSTANCE")))]
    rows += [[_Cell(m.pod), _Cell(m.host), *_build_cells(m.components[WORKER])] for m in status.members]
    return rows if status.service == Service.DYNAMO else [row[:-1] for row in rows]


def _build_cells(result: ProbeResult) -> tuple[_Cell, _Cell]:
    """Return a component's state, and its count of dns or its instance id."""
    if isinstance(result, ProbeError):
        return _Cell(result.kind, "red"), _Cell("-")
    if isinstance(result, WorkerState):
        is_ready, detail = result.state is WorkerStatus.READY, result.id or "-"
    else:
        assert isinstance(result, NodeState)
        is_ready, detail = result.is_ready, str(result.dn_count)
    return _Cell(result.state, "green" if is_ready else "yellow"), _Cell(detail)


def _render_text(text: str, color: str | None = None, *, is_bold: bool = False) -> str:
    text = escape_unprintable(text)
    return click.style(text, color, bold=is_bold or None) if color else text
