"""Error rates with sclite's alignment, and paired tests between systems."""

from voicefit.scoring.alignment import Alignment, ErrorCounts, Pair, align
from voicefit.scoring.comparison import Comparison, Verdict, compare
from voicefit.scoring.scores import Metric, Reference, Score, ScoredUtterance, score_system

__all__ = [
    "Alignment",
    "Comparison",
    "ErrorCounts",
    "Metric",
    "Pair",
    "Reference",
    "Score",
    "ScoredUtterance",
    "Verdict",
    "align",
    "compare",
    "score_system",
]
