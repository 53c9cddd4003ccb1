"""Paired tests between systems that were each trained with several seeds.

A seed is not more test speech. Each bootstrap draw takes one sample of the speakers or utterances for all the
systems, and a sample of each system's own seeds; so an interval covers the luck of both.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from voicefit.scoring import bootstrap
from voicefit.scoring.comparison import ALPHA, Verdict
from voicefit.scoring.scores import Metric, Score

_DRAWS_FOR_A_PAIR = 100  # at least, or the smallest p could not survive the correction
_DRAWS_AT_ONCE = 100
Name = TypeVar("Name")


@dataclass(frozen=True)
class Tally:
    """What the tests need of a score: its errors in each unit that the bootstrap draws."""

    errors: NDArray[np.float64]
    lengths: NDArray[np.float64]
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
    draws = dict(zip(used, _drawn_rates([systems[name] for name in used], count), strict=True))
    means = {name: np.mean([tally.errors for tally in systems[name]], axis=0) for name in used}
    length = max(1, systems[used[0]][0].lengths.sum())
    # With few units that differ, the bootstrap overstates. No exact test could go below this.
    p_values = [
        min(1.0, max(bootstrap.p_value(draws[a] - draws[b]), 2 * 0.5 ** int((means[a] != means[b]).sum())))
        for a, b in pairs
    ]
    return {
        (a, b): PairedTest(
            float((means[a] - means[b]).sum() / length),
            bootstrap.percentile_interval(draws[a] - draws[b]),
            p,
            held,
        )
        for (a, b), p, held in zip(pairs, p_values, holm(p_values), strict=True)
    }


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected so that the chance of any false finding among them all stays at the level asked."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return [float(p) for p in corrected.clip(max=1)]


def _drawn_rates(systems: Sequence[Sequence[Tally]], count: int) -> NDArray[np.float64]:
    """(systems, draws)"""
    rng, lengths = np.random.default_rng(0), systems[0][0].lengths
    errors = [np.array([tally.errors for tally in seeds]) for seeds in systems]  # each (seeds, units)

    def shares(size: int) -> NDArray[np.float64]:
        return rng.multinomial(size, np.full(size, 1 / size), _DRAWS_AT_ONCE) / size

    blocks = []
    for _ in range(count // _DRAWS_AT_ONCE):
        units = shares(len(lengths)) * len(lengths)
        drawn = [np.vecdot(units @ own.T, shares(len(own))) for own in errors]
        blocks.append(np.array(drawn) / np.maximum(units @ lengths, 1))
    return np.concatenate(blocks, axis=1)
