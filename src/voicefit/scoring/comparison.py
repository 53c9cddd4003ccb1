"""Whether one system really makes fewer errors than another on the same utterances."""

from dataclasses import dataclass
from typing import Any, Literal

from voicefit.errors import VoicefitError
from voicefit.scoring import bootstrap, mapsswe
from voicefit.scoring.scores import Metric, Score

Verdict = Literal["better", "inconclusive", "worse"]

ALPHA = 0.05
# Both tests are approximations that overstate tiny samples. No exact test reaches ALPHA on fewer segments.
FEWEST_DIFFERING_SEGMENTS = 6


@dataclass(frozen=True)
class Comparison:
    """`other` against `baseline`, in the leading metric."""

    baseline: Score
    other: Score
    interval: tuple[float, float]  # 95%, of `difference`
    bootstrap_p: float
    resampled: bootstrap.Unit
    z: float  # MAPSSWE; positive where the baseline makes more errors, as in sc_stats
    segments: int
    mapsswe_p: float
    verdict: Verdict  # of `other`

    @property
    def metric(self) -> Metric:
        return self.baseline.metric

    @property
    def difference(self) -> float:
        """The other's rate less the baseline's: negative is an improvement."""
        return self.other.rate - self.baseline.rate

    @property
    def relative(self) -> float | None:
        """The difference as a share of the baseline's rate. None where the baseline makes no error."""
        return self.difference / self.baseline.rate if self.baseline.rate else None

    def to_json(self) -> dict[str, Any]:
        return {
            "baseline": self.baseline.name,
            "system": self.other.name,
            "metric": self.metric,
            "difference": self.difference,
            "relative": self.relative,
            "interval": list(self.interval),
            "bootstrap_p": self.bootstrap_p,
            "resampled": self.resampled,
            "z": self.z,
            "segments": self.segments,
            "mapsswe_p": self.mapsswe_p,
            "verdict": self.verdict,
        }


def compare(baseline: Score, other: Score, seed: int = 0) -> Comparison:
    """Run both paired tests. The verdict is `better` or `worse` only where both find a difference."""
    paired = _in_order_of(baseline, other)
    differences = [
        difference
        for a, b in zip(baseline.utterances, paired.utterances, strict=True)
        for difference in mapsswe.segment_differences(a.alignment.path, b.alignment.path)
    ]
    z, mapsswe_p = mapsswe.z_test(differences)

    lengths: list[float]
    if baseline.resampled:
        units = list(zip(baseline.counts_by_unit(), paired.counts_by_unit(), strict=True))
        added, lengths = [b.errors - a.errors for a, b in units], [a.length for a, _ in units]
    else:  # a few utterances, which may be whole recordings
        added = [-difference for difference in differences] or [0]
        lengths = [baseline.counts.length / len(added)] * len(added)
    draws = bootstrap.resampled_rates(added, lengths, seed)
    bootstrap_p = bootstrap.p_value(draws) if len(added) > 1 else 1.0

    verdict: Verdict = "inconclusive"
    differing = sum(difference != 0 for difference in differences)
    if max(mapsswe_p, bootstrap_p) < ALPHA and differing >= FEWEST_DIFFERING_SEGMENTS:
        verdict = "better" if other.counts.errors < baseline.counts.errors else "worse"
    return Comparison(
        baseline=baseline,
        other=other,
        interval=bootstrap.percentile_interval(draws),
        bootstrap_p=bootstrap_p,
        resampled=baseline.resampled or "segments",
        z=z,
        segments=len(differences),
        mapsswe_p=mapsswe_p,
        verdict=verdict,
    )


def _in_order_of(baseline: Score, other: Score) -> Score:
    def references(score: Score) -> set[tuple[str, str | None, str]]:
        return {(utterance.id, utterance.speaker, utterance.reference) for utterance in score.utterances}

    if baseline.normalizer != other.normalizer or references(baseline) != references(other):
        raise VoicefitError(
            "A paired test needs two scores of the same references under the same normalizer. "
            "Score both systems again with the same ones."
        )
    by_id = {utterance.id: utterance for utterance in other.utterances}
    return Score(other.name, other.normalizer, other.metric, tuple(by_id[u.id] for u in baseline.utterances))
