"""Error rates with sclite's alignment, and paired tests between systems."""

from voicefit.scoring.alignment import Alignment, ErrorCounts, Pair, align
from voicefit.scoring.comparison import Comparison, Verdict, compare
from voicefit.scoring.scores import Metric, Reference, Score, ScoredUtterance, score_system
from voicefit.scoring.systems import ScoreResult, score

__all__ = [
    "Alignment",
    "Comparison",
    "ErrorCounts",
    "Metric",
    "Pair",
    "Reference",
    "Score",
    "ScoreResult",
    "ScoredUtterance",
    "Verdict",
    "align",
    "compare",
    "score",
    "score_system",
]
