"""What two rows must not share if one is to test what the other taught: sound, a speaker or a sentence.

Rows share sound when they decode to the same samples, or overlap in one recording or in copies of it. The
channels of a recording count as one, since each hears the other, and so do the microphones of one take.
"""

import hashlib
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from voicefit.corpus.embedded import embedded_audio, place_in_file
from voicefit.corpus.utterance import Clip, Embedded, Utterance
from voicefit.corpus.values import speaker_key
from voicefit.errors import VoicefitError
from voicefit.files import file_digest
from voicefit.text import sentence_key

SAME_TAKE = "same_take_as"  # a column: the path, from the row's own audio, of another microphone's recording
OVERLAP_S = 0.25  # neighbouring spans are often padded into each other by less
_SAMPLE_BYTES = 2**16

_Recording = tuple[Path, Embedded | None]


def speaker_of(row: Utterance) -> str | None:
    return row.speaker and speaker_key(row.speaker)


def sentence_of(row: Utterance) -> str | None:
    """Silence and unlabelled rows have none."""
    return (row.text and sentence_key(row.text)) or None


class _Span(NamedTuple):
    start_s: float
    end_s: float
    place: int

    @classmethod
    def of(cls, row: Utterance, place: int) -> "_Span":
        return cls(row.offset_s, row.end_s, place)

    def later(self, other: "_Span") -> "_Span":
        return other if other.end_s > self.end_s else self

    def overlaps(self, other: "_Span") -> bool:
        shorter_s = min(self.end_s - self.start_s, other.end_s - other.start_s)
        return min(self.end_s, other.end_s) - max(self.start_s, other.start_s) > min(OVERLAP_S, shorter_s / 2)


class _Timeline:
    """The spans of one recording, searched in logarithmic time."""

    def __init__(self, spans: list[_Span]) -> None:
        self._spans = sorted(spans)
        self._furthest: list[_Span] = list(accumulate(self._spans, _Span.later))

    def overlapping(self, span: _Span) -> _Span | None:
        """Of those that start before it, the one that reaches furthest will do, if any does."""
        inside = bisect_left(self._spans, (span.start_s,))
        if inside and self._furthest[inside - 1].overlaps(span):
            return self._furthest[inside - 1]
        later = (self._spans[index] for index in range(inside, bisect_left(self._spans, (span.end_s,))))
        return next((each for each in later if each.overlaps(span)), None)

    def links(self) -> Iterator[tuple[int, int]]:
        for earlier, span in zip(self._furthest, self._spans[1:], strict=False):
            if earlier.overlaps(span):
                yield earlier.place, span.place


class SoundIndex:
    """Rows, found by their sound. `copies` comes from `find_copies`, over every row that will be compared."""

    def __init__(self, rows: Sequence[Utterance], copies: Mapping[_Recording, Hashable]) -> None:
        self._rows, self._copies = rows, copies
        self._by_digest: dict[str, int] = {}
        spans = defaultdict(list)
        for place, row in enumerate(rows):
            spans[self._recording(row)].append(_Span.of(row, place))
            if isinstance(row, Clip):
                self._by_digest.setdefault(row.digest, place)
        self._timelines = {recording: _Timeline(each) for recording, each in spans.items()}

    def same_samples(self, row: Utterance) -> int | None:
        """The place of the first row that decodes as this one does. Only a checked clip can tell."""
        return self._by_digest.get(row.digest) if isinstance(row, Clip) else None

    def overlapping(self, row: Utterance) -> int | None:
        timeline = self._timelines.get(self._recording(row))
        found = timeline.overlapping(_Span.of(row, -1)) if timeline else None
        return found.place if found else None

    def links(self) -> Iterator[tuple[int, int]]:
        """Pairs of places that join, directly or through others, all the rows that share sound."""
        for place, row in enumerate(self._rows):
            if (first := self.same_samples(row)) is not None and first != place:
                yield first, place
        for timeline in self._timelines.values():
            yield from timeline.links()

    def _recording(self, row: Utterance) -> Hashable:
        recording = _recording_of(row)
        return self._copies.get(recording, recording)


def find_copies(rows: Sequence[Utterance]) -> dict[_Recording, Hashable]:
    """A key that exact copies share, for each recording that may be one. Audio that cannot be read has none."""
    copies: dict[_Recording, Hashable] = {}
    for row in sorted(rows, key=place_in_file) if any(row.embedded for row in rows) else ():
        with suppress(VoicefitError):
            if row.embedded:
                copies[row.audio, row.embedded] = hashlib.sha256(
                    embedded_audio(row.audio, row.embedded)
                ).digest()
    paths = {_recording_of(row)[0] for row in rows if not row.embedded}
    for same_size in _alike(paths, lambda path: path.stat().st_size):
        for same_middle in _alike(same_size, _middle):
            for same in _alike(same_middle, file_digest):
                copies.update({(path, None): (min(same), None) for path in same})
    return copies


def _recording_of(row: Utterance) -> _Recording:
    other = row.tags.get(SAME_TAKE)
    audio = Path(os.path.normpath(row.audio.parent / other)) if isinstance(other, str) else row.audio
    return audio, row.embedded


def _alike(paths: Iterable[Path], key: Callable[[Path], Hashable]) -> list[list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        with suppress(OSError, ValueError):
            groups[key(path)].append(path)
    return [group for value, group in groups.items() if value and len(group) > 1]


def _middle(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _SAMPLE_BYTES) // 2)
        return hashlib.sha256(file.read(_SAMPLE_BYTES)).digest()
