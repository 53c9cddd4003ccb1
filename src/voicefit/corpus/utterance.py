"""The unit of a corpus, a corpus, and a fault found in one."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, TypeVar


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a row was read, for messages. `row` counts from 1 as an editor or a spreadsheet shows it."""

    file: Path
    row: int | None = None

    def __str__(self) -> str:
        return str(self.file) if self.row is None else f"{self.file}, row {self.row}"


def origin_json(origin: Origin | None) -> dict[str, Any]:
    return {"file": origin and str(origin.file), "row": origin and origin.row}


@dataclass(frozen=True, slots=True)
class Embedded:
    """The cell of a Parquet file that holds a recording. `row` counts from 0."""

    column: str
    row: int


@dataclass(frozen=True, slots=True)
class Utterance:
    """A recording or a span of one, and what is known of it.

    Get its sound with `load_audio`, `stream_utterance` or `audio_source`, not from `audio` directly.
    """

    id: str
    audio: Path
    offset_s: float = 0.0
    duration_s: float | None = None  # None: to the end of the recording
    channel: int | None = None  # from 0; None: the mean of all channels
    text: str | None = None  # None is unlabelled, "" is silence
    speaker: str | None = None
    language: str | None = None
    tags: Mapping[str, Any] = field(default_factory=dict, hash=False)  # every further column
    origin: Origin | None = field(default=None, compare=False)
    embedded: Embedded | None = None  # set where `audio` is a Parquet file
    whole_s: float | None = field(default=None, compare=False)  # the whole recording, as stated or measured

    @property
    def is_span(self) -> bool:
        """Whether the times cut the recording. If not, `duration_s` only describes it, and may be stale."""
        return self.offset_s > 0 or self.duration_s not in (None, self.whole_s)

    @property
    def end_s(self) -> float:
        """Where it ends in its recording. Infinity is the recording's own end."""
        return self.offset_s + self.duration_s if self.is_span and self.duration_s else math.inf


@dataclass(frozen=True, slots=True, kw_only=True)
class Clip(Utterance):
    """An utterance whose sound has been decoded, so that its true duration and its digest are known."""

    duration_s: float = field()
    digest: str  # of the decoded samples, so a renamed or losslessly converted copy has the same

    @classmethod
    def of(cls, row: Utterance, duration_s: float, digest: str) -> "Clip":
        known = {each.name: getattr(row, each.name) for each in fields(Utterance)}
        known |= {"duration_s": duration_s, "whole_s": row.whole_s if row.is_span else duration_s}
        return cls(**known, digest=digest)

    @property
    def label(self) -> str:
        """The text of a clip that must have one, such as any that passed its check for training or testing."""
        if self.text is None:
            raise ValueError(f"{self.id} is unlabelled.")
        return self.text


AnyUtterance = TypeVar("AnyUtterance", bound=Utterance)


@dataclass(frozen=True, slots=True)
class Fault:
    """Something wrong with a row or a corpus. An error makes the row unusable; a warning does not."""

    severity: Literal["error", "warning"]
    kind: str  # a short stable name, such as "missing-audio"
    message: str  # what is wrong and how to fix it
    origin: Origin | None = None
    utterance_id: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "severity": self.severity,
            "kind": self.kind,
            "message": self.message,
            "id": self.utterance_id,
        } | origin_json(self.origin)


@dataclass(frozen=True)
class Corpus:
    """What a reader found: the rows it understood, and a fault for each row it did not."""

    path: Path
    utterances: tuple[Utterance, ...]
    faults: tuple[Fault, ...] = ()


def with_distinct_ids(numbered: Sequence[tuple[int, AnyUtterance]]) -> list[AnyUtterance]:
    """Rows of several corpora. An id that two of them share gets its corpus's number before it."""
    counts = Counter(row.id for _, row in numbered)
    return [row if counts[row.id] == 1 else replace(row, id=f"{n}:{row.id}") for n, row in numbered]
