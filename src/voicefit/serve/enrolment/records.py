"""What is stored about a speaker, and how it reaches the disk for good."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from voicefit.files import write_bytes, writing
from voicefit.store.private import sync_folder

Source = Literal["read", "dictated", "imported"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Versioned(Record):
    """Format 2 only adds fields to format 1, except in `sentences.json`: see `held_out.migrated`."""

    format_version: Literal[1, 2] = 2


class Consent(Record):
    at: str
    by: Literal["speaker", "operator"]


class Profile(Versioned):
    name: str
    language: str | None = None
    consent: Consent | None = None
    words: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()  # prompts, by sentence key
    start_from: str | None = None  # the name in the store of a group's adapter
    pause_s: float | None = None  # that settles live text; None until they choose one


class PromptList(Versioned):
    source: str  # "starter", "own", or the path of the server's --prompts
    sentences: tuple[str, ...]


class Take(Record):
    id: str  # a digest of the sound
    text: str
    duration_s: float
    source: Source
    at: str
    heard: str | None = None  # by the recogniser, once the take has been checked
    confirmed: bool = False  # someone has said that the text is right

    def row(self, speaker: str, language: str | None) -> dict[str, Any]:
        """Its line in a manifest that lies beside `audio/`."""
        row = {"id": self.id, "audio_filepath": f"audio/{self.id}.wav", "duration": self.duration_s}
        return row | {"text": self.text, "speaker": speaker} | ({"language": language} if language else {})


class Takes(Versioned):
    takes: tuple[Take, ...] = ()


class SplitAssignment(Versioned):
    """What earlier trainings used. It outlasts deleted recordings, so sentences are only keyed hashes."""

    trained: frozenset[str] = frozenset()  # by any training
    held_out: frozenset[str] = frozenset()  # by the last one
    # These two find a trained sentence inside a new one, and a new one inside a trained one.
    lengths: frozenset[int] = frozenset()  # in words
    trigrams: frozenset[str] = frozenset()
    takes: frozenset[str] = frozenset()  # the ids of those trained on, whatever their text has become


class Unused(Record):
    id: str
    text: str
    reason: str


class Word(Record):
    text: str
    right: bool


class ScoredHypothesis(Record):
    text: str
    errors: int
    words: tuple[Word, ...]  # normalised, as they were scored


class Sentence(Record):
    text: str
    before: ScoredHypothesis
    after: ScoredHypothesis


class Scores(Record):
    """A new adapter against the one in use, on the held-out sentences."""

    verdict: Literal["better", "inconclusive", "worse"]
    against: Literal["base", "adapter"]
    metric: Literal["wer", "cer"]
    before: float
    after: float
    mapsswe_p: float
    bootstrap_p: float
    tested: int = 0  # recordings


class Comparison(Scores):
    sentences: tuple[Sentence, ...]  # but those that have been deleted since

    @property
    def scores(self) -> Scores:
        return Scores.model_validate(self.model_dump(exclude={"sentences"}))


class Result(Versioned):
    """How a training ended: with an error, or with a version, and a comparison if it was tested."""

    at: str
    comparison: Comparison | None = None
    error: str | None = None
    version: int | None = None  # that it went live as
    kept_as: int | None = None  # its version, whether or not it went live
    unused: tuple[Unused, ...] = ()
    inputs: str = ""  # a digest of the data and the recipe
    rival: str | None = None  # a digest of the adapter that it was compared with


class VersionNote(Record):
    """Where a version came from: a training on so many recordings, or a group's adapter."""

    recordings: int | None = None
    scores: Scores | None = None
    group: str | None = None


class VersionNotes(Versioned):
    notes: dict[str, VersionNote] = {}  # by the version's digest


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def write_record(path: Path, record: Versioned) -> None:
    current = record.model_copy(update={"format_version": 2})
    write_durably(path, current.model_dump_json(indent=1).encode() + b"\n")


def write_durably(path: Path, data: bytes) -> None:
    write_bytes(path, data)
    with writing(path):
        sync_folder(path.parent)
