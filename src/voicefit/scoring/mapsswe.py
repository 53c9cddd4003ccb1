"""The matched-pairs sentence-segment word error test (MAPSSWE), as NIST's sc_stats computes it."""

import math
import statistics
from collections.abc import Iterator, Sequence

_BOUNDARY = 2  # tokens in a row that both systems got right


def segment_differences(baseline: str, other: str) -> Iterator[int]:
    """The baseline's errors less the other's in each segment, from two alignment paths over one reference."""
    difference, clean_run, is_open = 0, 0, False
    for (inserted_a, wrong_a), (inserted_b, wrong_b) in zip(_slots(baseline), _slots(other), strict=True):
        difference += inserted_a + wrong_a - inserted_b - wrong_b
        if inserted_a or inserted_b or wrong_a or wrong_b:
            clean_run, is_open = 0, True
        clean_run += not (wrong_a or wrong_b)
        if is_open and clean_run == _BOUNDARY:
            yield difference
            difference, is_open = 0, False
    if is_open:
        yield difference


def _slots(path: str) -> Iterator[tuple[int, bool]]:
    """For each reference token, and then for the end: the insertions before it, and whether it is wrong."""
    inserted = 0
    for step in path:
        if step == "I":
            inserted += 1
        else:
            yield inserted, step != "C"
            inserted = 0
    yield inserted, False


def z_test(differences: Sequence[int]) -> tuple[float, float]:
    """Z and its two-sided p.

    Where all segments differ by the same amount, Z would divide by zero. It is then 0, as in sc_stats,
    and p is that of the exact sign test.
    """
    if len(set(differences)) < 2:
        return 0.0, 0.5 ** (len(differences) - 1) if any(differences) else 1.0
    z = statistics.fmean(differences) / (statistics.stdev(differences) / math.sqrt(len(differences)))
    return z, math.erfc(abs(z) / math.sqrt(2))
