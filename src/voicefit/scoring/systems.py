"""Scoring files: what `voicefit score` does."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from voicefit import text
from voicefit.corpus import ReadOptions
from voicefit.errors import VoicefitError
from voicefit.scoring.comparison import Comparison, compare
from voicefit.scoring.nist import TimedReference
from voicefit.scoring.scores import Reference, Score, score_system
from voicefit.scoring.segments import are_segments, dealt_to_segments
from voicefit.scoring.transcripts import Transcripts, read_transcripts, words_not_ids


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
    encoding: str | None = None,
) -> ScoreResult:
    """Score hypothesis files against a reference file or corpus. `columns` names the reference's columns."""
    text.normalizer(normalizer)  # a wrong name is refused before any reading
    reference, paths = Path(reference), [Path(path) for path in (hypothesis, *more)]
    timed = [path.suffix.lower() == ".ctm" for path in (reference, *paths)]
    if not any(timed):
        said = read_transcripts(reference, True, ReadOptions(columns, encoding=encoding))
        references = [Reference(row.id, said.texts[row.id], row.speaker) for row in said.rows]
        texts = [
            _paired(read_transcripts(path, False, ReadOptions(encoding=encoding)), said) for path in paths
        ]
    elif reference.suffix.lower() == ".stm" and all(timed[1:]) and not columns:
        stm = TimedReference(reference, encoding)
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


def _paired(heard: Transcripts, said: Transcripts) -> dict[str, str]:
    """Texts under the references' ids. As in sclite, an id's case is ignored, where that is unambiguous."""
    spelled = {row.id.lower(): row.id for row in said.rows}
    uses = Counter(row.id.lower() for row in said.rows) | Counter(row.id.lower() for row in heard.rows)
    ignored = {row.id for row in said.ignored}
    texts = {
        spelled.get(id.lower(), id) if uses[id.lower()] == 1 else id: text
        for id, text in heard.texts.items()
        if id not in ignored
    }
    is_paired = texts.keys() == {row.id for row in said.rows}
    if not is_paired and are_segments(heard) and are_segments(said) and heard.path.suffix.lower() != ".jsonl":
        return dealt_to_segments(heard, said)
    doubtful = [side for side in (said, heard) if side.ids_may_be_words]
    if doubtful and not (is_paired and (len(doubtful) == 1 or _look_listed([row.id for row in said.rows]))):
        raise words_not_ids(doubtful[0].path)
    return texts


def _look_listed(ids: list[str]) -> bool:
    """Whether first words that both files share are ids, and not the starts of the same sentences."""
    return all(len(id) == 1 for id in ids) or (len(ids) > 2 and ids == sorted(ids))
