"""One system's errors against the references: overall, by speaker and by utterance."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from voicefit import text
from voicefit.errors import VoicefitError, some
from voicefit.scoring import bootstrap
from voicefit.scoring.alignment import Alignment, ErrorCounts, align
from voicefit.text.normalize import lenient_may_differ, normalize_pair

Metric = Literal["wer", "cer"]

MAX_CHARACTERS = 1_000_000  # in one utterance: about twenty hours of speech


@dataclass(frozen=True, slots=True)
class Reference:
    """What was really said. An empty text is silence."""

    id: str
    text: str
    speaker: str | None = None


@dataclass(frozen=True, slots=True)
class ScoredUtterance:
    """`reference` and `hypothesis` are the raw texts; the alignments hold normalised tokens."""

    id: str
    speaker: str | None
    reference: str
    hypothesis: str
    words: Alignment
    characters: Alignment  # code points, without spaces
    metric: Metric

    @property
    def alignment(self) -> Alignment:
        """In the leading metric."""
        return self.words if self.metric == "wer" else self.characters

    @property
    def counts(self) -> ErrorCounts:
        """In the leading metric."""
        return self.alignment.counts


@dataclass(frozen=True)
class Score:
    """Error rates as fractions. `metric` says which leads: CER where the script has no spaces."""

    name: str
    normalizer: str
    metric: Metric
    utterances: tuple[ScoredUtterance, ...] = field(repr=False)

    @cached_property
    def words(self) -> ErrorCounts:
        return _total(utterance.words for utterance in self.utterances)

    @cached_property
    def characters(self) -> ErrorCounts:
        return _total(utterance.characters for utterance in self.utterances)

    @property
    def counts(self) -> ErrorCounts:
        """In the leading metric."""
        return self.words if self.metric == "wer" else self.characters

    @property
    def wer(self) -> float:
        return self.words.rate

    @property
    def cer(self) -> float:
        return self.characters.rate

    @property
    def rate(self) -> float:
        """The leading metric."""
        return self.counts.rate

    @cached_property
    def speakers(self) -> dict[str, "Score"]:
        """A score for each named speaker, in order of name."""
        groups = defaultdict(list)
        for utterance in self.utterances:
            if utterance.speaker is not None:
                groups[utterance.speaker].append(utterance)
        return {
            speaker: Score(speaker, self.normalizer, self.metric, tuple(groups[speaker]))
            for speaker in sorted(groups)
        }

    @property
    def resampled(self) -> Literal["speakers", "utterances"] | None:
        """What the bootstrap draws. None: there are too few utterances to draw from."""
        if len(self.speakers) >= bootstrap.MANY_SPEAKERS:
            return "speakers"
        return "utterances" if len(self.utterances) >= bootstrap.FEWEST_UTTERANCES else None

    def counts_by_unit(self) -> list[ErrorCounts]:
        """The counts that the bootstrap draws from. An utterance with no speaker is a unit of its own."""
        if self.resampled != "speakers":
            return [utterance.counts for utterance in self.utterances]
        unnamed = [utterance.counts for utterance in self.utterances if utterance.speaker is None]
        return [speaker.counts for speaker in self.speakers.values()] + unnamed

    @cached_property
    def interval(self) -> tuple[float, float] | None:
        """The 95% bootstrap interval of `rate`. None under five utterances."""
        if self.resampled is None:
            return None
        units = self.counts_by_unit()
        rates = bootstrap.resampled_rates([u.errors for u in units], [u.length for u in units], seed=0)
        return bootstrap.percentile_interval(rates)

    @cached_property
    def note(self) -> str | None:
        """Says so where some of the errors are only of vowel marks or of the Chinese script."""
        rows = [
            row
            for row in self.utterances
            if self.normalizer == "default"
            and row.counts.errors
            and lenient_may_differ(row.reference + row.hypothesis)
        ]
        forgiven = sum(
            row.counts.errors
            - _scored(row.id, None, row.reference, row.hypothesis, "lenient", self.metric).counts.errors
            for row in rows
        )
        if forgiven <= 0:
            return None
        return (
            f"{forgiven:,} of the {self.counts.errors:,} errors are only of optional marks, or of traditional "
            "against simplified Chinese. The normalizer lenient forgives them."
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "normalizer": self.normalizer,
            "metric": self.metric,
            **self._counts_json(),
            "interval": self.interval and list(self.interval),
            "resampled": self.resampled,
            "note": self.note,
            "speakers": {name: speaker._counts_json() for name, speaker in self.speakers.items()},
        }

    def _counts_json(self) -> dict[str, float]:
        return {
            "wer": self.wer,
            "cer": self.cer,
            "utterances": len(self.utterances),
            "words": self.words.length,
            "hits": self.words.hits,
            "substitutions": self.words.substitutions,
            "deletions": self.words.deletions,
            "insertions": self.words.insertions,
            "characters": self.characters.length,
            "character_substitutions": self.characters.substitutions,
            "character_deletions": self.characters.deletions,
            "character_insertions": self.characters.insertions,
        }


def score_system(
    references: Sequence[Reference],
    hypotheses: Mapping[str, str],
    normalizer: str = "default",
    name: str = "",
) -> Score:
    """Score raw hypotheses, by utterance id. Every reference needs exactly one."""
    _check(references, hypotheses, name or "The system")
    metric: Metric = "cer" if text.is_unspaced(" ".join(row.text for row in references)) else "wer"
    utterances = (
        _scored(row.id, row.speaker, row.text, hypotheses[row.id], normalizer, metric) for row in references
    )
    return Score(name, normalizer, metric, tuple(utterances))


def _scored(
    id: str, speaker: str | None, reference: str, hypothesis: str, normalizer: str, metric: Metric
) -> ScoredUtterance:
    said, heard = map(str.split, normalize_pair(normalizer, reference, hypothesis))
    words, characters = align(said, heard), align("".join(said), "".join(heard))
    return ScoredUtterance(id, speaker, reference, hypothesis, words, characters, metric)


def _total(alignments: Iterable[Alignment]) -> ErrorCounts:
    return sum((alignment.counts for alignment in alignments), ErrorCounts())


def _check(references: Sequence[Reference], hypotheses: Mapping[str, str], name: str) -> None:
    ids = Counter(row.id for row in references)
    if not ids:
        raise VoicefitError("There are no references to score. Give at least one transcribed utterance.")
    if repeated := [id for id, count in ids.items() if count > 1]:
        raise VoicefitError(f"The references repeat ids: {some(repeated)}. Give each utterance its own id.")
    problems = []
    if missing := [id for id in ids if id not in hypotheses]:
        problems.append(f"no hypothesis for {len(missing)} of {len(ids)} references ({some(missing)})")
    if extra := [id for id in hypotheses if id not in ids]:
        problems.append(f"no reference for {len(extra)} of its ids ({some(extra)})")
    if problems:
        raise VoicefitError(
            f"{name} has {', and '.join(problems)}. Both sides need the same ids; "
            "where nothing was recognised, give the id with an empty text."
        )
    if long := [r.id for r in references if max(len(r.text), len(hypotheses[r.id])) > MAX_CHARACTERS]:
        raise VoicefitError(
            f"The text of {some(long)} is over {MAX_CHARACTERS:,} characters. Score it as shorter utterances."
        )
