"""What a run hands to its report. Rates are fractions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from voicefit.corpus.utterance import Fault
from voicefit.scoring import Comparison, Score, Verdict


@dataclass(frozen=True)
class SetResult:
    """The scores on one held-out set. A model with a new head has no `base` and no `comparison`."""

    name: str
    role: Literal["test", "retain"]
    clips: int
    base: Score | None
    adapted: Score
    comparison: Comparison | None


@dataclass(frozen=True)
class SetSummary:
    """The size of one corpus or split."""

    name: str
    role: str  # train, dev, test, retain or replay
    clips: int
    duration_s: float
    speakers: int  # how many are named


@dataclass(frozen=True)
class RunSummary:
    """A finished run. The verdict is that of the first of `results`."""

    base: str
    method: str
    verdict: Verdict | None  # None: there is no base to compare with
    verdict_text: str  # one or two plain sentences
    results: Sequence[SetResult]
    losses: Sequence[tuple[int, float]] = ()  # step, training loss
    dev_curve: Sequence[tuple[int, float]] = ()  # step, error rate; step 0 is the untouched base
    chosen_step: int | None = None
    data: Sequence[SetSummary] = ()
    facts: Sequence[tuple[str, str]] = ()  # label, value
    notes: Sequence[str] = ()
    warnings: Sequence[Fault] = ()
    skipped: Sequence[Fault] = ()
    recipe: Mapping[str, Any] = field(default_factory=dict)
