"""Decoding each row once, to learn all that the checks ask of its sound."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from voicefit.audio import SAMPLE_RATE, AudioError, Recording, Samples
from voicefit.audio.vad import has_pitch, is_steady
from voicefit.corpus.checks.result import Role
from voicefit.corpus.sound import audio_source, span_duration_s
from voicefit.corpus.utterance import Embedded, Fault, Origin, Utterance
from voicefit.errors import VoicefitError

_STEP = 2**-15  # the smallest in 16-bit audio
_FULL_SCALE = 0.97  # mu-law reaches only 0.98
_FRAME, _HOP = 1024, 512  # samples
_HARMONICS = slice(6, 200)  # bins from 90 Hz to 3 kHz
_HELD_FRAMES = 3  # 0.1 s
_HELD = 0.85  # how alike a note's spectrum stays over that time. Speech moves on


@dataclass(frozen=True, slots=True)
class Measurement:
    digest: str
    duration_s: float
    peak: float
    clipped_share: float
    is_silent: bool  # nothing but a constant and rounding noise
    has_voice: bool  # asked only of a row that is marked as silence
    warning: str | None = None  # of the file


@dataclass(slots=True, eq=False)
class RowCheck:
    """An utterance while it is being checked."""

    utterance: Utterance
    sound: Measurement | None = None
    faults: tuple[Fault, ...] = ()

    @property
    def place(self) -> Origin:
        return self.utterance.origin or Origin(self.utterance.audio)

    @property
    def is_usable(self) -> bool:
        return all(fault.severity != "error" for fault in self.faults)

    def flag(self, severity: Literal["error", "warning"], kind: str, message: str) -> None:
        self.faults += (Fault(severity, kind, message, self.place, self.utterance.id),)


@dataclass
class CorpusCheck:
    """A corpus while it is being checked."""

    path: Path
    role: Role
    rows: list[RowCheck]
    faults: list[Fault] = field(default_factory=list)  # those that belong to no one row in `rows`


def measure_rows(rows: Iterable[RowCheck]) -> Iterator[RowCheck]:
    """Give each row its sound, or the fault that prevents that, and yield it. A recording is opened once."""
    by_recording: defaultdict[tuple[Path, Embedded | None], list[RowCheck]] = defaultdict(list)
    for row in rows:
        by_recording[row.utterance.audio, row.utterance.embedded].append(row)
    for group in by_recording.values():
        try:
            with Recording(audio_source(group[0].utterance)) as recording:
                if any(row.utterance.is_span for row in group):
                    _ = recording.info  # a missing end is found once, and not searched for by each span
                yield from _measure_spans(recording, group)
        except VoicefitError as error:
            yield from _refuse(group, error)


def _measure_spans(recording: Recording, rows: Sequence[RowCheck]) -> Iterator[RowCheck]:
    in_order = sorted(rows, key=lambda row: [-1 if part is None else part for part in _span(row)])
    for span, group in groupby(in_order, _span):
        same = list(group)
        try:
            sound = _measure(recording.stream(*span), listen=any(row.utterance.text == "" for row in same))
        except AudioError as error:
            yield from _refuse(same, error)
        else:
            for row in same:
                row.sound = replace(sound, warning=recording.warning) if row is in_order[0] else sound
                yield row


def _span(row: RowCheck) -> tuple[float, float | None, int | None]:
    utterance = row.utterance
    return utterance.offset_s, span_duration_s(utterance), utterance.channel


def _refuse(rows: Iterable[RowCheck], error: VoicefitError) -> Iterator[RowCheck]:
    for row in rows:
        row.flag("error", error.kind if isinstance(error, AudioError) else "bad-audio", str(error))
        yield row


def _measure(blocks: Iterable[Samples], listen: bool) -> Measurement:
    digest = hashlib.sha256()
    count = clipped = 0
    total = squares = 0.0
    lowest, highest = math.inf, -math.inf
    has_voice = False
    for block in blocks:
        has_voice = has_voice or (listen and _is_voice(block))
        digest.update((block + 0).astype("<f4", copy=False).data)  # adding zero makes -0.0 into 0.0
        count += len(block)
        clipped += int(np.count_nonzero(np.abs(block) >= _FULL_SCALE))
        total += float(block.sum(dtype=np.float64))
        squares += float(np.square(block, dtype=np.float64).sum())
        lowest, highest = min(lowest, float(block.min())), max(highest, float(block.max()))
    variance = squares / count - (total / count) ** 2
    is_silent = variance < _STEP**2 and highest - lowest < 16 * _STEP
    return Measurement(
        digest.hexdigest(), count / SAMPLE_RATE, max(highest, -lowest), clipped / count, is_silent, has_voice
    )


def _is_voice(samples: Samples) -> bool:
    """Whether the sound has a pitch that moves. Hum, music and beeps hold theirs, and noise has none."""
    if len(samples) < _FRAME + _HELD_FRAMES * _HOP or is_steady(samples) or not has_pitch(samples):
        return False
    frames = sliding_window_view(samples, _FRAME)[::_HOP] * np.hanning(_FRAME)
    power = np.abs(np.fft.rfft(frames)[:, _HARMONICS]) ** 2
    level = power.sum(1)
    is_loud = np.minimum(level[:-_HELD_FRAMES], level[_HELD_FRAMES:]) > level.max() / 100
    now, later = power[:-_HELD_FRAMES][is_loud], power[_HELD_FRAMES:][is_loud]
    alike = (now * later).sum(1) / (np.linalg.norm(now, axis=1) * np.linalg.norm(later, axis=1))
    return bool(is_loud.any() and np.median(alike) < _HELD)
