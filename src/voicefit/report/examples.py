"""The utterances that changed most, with what was said and what each system heard in aligned columns."""

import heapq
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, zip_longest

from voicefit.report.summary import SetResult
from voicefit.report.wording import shorten
from voicefit.scoring import Alignment, ScoredUtterance

SHOWN = 5  # in each group
MOST_COLUMNS = {"wer": 30, "cer": 60}
MOST_INSERTED = 5  # in a row; a loop inserts hundreds
TOKEN_WIDTH, RAW_WIDTH = 32, 240

Texts = tuple[str, ...]  # a column: what was said, then what each system heard there


@dataclass(frozen=True)
class Cell:
    text: str
    mark: str  # "substitution", "deletion", "insertion", or "" where nothing is wrong


@dataclass(frozen=True)
class Example:
    id: str
    speaker: str | None
    errors: tuple[int, ...]  # of each system, in the whole utterance
    columns: list[tuple[Cell, ...]]
    cut_before: bool
    cut_after: bool
    right_to_left: bool
    raw: tuple[str, ...]  # what was said, then each system's text, as written


@dataclass(frozen=True)
class Group:
    title: str
    summary: str  # what the clips have in common, after "N of M clips"
    total: int
    examples: list[Example]


def example_groups(result: SetResult) -> list[Group]:
    """What was fixed and what broke or, with no base, what is right and what is wrong."""
    after = result.adapted.utterances
    if result.before is None:
        right = [(u.counts.length, (u,)) for u in after if not u.counts.errors]
        wrong = [(u.counts.errors, (u,)) for u in after if u.counts.errors]
        return [_group("Right", "with no error", right), _group("Wrong", "with errors", wrong)]
    before = {u.id: u for u in result.before.utterances}
    gains = [(before[u.id].counts.errors - u.counts.errors, (before[u.id], u)) for u in after]
    return [
        _group("Fixed", "with fewer errors", [(gain, pair) for gain, pair in gains if gain > 0]),
        _group("Broke", "with more errors", [(-gain, pair) for gain, pair in gains if gain < 0]),
    ]


def _group(title: str, summary: str, ranked: Sequence[tuple[int, Sequence[ScoredUtterance]]]) -> Group:
    first = heapq.nlargest(SHOWN, ranked, key=lambda item: item[0])
    return Group(title, summary, len(ranked), [example(systems) for _, systems in first])


def example(systems: Sequence[ScoredUtterance]) -> Example:
    """One utterance as one or more systems heard it. Of a long one, the stretch that tells most."""
    first, errors = systems[0], tuple(system.counts.errors for system in systems)
    texts = _whole_letters(_columns([system.alignment for system in systems]))
    start, stop = _telling_stretch(texts, errors.index(max(errors)) + 1, MOST_COLUMNS[first.metric])
    columns = [tuple(_cell(column[0], text) for text in column) for column in texts[start:stop]]
    directions = map(unicodedata.bidirectional, first.reference + systems[-1].hypothesis)
    right_to_left = next((d != "L" for d in directions if d in ("L", "R", "AL")), False)
    raw = tuple(
        shorten(text, RAW_WIDTH) for text in (first.reference, *(each.hypothesis for each in systems))
    )
    return Example(first.id, first.speaker, errors, columns, start > 0, stop < len(texts), right_to_left, raw)


def _columns(alignments: Sequence[Alignment]) -> Iterator[Texts]:
    said = [*alignments[0].reference, ""]
    for token, *slots in zip(said, *map(_slots, alignments), strict=True):
        for inserted in zip_longest(*(inserted for inserted, _ in slots), fillvalue=""):
            yield ("", *inserted)
        if token:
            yield (token, *(heard for _, heard in slots))


def _slots(alignment: Alignment) -> Iterator[tuple[list[str], str]]:
    """For each token said, and then for the end: what was inserted before it, and what was heard."""
    inserted: list[str] = []
    for operation, _, heard in (*alignment.pairs(), ("end", "", "")):
        if operation == "insertion":
            inserted.append(heard)
            continue
        if len(inserted) > MOST_INSERTED:
            inserted[MOST_INSERTED - 1 :] = [f"({len(inserted) - MOST_INSERTED + 1:,} more)"]
        yield inserted, heard
        inserted = []


def _whole_letters(columns: Iterator[Texts]) -> list[Texts]:
    """A combining mark, which is scored as a character, is shown on its letter."""
    joined: list[Texts] = []
    for column in columns:
        if joined and any(len(text) == 1 and unicodedata.category(text)[0] == "M" for text in column):
            joined[-1] = tuple(a + b for a, b in zip(joined[-1], column, strict=True))
        else:
            joined.append(column)
    return joined


def _telling_stretch(columns: Sequence[Texts], worst: int, width: int) -> tuple[int, int]:
    """Where the worst system errs most and the others least, with what is around those errors."""
    if len(columns) <= width:
        return 0, len(columns)
    excess = [
        sum((1 if row == worst else -1) for row, text in enumerate(column) if text != column[0])
        for column in columns
    ]
    sums = [0, *accumulate(excess)]
    start = max(range(len(columns) - width + 1), key=lambda i: sums[i + width] - sums[i])
    if telling := [i for i in range(start, start + width) if excess[i] > 0]:
        start = min(max((telling[0] + telling[-1] + 1 - width) // 2, 0), len(columns) - width)
    return start, start + width


def _cell(said: str, heard: str) -> Cell:
    mark = "" if heard == said else "deletion" if not heard else "substitution" if said else "insertion"
    return Cell(shorten(heard, TOKEN_WIDTH), mark)
