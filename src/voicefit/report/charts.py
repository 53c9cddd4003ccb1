"""What every chart shares: one look, and SVG whose text stays text.

A chart is drawn about as wide as a phone, so that it is legible there, and a wide page holds two abreast.
"""

import io
import re
import textwrap
import threading
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from voicefit.report.wording import shorten

COLOURS = {
    "ink": "#1b2430",
    "muted": "#586273",
    "rule": "#e2e6ec",
    "base": "#98a1b1",
    "adapted": "#3a72de",
    "worse": "#b3261e",
    "paper": "#fefefe",
}
_NAMES = {colour: name for name, colour in COLOURS.items()}
WIDTH_IN = 4.8
LABEL_WIDTH = 22  # characters

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser draws the text, in whatever script
    "text.parse_math": False,
    "font.family": "DejaVu Sans",  # only measured, and wider than the fonts that replace it
    "font.size": 10,
    "text.color": COLOURS["ink"],
    "axes.labelcolor": COLOURS["muted"],
    "axes.edgecolor": COLOURS["base"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": COLOURS["rule"],
    "xtick.labelcolor": COLOURS["muted"],
    "ytick.labelcolor": COLOURS["muted"],
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 5,
    "ytick.major.pad": 5,
    "legend.frameon": False,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1.2,
}
# Matplotlib reads some settings only from its process-wide table, so charts borrow that one at a time.
_BORROWED = threading.Lock()


def chart(description: str, height_in: float, draw: Callable[[Axes], None]) -> Markup:
    """An inline SVG of what `draw` puts on the axes. Whatever it labels goes into a legend above them."""
    style: dict[Any, Any] = {k: v for k, v in matplotlib.rcParamsDefault.items() if k != "backend"}
    style |= _STYLE | {"svg.hashsalt": ascii(description)}
    out = io.StringIO()
    with _BORROWED, matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = Figure(figsize=(WIDTH_IN, height_in), layout="constrained")
        axes = figure.add_subplot()
        draw(axes)
        if axes.get_legend_handles_labels()[0]:
            figure.legend(loc="outside upper right", ncols=3)
        figure.savefig(out, format="svg", transparent=True)
    # Group ids would repeat from chart to chart, and nothing refers to them.
    drawing = re.sub(r'<g id="[^"]*"', "<g", out.getvalue().partition("</metadata>")[2])
    # The page's theme may replace a colour. Text is left alone.
    drawing = re.sub(r"<[^>]*>", lambda tag: re.sub(r"(?<=: )#[0-9a-f]{6}", _themed, tag[0]), drawing)
    opening = Markup('<svg class="chart" role="img" aria-label="{}" viewBox="0 0 {:g} {:g}">')
    return opening.format(description, WIDTH_IN * 72, height_in * 72) + Markup(drawing)


def _themed(colour: re.Match[str]) -> str:
    return f"var(--{_NAMES[colour[0]]}, {colour[0]})" if colour[0] in _NAMES else colour[0]


def as_file(inline: Markup) -> str:
    """A chart as an SVG file of its own, legible on a dark page too."""
    spaces = 'xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'
    opening = f'<svg {spaces} width="{WIDTH_IN * 100:g}" style="background: white"'
    return str(inline).replace('<svg class="chart"', opening, 1).replace("'DejaVu Sans'", "sans-serif")


def rate_axis(axis: Axis, label: str) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(lambda rate, _: f"{rate * 100:g}%")
    axis.set_label_text(label)
    axis.grid(True)


def named_rows(axes: Axes, names: list[str], wrap: bool = False) -> None:
    """Rows 0, 1, 2... from the top down, each beside its name. With `wrap`, a long name takes two lines."""
    parts = [textwrap.wrap(name, LABEL_WIDTH) or [""] if wrap else [name] for name in names]
    lines = [[first, " ".join(rest)] if rest else [first] for first, *rest in parts]
    labels = ["\n".join(shorten(line, LABEL_WIDTH) for line in own) for own in lines]
    axes.set_yticks(range(len(names)), labels, color=COLOURS["ink"])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.spines["bottom"].set_visible(False)
