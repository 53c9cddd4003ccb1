"""Paired tests between systems that were each trained with several seeds.

A seed is not more test speech. Each system's errors are averaged over its seeds, and the speakers or utterances are
resampled for all systems alike. The luck of training is then added to each draw by Student's t, since resampling a
few seeds would understate it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import variance
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from voicefit.scoring import bootstrap
from voicefit.scoring.comparison import ALPHA, Verdict
from voicefit.scoring.scores import Metric, Score

_DRAWS_FOR_A_PAIR = 100  # at least, or the smallest p could not survive the correction
_DRAWS_AT_ONCE = 100
_Floats = NDArray[np.float64]
Name = TypeVar("Name")


@dataclass(frozen=True)
class Tally:
    """What the tests need of a score: its errors in each unit that the bootstrap draws."""

    errors: _Floats
    lengths: _Floats
    metric: Metric
    resampled: str | None

    @classmethod
    def of(cls, score: Score) -> "Tally":
        errors, lengths = np.array([(unit.errors, unit.length) for unit in score.counts_by_unit()], float).T
        return cls(errors, lengths, score.metric, score.resampled)

    @property
    def rate(self) -> float:
        return float(self.errors.sum() / max(1, self.lengths.sum()))


@dataclass(frozen=True)
class PairedTest:
    difference: float  # of the mean rates; negative is an improvement
    interval: tuple[float, float]  # 95%, not corrected
    p: float
    holm_p: float

    @property
    def verdict(self) -> Verdict:
        if self.holm_p >= ALPHA:
            return "inconclusive"
        return "better" if self.difference < 0 else "worse"


def paired_over_seeds(
    systems: Mapping[Name, Sequence[Tally]], pairs: Sequence[tuple[Name, Name]]
) -> dict[tuple[Name, Name], PairedTest]:
    """Each pair's first system against its second, corrected as one family. All are of the same references.

    A pair is left out where a system has no score, or where the utterances are too few to draw from.
    """
    pairs = [(a, b) for a, b in pairs if systems[a] and systems[b] and systems[a][0].resampled]
    if not pairs:
        return {}
    used = list(dict.fromkeys(name for pair in pairs for name in pair))
    count = max(bootstrap.RESAMPLES, _DRAWS_FOR_A_PAIR * len(pairs))
    rng, lengths = np.random.default_rng(0), systems[used[0]][0].lengths
    means = {name: np.mean([tally.errors for tally in systems[name]], axis=0) for name in used}
    rates = dict(zip(used, _drawn_rates(np.array(list(means.values())), lengths, count, rng), strict=True))
    tests = []
    for a, b in pairs:
        draws, added = rates[a] - rates[b] + _luck(systems[a], systems[b], count, rng), means[a] - means[b]
        # With few units that differ, the bootstrap overstates. No exact test could go below this.
        p = min(1.0, max(bootstrap.p_value(draws), 2 * 0.5 ** int(np.count_nonzero(added))))
        tests.append((float(added.sum() / max(1, lengths.sum())), bootstrap.percentile_interval(draws), p))
    corrected = holm([p for _, _, p in tests])
    return {pair: PairedTest(*test, p) for pair, test, p in zip(pairs, tests, corrected, strict=True)}


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected so that the chance of any false finding among them all stays at the level asked."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return [float(p) for p in corrected.clip(max=1)]


def _drawn_rates(errors: _Floats, lengths: _Floats, count: int, rng: np.random.Generator) -> _Floats:
    """From (systems, units) to (systems, draws)."""
    blocks, size = [], len(lengths)
    for _ in range(count // _DRAWS_AT_ONCE):
        taken = rng.multinomial(size, np.full(size, 1 / size), _DRAWS_AT_ONCE)
        blocks.append(errors @ taken.T / np.maximum(taken @ lengths, 1))
    return np.concatenate(blocks, axis=1)


def _luck(one: Sequence[Tally], other: Sequence[Tally], count: int, rng: np.random.Generator) -> _Floats:
    """Draws of how far other seeds might have moved the difference. One seed shows nothing of that."""
    several = [[tally.rate for tally in seeds] for seeds in (one, other) if len(seeds) > 1]
    error = math.sqrt(sum(variance(rates) / len(rates) for rates in several))
    return error * rng.standard_t(max(1, sum(len(rates) - 1 for rates in several)), count)
