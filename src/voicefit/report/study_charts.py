"""The charts of a study's report."""

from collections.abc import Sequence
from itertools import cycle

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from voicefit.report.charts import COLOURS, LABEL_WIDTH, chart, named_rows, rate_axis
from voicefit.report.study_summary import Table
from voicefit.report.study_tables import with_costs
from voicefit.report.wording import shorten

COSTS = {  # its label, and the size of its unit
    "adapter_bytes": ("Adapter size, MB", 1e6),
    "train_seconds": ("Training time, minutes", 60),
    "peak_memory_bytes": ("Peak memory, GB", 1e9),
}
_SERIES = ("#3a72de", "#d1620a", "#14693a", "#8a3ab9", "#b3261e", "#586273")
_MOST_NAMED = 40


def frontier(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Of (cost, error) points, those that no other matches in one and beats in the other. Cheapest first."""
    best: list[tuple[float, float]] = []
    for point in sorted(points):
        if not best or point[1] < best[-1][1]:
            best.append(point)
    return best


def seeds_chart(table: Table) -> Markup | None:
    """The bases are left out: far above the rest, they would squeeze them together."""
    lines = [line for line in table.lines if line.rates and not line.is_base]
    if not 1 < len(lines) <= _MOST_NAMED:
        return None
    wrap = any(len(line.label) > LABEL_WIDTH for line in lines)

    def draw(axes: Axes) -> None:
        seeds = [(rate, row) for row, line in enumerate(lines) for rate in line.rates]
        if len(seeds) > len(lines):
            axes.plot(*zip(*seeds, strict=True), "|", color=COLOURS["muted"], markersize=11, label="A seed")
        means = [line.mean or 0 for line in lines]
        axes.plot(
            means, range(len(lines)), "o", color=COLOURS["adapted"], label="Mean" * (len(seeds) > len(lines))
        )
        named_rows(axes, [line.label for line in lines], wrap)
        rate_axis(axes.xaxis, table.metric.upper())

    height_in = 1.0 + (0.38 if wrap else 0.26) * len(lines)
    return chart(f"{table.metric.upper()} of each row on {table.title}", height_in, draw)


def pareto_chart(table: Table, cost: str) -> Markup:
    label, unit = COSTS[cost]
    points = [(getattr(own, cost) / unit, line.mean or 0) for line, own in with_costs(table)]
    best = frontier(points)

    def draw(axes: Axes) -> None:
        axes.step(*zip(*best, strict=True), where="post", color=COLOURS["adapted"], linewidth=1.2)
        for on, colour, name in ((False, "base", "Beaten"), (True, "adapted", "Best for its cost")):
            if own := [point for point in points if (point in best) == on]:
                axes.plot(*zip(*own, strict=True), "o" if on else "s", color=COLOURS[colour], label=name)
        if max(points)[0] > 8 * min(points)[0] > 0:
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(numticks=6))
            axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}")
            axes.xaxis.set_minor_formatter(NullFormatter())
            axes.tick_params(which="minor", length=0)
        axes.margins(0.12)
        axes.set_xlabel(label)
        rate_axis(axes.yaxis, table.metric.upper())
        if len(points) <= _MOST_NAMED:
            _number(axes, points)

    return chart(f"{table.metric.upper()} on {table.title} against {label.lower()}", 3.2, draw)


def _number(axes: Axes, points: Sequence[tuple[float, float]]) -> None:
    """Points that lie too near each other share one label."""
    axes.autoscale_view()
    groups: list[tuple[tuple[float, float], list[int]]] = []
    for number, point in enumerate(points, 1):
        for anchor, numbers in groups:
            apart = abs((axes.transScale + axes.transLimits).transform([anchor, point]).T @ [1, -1])
            if apart[0] < 0.07 and apart[1] < 0.06:
                numbers.append(number)
                break
        else:
            groups.append((point, [number]))
    for anchor, numbers in groups:
        axes.annotate(", ".join(map(str, numbers)), anchor, (5, 4), textcoords="offset points", fontsize=8.5)


def enrolment_chart(table: Table) -> Markup:
    def draw(axes: Axes) -> None:
        for curve, colour, marker in zip(table.curves, cycle(_SERIES), cycle("os^Dv"), strict=False):
            start = [] if curve.base_rate is None else [(0.0, curve.base_rate, 0.0)]
            points = [*start, *((at, line.mean or 0, line.spread or 0) for at, line in curve.points)]
            minutes, rates, spreads = zip(*points, strict=True)
            name = f" {shorten(curve.label, 14)}" if len(table.curves) > 1 else None
            axes.errorbar(minutes, rates, spreads, color=colour, marker=marker, markersize=4.5, label=name)
            for at, line in curve.points if len(table.curves) == 1 else ():
                if (share := curve.share(line)) is not None:
                    axes.annotate(
                        f"{share:.0%}", (at, line.mean or 0), (5, 5), textcoords="offset points", fontsize=8.5
                    )
        axes.margins(x=0.1, y=0.12)
        axes.set_xlim(left=-0.03 * axes.get_xlim()[1])
        axes.set_xlabel("Minutes of audio (0 is the base)")
        rate_axis(axes.yaxis, table.metric.upper())

    return chart(f"{table.metric.upper()} on {table.title} by minutes of audio", 3.2, draw)
