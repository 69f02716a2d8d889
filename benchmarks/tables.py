"""Formats results as Markdown."""

from collections.abc import Iterable, Sequence


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.{1 if value >= 10 else 2}f}"


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def format_verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"
