"""sclite's alignment: a substitution costs 4, an insertion or a deletion 3.

Least cost is greatest gain when a hit gains 3, a substitution 1 and a gap nothing. Writing each token x
as the three symbols ($, x, x) makes that gain the length of a longest common subsequence, which has a
bit-parallel solution: a row of the table is one integer, with three bits for each hypothesis token and a
zero wherever the gain grows. Long texts are worked in blocks of rows, inside the band that any best path
must keep to, and only each block's first row is stored.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from rapidfuzz.distance import Levenshtein

Operation = Literal["hit", "substitution", "deletion", "insertion"]
_OPERATIONS: dict[str, Operation] = {"C": "hit", "S": "substitution", "D": "deletion", "I": "insertion"}
_BLOCK_ROWS = 512


@dataclass(frozen=True, slots=True)
class ErrorCounts:
    """Counts add; rates come from the sums."""

    hits: int = 0
    substitutions: int = 0
    deletions: int = 0
    insertions: int = 0

    def __add__(self, other: "ErrorCounts") -> "ErrorCounts":
        return ErrorCounts(
            self.hits + other.hits,
            self.substitutions + other.substitutions,
            self.deletions + other.deletions,
            self.insertions + other.insertions,
        )

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def length(self) -> int:
        """Words or characters in the reference."""
        return self.hits + self.substitutions + self.deletions

    @property
    def rate(self) -> float:
        """Errors per reference token. With no reference at all, the number of insertions."""
        return self.errors / max(self.length, 1)


class Pair(NamedTuple):
    """One column of an alignment. The side that has no token holds an empty string."""

    operation: Operation
    reference: str
    hypothesis: str


@dataclass(frozen=True, slots=True)
class Alignment:
    """Two token sequences and the path between them, in sclite's letters: C, S, D and I."""

    reference: Sequence[str]
    hypothesis: Sequence[str]
    path: str

    @property
    def counts(self) -> ErrorCounts:
        return ErrorCounts(*map(self.path.count, "CSDI"))

    def pairs(self) -> list[Pair]:
        said, heard = iter(self.reference), iter(self.hypothesis)
        return [
            Pair(_OPERATIONS[step], "" if step == "I" else next(said), "" if step == "D" else next(heard))
            for step in self.path
        ]


def align(reference: Sequence[str], hypothesis: Sequence[str]) -> Alignment:
    """Align lists of words, or strings by character. Ties go diagonal, then insertion, then deletion."""
    i, j = len(reference), len(hypothesis)
    while i and j and reference[i - 1] == hypothesis[j - 1]:
        i, j = i - 1, j - 1
    head = _Table(reference[:i], hypothesis[:j]).trace() if i and j else "D" * i + "I" * j
    return Alignment(reference, hypothesis, head + "C" * (len(reference) - i))


class _Table:
    def __init__(self, reference: Sequence[str], hypothesis: Sequence[str]) -> None:
        self.reference, self.hypothesis = reference, hypothesis
        n, m = len(reference), len(hypothesis)
        # Levenshtein's path costs at most 4 an edit, which bounds the gaps, at 3 each, on a best path.
        gaps = Levenshtein.distance(reference, hypothesis) * 4 // 3
        self.most_deletions, self.most_insertions = (gaps + n - m) // 2, (gaps + m - n) // 2
        columns = defaultdict(list)
        for column, token in enumerate(hypothesis):
            columns[token].append(column)
        self.matches = lru_cache(1024)(lambda token: sum(0b110 << 3 * column for column in columns[token]))

    def _first_column(self, start: int) -> int:
        return max(start - self.most_deletions, 0)

    def _rows(self, start: int, first_row: int) -> list[int]:
        """The block from row `start`, within the band. Rows come and go inverted: a one is a gain."""
        tokens = self.reference[start : start + _BLOCK_ROWS]
        low = self._first_column(start)
        high = min(start + len(tokens) + self.most_insertions, len(self.hypothesis))
        ones = (1 << 3 * (high - low)) - 1
        dollars = ones // 0b111
        matches = {token: self.matches(token) >> 3 * low & ones for token in set(tokens)}
        rows, row = [first_row], first_row ^ ones
        for token in tokens:
            for mask in (dollars, matches[token], matches[token]):
                if found := row & mask:
                    row = (row + found) | (row ^ found)
            row &= ones
            rows.append(row ^ ones)
        return rows

    def trace(self) -> str:
        reference, hypothesis = self.reference, self.hypothesis
        starts = range(0, len(reference), _BLOCK_ROWS)
        first_rows = [0]
        for start in starts[:-1]:
            moved = self._first_column(start + _BLOCK_ROWS) - self._first_column(start)
            first_rows.append(self._rows(start, first_rows[-1])[-1] >> 3 * moved)

        steps = []
        i, j = len(reference), len(hypothesis)
        for start in reversed(starts):
            rows, low = self._rows(start, first_rows.pop()), self._first_column(start)
            while i > start:
                if j == low:
                    step = "D"
                elif reference[i - 1] == hypothesis[j - 1]:
                    step = "C"
                else:
                    step = _error_step(rows[i - start - 1], rows[i - start], j - low)
                steps.append(step)
                i, j = i - (step != "I"), j - (step != "D")
        return "I" * j + "".join(reversed(steps))


def _error_step(above: int, row: int, column: int) -> str:
    """The step into a cell whose two tokens differ."""
    before = (1 << 3 * (column - 1)) - 1
    gain_from_left = (row >> 3 * (column - 1) & 0b111).bit_count()
    if (above & before).bit_count() + 1 == (row & before).bit_count() + gain_from_left:
        return "S"
    return "D" if gain_from_left else "I"
