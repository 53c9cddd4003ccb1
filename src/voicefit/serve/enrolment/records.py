"""What is stored about a speaker, and how it reaches the disk for good."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from voicefit.files import write_bytes, writing
from voicefit.store.private import sync_folder

Source = Literal["read", "dictated"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Versioned(Record):
    format_version: Literal[1] = 1


class Consent(Record):
    at: str
    by: Literal["speaker", "operator"]


class Profile(Versioned):
    name: str
    language: str | None = None
    consent: Consent | None = None
    words: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()  # prompts, by sentence key


class Take(Record):
    id: str  # a digest of the sound
    text: str
    duration_s: float
    source: Source
    at: str

    def row(self, speaker: str, language: str | None) -> dict[str, Any]:
        """Its line in a manifest that lies beside `audio/`."""
        row = {"id": self.id, "audio_filepath": f"audio/{self.id}.wav", "duration": self.duration_s}
        return row | {"text": self.text, "speaker": speaker} | ({"language": language} if language else {})


class Takes(Versioned):
    takes: tuple[Take, ...] = ()


class Sides(Versioned):
    """Every sentence, by its key, that has been on either side of a comparison. None ever leaves."""

    trained: tuple[str, ...] = ()
    held_out: tuple[str, ...] = ()


class Unused(Record):
    id: str
    text: str
    reason: str


class Word(Record):
    text: str
    right: bool


class Heard(Record):
    text: str
    errors: int
    words: tuple[Word, ...]  # normalised, as they were scored


class Sentence(Record):
    text: str
    before: Heard
    after: Heard


class Comparison(Record):
    """The new adapter against the one in use, on the held-out sentences."""

    verdict: Literal["better", "inconclusive", "worse"]
    against: Literal["base", "adapter"]
    metric: Literal["wer", "cer"]
    before: float
    after: float
    mapsswe_p: float
    bootstrap_p: float
    sentences: tuple[Sentence, ...]


class Result(Versioned):
    """How a training ended: with a comparison, or with an error."""

    at: str
    comparison: Comparison | None = None
    error: str | None = None
    version: int | None = None  # that it went live as
    unused: tuple[Unused, ...] = ()
    inputs: str = ""  # a digest of the data and the recipe
    rival: str | None = None  # a digest of the adapter in use; after going live, of the new one


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def write_record(path: Path, record: Record) -> None:
    write_durably(path, record.model_dump_json(indent=1).encode() + b"\n")


def write_durably(path: Path, data: bytes) -> None:
    write_bytes(path, data)
    with writing(path):
        sync_folder(path.parent)
