"""What a subset is made of, beside the pool that it came from, column by column."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from matplotlib.ticker import MaxNLocator

from voicefit.corpus import Clip
from voicefit.corpus.values import is_blank

Row = tuple[Clip, Path]  # and the corpus that it is from
Cell = Callable[[Clip, Path], Any]

MOST_VALUES = 14
_EMPTY, _REST = "(empty)", "(all others)"


def compositions(pool: Sequence[Row], subset: Sequence[Row]) -> list[dict[str, Any]]:
    """For each column that varies, its values' shares of the duration. Many numbers are put in ranges."""
    names = {path.name for path in {path for _, path in pool}}
    by_name = len(names) == len({path for _, path in pool})
    cells: list[tuple[str, Cell]] = [
        ("corpus", lambda _, path: path.name if by_name else str(path)),
        *((tag, _tag(tag)) for tag in sorted({tag for row, _ in pool for tag in row.tags})),
        ("language", lambda row, _: row.language),
        ("clip length, s", lambda row, _: row.duration_s),
        ("speaker", lambda row, _: row.speaker),
    ]
    found = ((name, _values(_shares(pool, cell), _shares(subset, cell))) for name, cell in cells)
    return [{"column": name, "values": values} for name, values in found if len(values) > 1]


def _tag(name: str) -> Cell:
    return lambda row, _: row.tags.get(name)


def _shares(rows: Sequence[Row], cell: Cell) -> dict[float | str, float]:
    durations_s: defaultdict[float | str, float] = defaultdict(float)
    for row, path in rows:
        value = cell(row, path)
        is_number = type(value) in (int, float) and abs(value) < 1e15
        durations_s[value if is_number else _EMPTY if is_blank(value) else str(value)] += row.duration_s
    total_s = sum(durations_s.values())
    return {value: duration_s / total_s for value, duration_s in durations_s.items()}


def _values(pool: dict[float | str, float], subset: dict[float | str, float]) -> list[dict[str, Any]]:
    numbers = sorted(value for value in pool if not isinstance(value, str))
    labels: dict[float | str, str] = {number: f"{number:.15g}" for number in numbers}
    if len(numbers) > MOST_VALUES:
        edges = list(MaxNLocator(9, steps=[1, 2, 5, 10]).tick_values(numbers[0], numbers[-1]))
        edges.append(2 * edges[-1] - edges[-2])
        ranges = [f"{low:.10g} to under {high:.10g}" for low, high in pairwise(edges)]
        labels = {number: ranges[max(bisect_right(edges, number) - 1, 0)] for number in numbers}
    texts = sorted((v for v in pool if isinstance(v, str)), key=lambda v: (-subset.get(v, 0), -pool[v], v))
    labels |= {text: text if rank < MOST_VALUES else _REST for rank, text in enumerate(texts)}
    rows = {label: {"value": label, "pool": 0.0, "chosen": 0.0} for label in labels.values()}
    for side, shares in (("pool", pool), ("chosen", subset)):
        for value, share in shares.items():
            rows[labels[value]][side] += share  # type: ignore[operator]
    return list(rows.values())
