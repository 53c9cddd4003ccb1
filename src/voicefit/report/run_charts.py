"""The charts of a run's report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from voicefit.report.charts import COLOURS, chart, named_rows, rate_axis
from voicefit.report.summary import RunSummary, SetResult
from voicefit.report.wording import percent

MOST_NAMED_SPEAKERS = 40  # with more, the chart has a dot for each and the table has the names
MOST_LOSS_POINTS = 100


@dataclass(frozen=True)
class SpeakerRates:
    name: str
    clips: int
    base: float | None
    adapted: float

    @property
    def change(self) -> float:
        return 0.0 if self.base is None else self.adapted - self.base


def speaker_rates(result: SetResult) -> list[SpeakerRates]:
    """Each named speaker, from the one whom the base (or else the model) understands least."""
    before = {name: score.rate for name, score in result.before.speakers.items()} if result.before else {}
    rows = [
        SpeakerRates(name, len(score.utterances), before.get(name), score.rate)
        for name, score in result.adapted.speakers.items()
    ]
    return sorted(rows, key=lambda row: -(row.adapted if row.base is None else row.base))


def rates_chart(results: Sequence[SetResult]) -> Markup:
    """A bar and an interval for each system on each set."""
    systems = list(results[0].systems)
    height = 0.76 / len(systems) if len(systems) > 1 else 0.38

    def draw(axes: Axes) -> None:
        reach = 0.01
        for place, system in enumerate(systems):
            shift, paired = height * (place - (len(systems) - 1) / 2), len(systems) > 1
            scores = {row + shift: s for row, result in enumerate(results) if (s := getattr(result, system))}
            rates, label = [score.rate for score in scores.values()], system.title() if paired else None
            axes.barh(
                list(scores),
                rates,
                0.9 * height,
                color=COLOURS["muted" if system == "start" else system],
                label=label,
            )
            for y, score in scores.items():
                if score.interval:
                    axes.plot(score.interval, [y, y], "|-", color=COLOURS["ink"], linewidth=1.1, markersize=6)
                end = max([score.rate, *(score.interval or ())])
                axes.annotate(percent(score.rate), (end, y), (5, 0), textcoords="offset points", va="center")
                reach = max(reach, end)
        axes.set_xlim(0, reach * 1.25)
        named_rows(axes, [result.name for result in results])
        rate_axis(axes.xaxis, " or ".join(sorted({result.adapted.metric.upper() for result in results})))

    return chart(
        "Error rate on each set, with 95% intervals", 1.0 + 0.33 * max(2, len(systems)) * len(results), draw
    )


def loss_chart(run: RunSummary) -> Markup:
    """A long run is drawn as the means of equal stretches."""

    def draw(axes: Axes) -> None:
        stretches = np.array_split(np.array(run.losses, float), min(len(run.losses), MOST_LOSS_POINTS))
        steps, losses = np.array([stretch.mean(axis=0) for stretch in stretches]).T
        marker = "o" if len(steps) == 1 else ""
        axes.plot(steps, losses, color=COLOURS["adapted"], linewidth=1.5, marker=marker, label="Loss")
        axes.set_ylabel("Training loss")
        axes.yaxis.grid(True)
        _step_axis(axes, run)

    return chart("Training loss by step", 2.9, draw)


def dev_chart(run: RunSummary) -> Markup:
    def draw(axes: Axes) -> None:
        rates = dict(run.dev_curve)
        if run.verdict is not None and 0 in rates:
            axes.axhline(
                rates[0],
                color=COLOURS["base"],
                linestyle="--",
                linewidth=1.2,
                label=run.results[0].before_name,
            )
        axes.plot(list(rates), list(rates.values()), "o-", color=COLOURS["adapted"], markersize=4)
        if run.chosen_step in rates:
            chosen = rates[run.chosen_step]
            axes.plot(run.chosen_step, chosen, "o", color=COLOURS["ink"], markersize=11, fillstyle="none")
        rate_axis(axes.yaxis, "Development error rate")
        axes.set_ylim(top=max(*rates.values(), 0.01) * 1.12)
        _step_axis(axes, run)

    return chart("Development error rate by step", 2.9, draw)


def strength_chart(run: RunSummary) -> Markup:
    def draw(axes: Axes) -> None:
        rates = dict(run.strength_curve)
        axes.plot(list(rates), list(rates.values()), "o-", color=COLOURS["adapted"], markersize=4)
        label = f"Kept: {run.strength:g}"
        axes.axvline(run.strength or 1, color=COLOURS["ink"], linestyle=":", linewidth=1.2, label=label)
        rate_axis(axes.yaxis, "Development error rate")
        axes.set(ylim=(0, max(*rates.values(), 0.01) * 1.12), xlabel="Strength")

    return chart("Development error rate by strength", 2.9, draw)


def _step_axis(axes: Axes, run: RunSummary) -> None:
    if run.chosen_step is not None:
        label = f"Chosen: step {run.chosen_step:,}"
        axes.axvline(run.chosen_step, color=COLOURS["ink"], linestyle=":", linewidth=1.2, label=label)
    last = max(1, *(step for step, _ in (*run.losses, *run.dev_curve)))
    axes.set(xlim=(-0.04 * last, 1.04 * last), xlabel="Step")
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))


def speaker_chart(result: SetResult, speakers: Sequence[SpeakerRates]) -> Markup:
    """Named rows for a few speakers; for many, a dot each, or a histogram where there is no base."""
    metric = result.adapted.metric.upper()
    reach = max(0.01, *(max(row.base or 0, row.adapted) for row in speakers)) * 1.06
    if len(speakers) <= MOST_NAMED_SPEAKERS:
        plot, height_in = _speaker_rows, 1.0 + 0.19 * len(speakers)
    else:
        plot, height_in = (_speaker_dots, 4.4) if result.base else (_speaker_histogram, 2.9)

    def draw(axes: Axes) -> None:
        axes.set_xlim(0, reach)
        plot(axes, speakers, metric, result.before_name)

    return chart(f"{metric} of each speaker in {result.name}", height_in, draw)


def _speaker_rows(axes: Axes, speakers: Sequence[SpeakerRates], metric: str, before_name: str) -> None:
    before = {y: row.base for y, row in enumerate(speakers) if row.base is not None}
    if before:
        after = [row.adapted for row in speakers]
        axes.hlines(list(before), list(before.values()), after, color=COLOURS["base"], linewidth=1.2)
        (line,) = axes.plot(
            list(before.values()), list(before), "o", color=COLOURS["muted"], label=before_name
        )
        line.set(markerfacecolor=COLOURS["paper"], clip_on=False)
    _adapted_marks(axes, speakers, [(row.adapted, y) for y, row in enumerate(speakers)])
    named_rows(axes, [row.name for row in speakers])
    rate_axis(axes.xaxis, metric)


def _speaker_dots(axes: Axes, speakers: Sequence[SpeakerRates], metric: str, before_name: str) -> None:
    axes.axline((0, 0), slope=1, color=COLOURS["base"], linestyle="--", linewidth=1.2, label="No change")
    size = max(2.0, min(5.5, 80 / math.sqrt(len(speakers))))
    _adapted_marks(axes, speakers, [(row.base or 0, row.adapted) for row in speakers], size, alpha=0.65)
    axes.set_ylim(axes.get_xlim())
    rate_axis(axes.xaxis, f"{before_name} {metric}")
    rate_axis(axes.yaxis, f"Adapted {metric}")


def _speaker_histogram(axes: Axes, speakers: Sequence[SpeakerRates], metric: str, before_name: str) -> None:
    rates = [row.adapted for row in speakers]
    axes.hist(rates, 20, range=axes.get_xlim(), color=COLOURS["adapted"], edgecolor=COLOURS["paper"])
    axes.set_ylabel("Speakers")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    rate_axis(axes.xaxis, metric)


def _adapted_marks(
    axes: Axes,
    speakers: Sequence[SpeakerRates],
    points: Sequence[tuple[float, float]],
    size: float = 6,
    alpha: float = 1,
) -> None:
    """A point for each speaker. Those who lost differ in shape as well as colour."""
    name = None if speakers[0].base is None else "Adapted"
    for lost, marker, colour, label in ((False, "o", "adapted", name), (True, "^", "worse", "More errors")):
        if chosen := [point for row, point in zip(speakers, points, strict=True) if (row.change > 0) == lost]:
            (line,) = axes.plot(*zip(*chosen, strict=True), marker, color=COLOURS[colour], label=label)
            line.set(markersize=size * (1.2 if lost else 1), markeredgewidth=0, alpha=alpha, clip_on=False)
