"""What a check takes and gives."""

import math
from bisect import bisect_right
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from voicefit.corpus.utterance import Clip, Fault, Origin, origin_json

Role = Literal["train", "dev", "test", "replay"] | None  # None: the use is not known

_BIN_STARTS_S = (0, 1, 2, 4, 6, 10, 15, 20, 30, 60)


class BaseRules(Protocol):
    """What one base model cannot take, such as characters outside its vocabulary."""

    def faults(self, utterance: Clip) -> list[Fault]:
        """Asked of each row whose audio could be read. Its text may be None."""


@dataclass(frozen=True, slots=True)
class Suspect:
    """A transcript that the base heard differently. The higher the score, the likelier it is wrong."""

    id: str
    origin: Origin | None
    text: str
    heard: str
    score: float

    def to_json(self) -> dict[str, Any]:
        place = origin_json(self.origin)
        return {"id": self.id, **place, "text": self.text, "heard": self.heard, "score": self.score}


@dataclass(frozen=True, slots=True)
class Bin:
    """How many clips last at least `from_s` and less than `to_s`. The last bin has no end."""

    from_s: float
    to_s: float | None
    clips: int


@dataclass(frozen=True)
class CheckedCorpus:
    """One corpus after its check. Hours, speakers and the histogram count its usable utterances."""

    path: Path
    role: Role
    utterances: tuple[Clip, ...]  # those with no error, in the order read
    faults: tuple[Fault, ...]  # by file and row, the reader's among them
    unusable_rows: int

    @property
    def hours(self) -> float:
        return math.fsum(utterance.duration_s for utterance in self.utterances) / 3600

    @property
    def speakers(self) -> tuple[str, ...]:
        return tuple(sorted({utterance.speaker for utterance in self.utterances if utterance.speaker}))

    @property
    def histogram(self) -> tuple[Bin, ...]:
        clips = Counter(bisect_right(_BIN_STARTS_S, each.duration_s) - 1 for each in self.utterances)
        edges = zip(_BIN_STARTS_S, (*_BIN_STARTS_S[1:], None), strict=True)
        return tuple(Bin(start, end, clips[index]) for index, (start, end) in enumerate(edges))

    def to_json(self) -> dict[str, Any]:
        return {
            "path": str(self.path),
            "role": self.role,
            "utterances": len(self.utterances),
            "unusable_rows": self.unusable_rows,
            "hours": self.hours,
            "speakers": len(self.speakers),
            "histogram": [asdict(each) for each in self.histogram],
            "faults": [fault.to_json() for fault in self.faults],
        }


@dataclass(frozen=True)
class CheckResult:
    corpora: tuple[CheckedCorpus, ...]  # in the order given
    suspects: tuple[Suspect, ...] = ()  # worst first; only a check with a base finds any

    @property
    def faults(self) -> tuple[Fault, ...]:
        return tuple(fault for corpus in self.corpora for fault in corpus.faults)

    @property
    def errors(self) -> tuple[Fault, ...]:
        return tuple(fault for fault in self.faults if fault.severity == "error")

    @property
    def warnings(self) -> tuple[Fault, ...]:
        return tuple(fault for fault in self.faults if fault.severity == "warning")

    def to_json(self) -> dict[str, Any]:
        return {
            "errors": len(self.errors),
            "warnings": len(self.warnings),
            "corpora": [corpus.to_json() for corpus in self.corpora],
            "suspects": [suspect.to_json() for suspect in self.suspects],
        }
