"""Seeded resampling of an error rate, or of a difference between two."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Unit = Literal["speakers", "utterances", "segments"]

RESAMPLES = 10_000
MANY_SPEAKERS = 20  # with fewer, intervals from resampling speakers are too narrow
FEWEST_UTTERANCES = 5


def resampled_rates(errors: Sequence[int], lengths: Sequence[float], seed: int) -> NDArray[np.float64]:
    """The summed errors over the summed lengths in each draw, with replacement, of as many units as given."""
    # Units with equal counts are interchangeable, so the work follows the distinct pairs and not the corpus.
    kinds, counts = np.unique(np.column_stack([errors, lengths]).astype(float), axis=0, return_counts=True)
    rng = np.random.default_rng(seed)
    sums = np.concatenate(
        [rng.multinomial(len(errors), counts / len(errors), 100) @ kinds for _ in range(RESAMPLES // 100)]
    )
    rates: NDArray[np.float64] = sums[:, 0] / np.maximum(sums[:, 1], 1)
    return rates


def percentile_interval(rates: NDArray[np.float64]) -> tuple[float, float]:
    """The middle 95%."""
    low, high = np.quantile(rates, [0.025, 0.975])
    return float(low), float(high)


def p_value(differences: NDArray[np.float64]) -> float:
    """Two-sided: twice the share of draws that reach or cross zero, and never zero itself."""
    crossing = int(min((differences <= 0).sum(), (differences >= 0).sum()))
    return min(1.0, 2 * (crossing + 1) / (len(differences) + 1))
