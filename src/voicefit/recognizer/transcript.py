"""What a recogniser returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from voicefit.models import Word
from voicefit.text import join_texts


@dataclass(frozen=True)
class Segment:
    """A sentence or so. Times count from the start of the audio given."""

    start_s: float
    end_s: float
    text: str
    language: str | None = None
    words: tuple[Word, ...] = ()
    looped: bool = False  # the model ran into a loop here and was made to try again: check this text
    # Of the piece that it came from: the mean over its tokens, and the model's doubt that anything was said.
    log_probability: float = field(default=0.0, compare=False)
    no_speech: float = field(default=0.0, compare=False)

    def to_json(self) -> dict[str, Any]:
        return {
            "start": round(self.start_s, 3),
            "end": round(self.end_s, 3),
            "text": self.text,
            "flags": ["loop"] if self.looped else [],
            "words": [
                {"word": word.text.strip(), "start": round(word.start_s, 3), "end": round(word.end_s, 3)}
                for word in self.words
            ],
        }


@dataclass(frozen=True)
class Transcript:
    segments: tuple[Segment, ...]

    @classmethod
    def of(cls, segments: Iterable[Segment]) -> "Transcript":
        return cls(tuple(segments))

    @property
    def text(self) -> str:
        return join_texts(segment.text for segment in self.segments)

    @property
    def language(self) -> str | None:
        return next((segment.language for segment in self.segments), None)

    @property
    def looped(self) -> bool:
        return any(segment.looped for segment in self.segments)

    def to_json(self) -> dict[str, Any]:
        segments = [segment.to_json() for segment in self.segments]
        return {"text": self.text, "language": self.language, "segments": segments}
