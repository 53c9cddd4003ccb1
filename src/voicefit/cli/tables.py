"""Scores and comparisons as tables for the terminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from voicefit.cli.console import printable
from voicefit.progress import describe_p

if TYPE_CHECKING:
    from voicefit.scoring import Comparison, Score

_FEW_SPEAKERS = 12
VERDICT_STYLES = {"better": "bold green", "inconclusive": "yellow", "worse": "bold red"}


def score_tables(
    systems: Sequence[Score], comparisons: Sequence[Comparison] = (), speakers: bool | None = None
) -> Group:
    """Tables for systems scored on the same references. Speakers show by default where they are few."""
    if speakers is None:
        speakers = 1 < len(systems[0].speakers) <= _FEW_SPEAKERS
    parts = [_systems(systems)]
    if speakers and systems[0].speakers:
        parts.append(_speakers(systems))
    parts += map(_comparison, comparisons)
    return Group(*[piece for part in parts for piece in (Text(), part)][1:])


def _systems(systems: Sequence[Score]) -> Group:
    first = systems[0]
    leading, second = ("WER", "CER") if first.metric == "wer" else ("CER", "WER")
    table = _table("System", f"{leading} %", "95% interval", f"{second} %", "Sub", "Del", "Ins")
    for system in systems:
        counts = system.counts
        table.add_row(
            _plain(system.name),
            f"{100 * system.rate:.2f}",
            "{:.2f} to {:.2f}".format(*(100 * end for end in system.interval)) if system.interval else "-",
            f"{100 * (system.cer if second == 'CER' else system.wer):.2f}",
            *(f"{count:,}" for count in (counts.substitutions, counts.deletions, counts.insertions)),
        )
    size = f"{_unit(first)}: {first.counts.length:,}. Utterances: {len(first.utterances):,}."
    notes = (_plain(f"{system.name}: {system.note}") for system in systems if system.note)
    return Group(table, Text(f"{size} Normalizer: {first.normalizer}.", style="dim"), *notes)


def _speakers(systems: Sequence[Score]) -> Group:
    first = systems[0]
    table = _table("Speaker", _unit(first), *(f"{s.name} {s.metric.upper()} %".strip() for s in systems))
    for name, speaker in first.speakers.items():
        rates = (f"{100 * system.speakers[name].rate:.2f}" for system in systems)
        table.add_row(_plain(name), f"{speaker.counts.length:,}", *rates)
    return Group(table)


def _comparison(result: Comparison) -> Group:
    low, high = result.interval
    relative = "" if result.relative is None else f", {result.relative:+.1%} relative"
    return Group(
        _plain(f"{result.other.name} against {result.baseline.name}: ").append(
            result.verdict, VERDICT_STYLES[result.verdict]
        ),
        Text(
            f"  {result.metric.upper()} {100 * result.difference:+.2f} points "
            f"(95% interval {100 * low:+.2f} to {100 * high:+.2f}){relative}\n"
            f"  Bootstrap over {result.resampled}: {describe_p(result.bootstrap_p)}\n"
            f"  MAPSSWE: {describe_p(result.mapsswe_p)} (Z {result.z:.3f}, segments {result.segments:,})"
        ),
    )


def _table(label: str, *figures: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    table.add_column(label, overflow="fold")
    for figure in figures:
        table.add_column(_plain(figure), justify="right", overflow="fold")
    return table


def _plain(text: str) -> Text:
    """A user's text, with no character that a terminal would act on."""
    return Text(printable(text))


def _unit(score: Score) -> str:
    return "Words" if score.metric == "wer" else "Characters"
