"""What a recogniser returns."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Literal

from voicefit.errors import some
from voicefit.models import Word
from voicefit.text import join_texts

Flag = Literal["loop", "doubtful", "gap", "dropped"]
Reason = Literal["silence", "noise", "no-words"]

FLAG_MEANINGS: dict[Flag, str] = {
    "loop": "the model looped and was made to try again",
    "doubtful": "the model doubts the text",
    "gap": "some sound has no words, as in a stutter",
    "dropped": "no words were found",
}


def span_json(start_s: float, end_s: float) -> dict[str, float]:
    return {"start": round(start_s, 3), "end": round(end_s, 3)}


@dataclass(frozen=True)
class Segment:
    """A sentence or so, or with a `reason`, a span that gave no text. Times count from the start of the audio."""

    start_s: float
    end_s: float
    text: str
    language: str | None = None
    words: tuple[Word, ...] = ()
    flags: tuple[Flag, ...] = ()  # why this text should be checked
    # Of the piece that it came from: the mean over its tokens, and the model's doubt that anything was said.
    log_probability: float = field(default=0.0, compare=False)
    no_speech: float = field(default=0.0, compare=False)
    reason: Reason | None = None
    dropped_text: str = ""  # what the model wrote for noise

    def with_flag(self, flag: Flag) -> "Segment":
        return self if flag in self.flags else replace(self, flags=(*self.flags, flag))

    def to_json(self) -> dict[str, Any]:
        span = span_json(self.start_s, self.end_s)
        if self.reason:
            return {**span, "reason": self.reason, "text": self.dropped_text}
        words = [{"word": word.text.strip(), **span_json(word.start_s, word.end_s)} for word in self.words]
        return {**span, "text": self.text, "flags": list(self.flags), "words": words}


@dataclass(frozen=True)
class Transcript:
    segments: tuple[Segment, ...]
    dropped: tuple[Segment, ...] = ()  # the spans that gave no text

    @classmethod
    def of(cls, segments: Iterable[Segment]) -> "Transcript":
        every = list(segments)
        return cls(tuple(s for s in every if not s.reason), tuple(s for s in every if s.reason))

    @property
    def text(self) -> str:
        return join_texts(segment.text for segment in self.segments)

    @property
    def language(self) -> str | None:
        return next((segment.language for segment in self.segments), None)

    @property
    def log_probability(self) -> float:
        """About the mean over its tokens. Minus infinity, if it has no text."""
        weights = [len(segment.text) for segment in self.segments]
        return fmean([s.log_probability for s in self.segments], weights) if any(weights) else -math.inf

    @property
    def looped(self) -> bool:
        return "loop" in self.flags

    @property
    def flags(self) -> tuple[Flag, ...]:
        """Those of its segments, and "dropped" where more than a pause gave no text."""
        return tuple(flag for flag in FLAG_MEANINGS if self.flagged(flag))

    def warnings(self) -> list[str]:
        """For each flag, what it means and where it is. They are ASCII, and hold nothing that was said."""
        places = {
            flag: [f"{s.start_s:.1f}-{s.end_s:.1f} s" for s in self.flagged(flag)] for flag in self.flags
        }
        return [f"{FLAG_MEANINGS[flag]} ({flag}) at {some(spans)}" for flag, spans in places.items()]

    def to_json(self) -> dict[str, Any]:
        return {
            "text": self.text,
            "language": self.language,
            "segments": [segment.to_json() for segment in self.segments],
            "flags": list(self.flags),
            "dropped": [span.to_json() for span in self.dropped],
        }

    def doubts(self) -> dict[str, Any]:
        """Its "flags", and the "dropped" spans that are flagged, as JSON. Each is there only if it has any."""
        found = {"flags": list(self.flags), "dropped": [span.to_json() for span in self.flagged("dropped")]}
        return {name: value for name, value in found.items() if value}

    def flagged(self, flag: Flag) -> list[Segment]:
        """The spans that have this flag. Silence counts as dropped only where nothing else was heard."""
        if flag == "dropped":
            sounds = [span for span in self.dropped if span.reason != "silence"]
            return sounds if sounds or self.segments else list(self.dropped)
        return [segment for segment in self.segments if flag in segment.flags]
