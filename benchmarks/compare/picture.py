"""Requests served over time through a rollout, as SVG: one panel a system, on the same scales."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from math import ceil, floor

from benchmarks.compare.scenarios import Measurements
from roster.loopback.load_result import RequestRecord

WIDTH, LEFT, RIGHT = 760, 44, 16
PANEL_HEIGHT, TITLE_HEIGHT, PLOT_HEIGHT = 140, 34, 84
TEXT_COLOR, GRID_COLOR, SHADE_COLOR, SERVED_COLOR, FAILED_COLOR = (
    "#24292f",
    "#d0d7de",
    "#f3f5f7",
    "#2f7fc1",
    "#d1452e",
)


def render_text(x: float, y: float, content: object, anchor: str = "start", attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" {attributes}>{content}</text>'


def parse_requests(rollout: Measurements) -> list[RequestRecord]:
    return [RequestRecord(*request) for request in rollout["timeline"]]


def count_served_per_second(rollout: Measurements) -> list[int]:
    """Whole seconds only: a part of one would look like a dip."""
    served = Counter(floor(request.ended_at) for request in parse_requests(rollout) if request.is_served)
    return [served[second] for second in range(floor(rollout["seconds"]))]


def render_panel(
    name: str, rollout: Measurements, scale_x: Callable[[float], float], max_rate: int, ticks: range
) -> Iterator[str]:
    base = TITLE_HEIGHT + PLOT_HEIGHT
    summary = "failed requests {failed:,}, lost writes {lost:,}, longest gap {gap:.2f} s".format(**rollout)
    yield render_text(
        LEFT, 22, f'<tspan font-weight="bold">{name}</tspan>: {summary}', attributes='font-size="14"'
    )
    end = scale_x(floor(rollout["seconds"]))
    if (unused_width := WIDTH - RIGHT - end) > 150:
        size = f'width="{unused_width:.0f}" height="{PLOT_HEIGHT}"'
        yield f'<rect x="{end:.0f}" y="{TITLE_HEIGHT}" {size} fill="{SHADE_COLOR}"/>'
        yield render_text(
            end + unused_width / 2, base - PLOT_HEIGHT / 2 + 4, "converged: the run has ended", "middle"
        )
    for rate in (0, max_rate):
        y = base - PLOT_HEIGHT * rate / max_rate
        yield f'<path d="M{LEFT} {y:.0f}H{WIDTH - RIGHT}" stroke="{GRID_COLOR}"/>'
        yield render_text(LEFT - 6, y + 4, rate, "end")
    bars = "".join(
        f"M{scale_x(second + 0.5):.1f} {base}v-{PLOT_HEIGHT * count / max_rate:.1f}"
        for second, count in enumerate(count_served_per_second(rollout))
    )
    yield f'<path d="{bars}" stroke="{SERVED_COLOR}" stroke-width="{0.85 * (scale_x(1) - scale_x(0)):.1f}"/>'
    failing = sorted(
        {floor(request.ended_at) for request in parse_requests(rollout) if not request.is_served}
    )
    marks = "".join(f"M{scale_x(second):.1f} {base + 3}H{scale_x(second + 1):.1f}" for second in failing)
    yield f'<path d="{marks}" stroke="{FAILED_COLOR}" stroke-width="5"/>'
    end_x = scale_x(rollout["rollout"])
    yield f'<path d="M{end_x:.0f} {TITLE_HEIGHT - 4}V{base}" stroke="{TEXT_COLOR}" stroke-dasharray="3"/>'
    yield from (render_text(scale_x(tick), base + 19, f"{tick} s", "middle") for tick in ticks)


def render_svg(rollouts: Mapping[str, Measurements]) -> str:
    """`rollouts` has the measurements of one rolling restart for each name."""
    seconds: int = ceil(max(rollout["seconds"] for rollout in rollouts.values()))
    max_rate = 10 * ceil(max(max(count_served_per_second(rollout)) for rollout in rollouts.values()) / 10)
    height = PANEL_HEIGHT * len(rollouts) + 30

    def scale_x(second: float) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * second / seconds

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}"'
        f' font-family="sans-serif" font-size="11" fill="{TEXT_COLOR}">',
        "<title>Requests served each second through a rolling restart of three pods</title>",
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
    ]
    for row, (name, rollout) in enumerate(rollouts.items()):
        shapes = render_panel(name, rollout, scale_x, max_rate, range(0, seconds, 10))
        parts += [f'<g transform="translate(0 {PANEL_HEIGHT * row})">', *shapes, "</g>"]
    legend = (
        "A rolling restart of 3 pods. "
        f'<tspan fill="{SERVED_COLOR}">Bars: requests served each second.</tspan> '
        f'<tspan fill="{FAILED_COLOR}">Under the axis: seconds with failures.</tspan> '
        "Dashes: the rollout ends."
    )
    return "\n".join([*parts, render_text(LEFT, height - 10, legend), "</svg>\n"])
