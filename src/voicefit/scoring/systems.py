"""Scoring files: what `voicefit score` does."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from voicefit import text
from voicefit.errors import VoicefitError
from voicefit.scoring.comparison import Comparison, compare
from voicefit.scoring.nist import TimedReference
from voicefit.scoring.scores import Reference, Score, score_system
from voicefit.scoring.transcripts import read_transcripts


@dataclass(frozen=True)
class ScoreResult:
    """A score for each system, and a comparison of each later system with the first."""

    systems: tuple[Score, ...]
    comparisons: tuple[Comparison, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "systems": [system.to_json() for system in self.systems],
            "comparisons": [comparison.to_json() for comparison in self.comparisons],
        }


def score(
    reference: Path | str,
    hypothesis: Path | str,
    *more: Path | str,
    normalizer: str = "default",
    columns: Mapping[str, str] | None = None,
) -> ScoreResult:
    """Score hypothesis files against a reference file or corpus. `columns` names the reference's columns."""
    text.normalizer(normalizer)  # a wrong name is refused before any reading
    reference, paths = Path(reference), [Path(path) for path in (hypothesis, *more)]
    timed = [path.suffix.lower() == ".ctm" for path in (reference, *paths)]
    if not any(timed):
        references = read_transcripts(reference, is_reference=True, columns=columns)
        texts = [_by_id(read_transcripts(path, is_reference=False), references) for path in paths]
    elif reference.suffix.lower() == ".stm" and all(timed[1:]) and not columns:
        stm = TimedReference(reference)
        references, texts = stm.references, [stm.hypotheses(path) for path in paths]
    else:
        raise VoicefitError(
            "A CTM file has times and no ids. Give an STM file as the reference, with no --column, "
            "and CTM files as all of the hypotheses."
        )
    distinct = len({path.name for path in paths}) == len(set(paths))
    systems = tuple(
        score_system(references, hypotheses, normalizer, path.name if distinct else str(path))
        for path, hypotheses in zip(paths, texts, strict=True)
    )
    return ScoreResult(systems, tuple(compare(systems[0], other) for other in systems[1:]))


def _by_id(rows: Sequence[Reference], references: Sequence[Reference]) -> dict[str, str]:
    """Texts under the references' ids. As in sclite, an id's case is ignored, where that is unambiguous."""
    spelled = {row.id.lower(): row.id for row in references}
    uses = Counter(row.id.lower() for row in references) | Counter(row.id.lower() for row in rows)
    return {
        spelled.get(row.id.lower(), row.id) if uses[row.id.lower()] == 1 else row.id: row.text for row in rows
    }
