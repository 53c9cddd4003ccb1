"""The report of a choice of training data."""

from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import Markup
from matplotlib.axes import Axes
from numpy.typing import NDArray

from voicefit.corpus import Fault
from voicefit.report.charts import COLOURS, chart, named_rows, rate_axis
from voicefit.report.page import render_page

_MARKS: dict[str, dict[str, Any]] = {
    "pool": {"color": COLOURS["base"], "markersize": 2.6, "alpha": 0.5, "marker": "o", "markeredgewidth": 0},
    "chosen": {"color": COLOURS["adapted"], "markersize": 3.6, "marker": "o", "markeredgewidth": 0},
    "target": {"color": "#d1620a", "markersize": 4, "marker": "x", "markeredgewidth": 1.1},
}


def render_selection(
    result: Mapping[str, Any], picture: Mapping[str, NDArray[Any]], skipped: Sequence[Fault]
) -> str:
    """`result` is what `select --json` prints, and `picture` holds the points of pool, chosen and target."""
    return render_page(
        "selection.html",
        result=result,
        picture=_map(picture) if picture else None,
        columns=[(each["column"], _shares_chart(**each)) for each in result["composition"]],
        skipped=skipped,
    )


def _map(picture: Mapping[str, NDArray[Any]]) -> Markup:
    def draw(axes: Axes) -> None:
        for name, marks in _MARKS.items():
            axes.plot(*picture[name].T, linestyle="", label=name.title(), **marks)
        axes.set(xticks=[], yticks=[], xlabel="First principal component", ylabel="Second")

    return chart("The pool, the target and the chosen clips, with similar clips near each other", 4.2, draw)


def _shares_chart(column: str, values: Sequence[Mapping[str, Any]]) -> Markup:
    def draw(axes: Axes) -> None:
        for side, colour, shift in (("pool", "base", -0.2), ("chosen", "adapted", 0.2)):
            rows, shares = [row + shift for row in range(len(values))], [value[side] for value in values]
            bars = axes.barh(rows, shares, 0.38, color=COLOURS[colour], label=side.title())
            labels = [f"{share:.0%}" if share >= 0.01 or not share else "<1%" for share in shares]
            axes.bar_label(bars, labels, padding=3, fontsize=8)
        axes.margins(x=0.12)
        named_rows(axes, [value["value"] for value in values])
        rate_axis(axes.xaxis, "Share of the duration")

    return chart(f"Shares of the pool and of the choice by {column}", 0.95 + 0.34 * len(values), draw)
