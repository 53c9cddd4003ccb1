"""Cutting a recording of any length at its pauses. The pieces tile it: a pause only says where to cut."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from voicefit.audio.samples import SAMPLE_RATE, Samples
from voicefit.audio.vad import (
    FRAMES_PER_S,
    HOP,
    BandMeter,
    band_power,
    has_pitch,
    is_steady,
    quiet_frames,
    runs,
    speech_level_db,
)

Levels = NDArray[np.float32]  # in dB, a frame each
Run = tuple[int, int]  # the start and end of some frames

CLICK = 10  # frames; a sound this short is no word
FAINT_DB = 20.0  # below the voice beside it
_CLEAR_PAUSE = 30  # frames; shorter ones occur inside words
_SURE_PAUSE = 150  # a longer pause is no better a place to cut
_LONG_PAUSE = 300  # this much is a piece of its own, since a model invents words in it
_KEPT = 60  # of a long pause, beside the speech
_SHORTEST = 50
_LOOK_AHEAD_S = 4.0


@dataclass(frozen=True)
class Piece:
    start: int  # samples into the recording
    samples: Samples
    omitted: tuple[tuple[int, int], ...] = ()  # for each shortened pause: where in `samples`, and by how many
    measured: NDArray[np.float32] | None = field(default=None, compare=False)  # its `power`, if that is known

    @property
    def start_s(self) -> float:
        return self.start / SAMPLE_RATE

    @property
    def duration_s(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    @cached_property
    def power(self) -> NDArray[np.float32]:
        return band_power(self.samples) if self.measured is None else self.measured

    @cached_property
    def is_steady(self) -> bool:
        return is_steady(self.samples, self.power)

    @cached_property
    def level(self) -> Levels:
        return speech_level_db(self.power)

    @cached_property
    def sounding(self) -> NDArray[np.bool_]:
        """The frames outside its pauses."""
        return ~quiet_frames(self.level)

    def time_s(self, offset_s: float) -> float:
        """The time in the recording of a time in `samples`."""
        skipped = sum(count for at, count in self.omitted if at < offset_s * SAMPLE_RATE)
        return (self.start + skipped) / SAMPLE_RATE + offset_s

    def cut(self, at: int) -> tuple["Piece", "Piece"]:
        before = tuple((place, count) for place, count in self.omitted if place <= at)
        after = tuple((place - at, count) for place, count in self.omitted if place > at)
        start = self.start + at + sum(count for _, count in before)
        return Piece(self.start, self.samples[:at].copy(), before), Piece(start, self.samples[at:], after)


def split_at_pauses(blocks: Iterable[Samples], usual_s: float, longest_s: float) -> Iterator[Piece]:
    """Pieces of up to `usual_s` where the pauses allow, and never over `longest_s`.

    A recording that fits in `longest_s` is cut at long pauses only.
    """
    rest, meter = Piece(0, np.zeros(0, np.float32)), BandMeter()

    def cut(usual_s: float, fits: bool) -> tuple[Piece, Piece]:
        power = meter.band_power(rest.samples[: int((longest_s + _LOOK_AHEAD_S) * SAMPLE_RATE)])
        at = _first_cut(rest.samples, speech_level_db(power), usual_s, longest_s, fits)
        meter.drop(at // HOP)
        piece, after = rest.cut(at)
        return replace(piece, measured=power[: len(piece.samples) // HOP + 1]), after

    for block in blocks:
        rest = Piece(rest.start, np.concatenate([rest.samples, block]))
        while rest.duration_s > longest_s + _LOOK_AHEAD_S:
            piece, rest = cut(usual_s, fits=False)
            yield piece
    fits = rest.start_s + rest.duration_s <= longest_s
    while len(rest.samples):
        piece, rest = cut(longest_s if fits else usual_s, fits)
        yield piece


def halve(piece: Piece) -> tuple[Piece, Piece]:
    """At the best pause in the middle half."""
    level = piece.level
    low, high = len(level) // 4, 3 * len(level) // 4
    pauses = [(start + low, end + low) for start, end in runs(~piece.sounding[low:high])]
    start, end = max(pauses, key=lambda pause: pause[1] - pause[0], default=(low, high))
    return piece.cut(quietest(level, start, end) * HOP)


def _first_cut(samples: Samples, level: Levels, usual_s: float, longest_s: float, fits: bool) -> int:
    usual, longest = int(usual_s * FRAMES_PER_S), int(longest_s * FRAMES_PER_S)
    pauses = runs(quiet_frames(level))
    needed = [_cut_at_long_pause(level, pauses, usual, longest)]
    if not fits:
        needed.append(_cut_at_faint_voice(samples, level, pauses, usual))
    if cuts := [frame for frame in needed if frame]:
        return min(min(cuts) * HOP, len(samples))

    def best(limit: int, least: int) -> Run | None:
        """The longest pause, leaning to later ones."""
        inner = [
            (min(end - start, _SURE_PAUSE) * (limit + start), start, min(end, start + _LONG_PAUSE, longest))
            for start, end in pauses
            if _SHORTEST <= start < limit - least and end - start >= least and end < len(level)
        ]
        return max(inner)[1:] if inner else None

    pause = best(usual, _CLEAR_PAUSE) or best(longest, _CLEAR_PAUSE)
    if len(samples) <= (usual if pause else longest) * HOP:
        return len(samples)
    return quietest(level, *(pause or best(longest, 5) or (longest // 2, longest))) * HOP


def _cut_at_long_pause(level: Levels, pauses: Sequence[Run], usual: int, longest: int) -> int | None:
    """Just inside its start or, when the audio opens with it, just inside its end."""
    for start, end in pauses:
        if end - start >= _LONG_PAUSE and start + _KEPT <= usual:
            if start > CLICK:
                return quietest(level, start + _KEPT // 2, start + _KEPT)
            if end == len(level):
                return longest
            return quietest(level, min(end - _KEPT, longest - 1), min(end - _KEPT // 2, longest))
    return None


def _cut_at_faint_voice(samples: Samples, level: Levels, pauses: Sequence[Run], usual: int) -> int | None:
    """Between a loud voice and a faint one, which a model would take for background and leave out."""
    clear = [(start, end) for start, end in pauses if end - start >= _CLEAR_PAUSE and start < usual]
    edges = [0, *chain.from_iterable(clear), min(usual, len(level))]
    sounds = [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if end - start > CLICK]
    peaks = [level[start:end].max() for start, end in sounds]
    voices = [
        (start, end, is_faint)
        for (start, end), peak in zip(sounds, peaks, strict=True)
        if not (is_faint := peak < max(peaks) - FAINT_DB) or has_pitch(samples[start * HOP : end * HOP])
    ]
    for (_, end, was_faint), (start, _, is_faint) in pairwise(voices):
        if was_faint != is_faint:
            return quietest(level, end, start)
    return None


def quietest(level: Levels, start: int, end: int) -> int:
    """Of equally quiet frames, the middle one."""
    off_centre = np.abs(np.linspace(-1, 1, end - start))
    return start + int(np.argmin(ndimage.uniform_filter1d(level, 9)[start:end] + 6 * off_centre))
