"""Cutting a live stream into turns: what is said between two pauses.

Nothing is left out but silence, hiss and hum. A sound that is taken for part of a pause, because it is much
softer than the speech before it, begins the next turn. The turns do not depend on the sizes of the blocks.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from voicefit.audio.pauses import CLICK, FAINT_DB, Piece, Run, quietest
from voicefit.audio.samples import SAMPLE_RATE, Samples
from voicefit.audio.vad import FRAMES_PER_S, HOP, VOWEL_S, Frame, StreamMeter, voiced_s
from voicefit.errors import VoicefitError

DEFAULT_PAUSE_S, SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 1.0, 0.2, 15.0

# Lengths are in frames.
_LEAD, _TAIL = 40, 30  # of the pauses on either side, that go with a turn
_OPENING = 300  # a stream's start is kept whole for this long, since nothing is yet known of its noise
_CALM = 10  # without any sound, before a cut
_WORD = 100  # a faint sound that is longer is no breath
_BREATH_PAUSE = 300  # how long a breath waits for speech to go with
_USUAL, _LONGEST = 1200, 2600  # of a turn whose pauses are all too short to end it
_COUNTED_PAUSE = 60  # no more of a pause counts towards `_USUAL`, so that a slow speaker's turn is as full
_CLEAR_PAUSE = 25  # shorter ones occur inside words

_BELOW_PEAK_DB = 25.0  # a sound this far below the turn's loudest does not prolong it
_HELD_DB = 10.0  # a steady sound this near the loudest may be a long vowel


@dataclass(frozen=True)
class Turn:
    piece: Piece
    is_slight: bool  # as short as a click, or as short and faint as a breath


@dataclass
class _Speech:
    """What is known of the open turn. Frames count from its start."""

    end: int  # of the last frame of speech
    frames: int = 0  # of speech
    counted: int = 0
    peak_db: float = -math.inf
    last_sound: int = 0
    cut: int | None = None  # where it will end, unless more is said
    pauses: list[Run] = field(default_factory=list)


def check_pause(pause_s: float) -> float:
    if not SHORTEST_PAUSE_S <= pause_s <= LONGEST_PAUSE_S:
        raise VoicefitError(
            f"A pause of {pause_s:g} s is out of range. Choose {SHORTEST_PAUSE_S:g} to {LONGEST_PAUSE_S:g} seconds."
        )
    return pause_s


class TurnDetector:
    def __init__(self, pause_s: float = DEFAULT_PAUSE_S) -> None:
        self.pause_s = check_pause(pause_s)
        self._meter = StreamMeter()
        self._start = 0  # where in the stream the samples and frames that are held begin
        self._samples = np.zeros(0, np.float32)
        self._frames: list[Frame] = []
        self._seen = 0  # of those frames
        self._stale = 0  # frames to come, whose samples went with an ended turn
        self._speech: _Speech | None = None
        self._voice_db = -math.inf  # the peak of the last turn that was not slight

    @property
    def time_s(self) -> float:
        """The length of the stream so far."""
        return (self._start + len(self._samples)) / SAMPLE_RATE

    @property
    def open_turn(self) -> Turn | None:
        """The turn as far as it has come. Once `is_pausing`, it is what a long enough pause will give."""
        if (speech := self._speech) is None:
            return None
        end = speech.cut or min(self._seen, speech.end + _TAIL)
        return Turn(Piece(self._start, self._samples[: end * HOP]), self._is_slight(speech))

    @property
    def is_pausing(self) -> bool:
        return self._speech is not None and self._speech.cut is not None

    @property
    def speech_s(self) -> float:
        """How much of the open turn is speech."""
        return self._speech.frames / FRAMES_PER_S if self._speech else 0.0

    def add(self, samples: Samples) -> list[Turn]:
        """The turns that these samples end."""
        turns = []
        for start in range(0, len(samples), SAMPLE_RATE):
            block = samples[start : start + SAMPLE_RATE]
            frames = self._meter.add(block)
            self._samples = np.concatenate([self._samples, block])
            self._frames += frames[self._stale :]
            self._stale = max(0, self._stale - len(frames))
            while self._seen < len(self._frames):
                if turn := self._next_frame():
                    turns.append(turn)
            if self._speech is None:
                self._drop_silence()
        return turns

    def end_turn(self) -> Turn | None:
        """Ends the open turn now. None if there has been only silence since the last."""
        speech, end = self._speech, len(self._samples) // HOP
        if speech is None:
            is_vowel = not self._start and self._seen > CLICK and self._is_voiced()
            turn = Turn(Piece(0, self._samples[: end * HOP]), False) if is_vowel else None
        else:
            cut = speech.cut if speech.cut and speech.last_sound < speech.cut else end
            turn = Turn(Piece(self._start, self._samples[: cut * HOP]), self._is_slight(speech))
            self._close(speech, 0)
        self._stale += end - len(self._frames)
        self._drop(end)
        return turn

    def _next_frame(self) -> Turn | None:
        frame = self._frames[self._seen]
        if self._speech is None and frame.is_sound:
            self._drop_silence()
            self._speech = _Speech(self._seen)
        self._seen += 1
        if (speech := self._speech) is None:
            return None
        speech.peak_db = max(speech.peak_db, frame.level_db)
        below_db = speech.peak_db - frame.level_db
        if frame.is_sound:
            speech.last_sound = self._seen
        if (frame.is_sound and below_db < _BELOW_PEAK_DB) or (frame.is_raised and below_db < _HELD_DB):
            return self._spoke(speech)
        return self._paused(speech)

    def _spoke(self, speech: _Speech) -> Turn | None:
        if (pause := self._seen - 1 - speech.end) > 0:
            speech.pauses.append((speech.end, self._seen - 1))
        speech.end, speech.cut = self._seen, None
        speech.frames += 1
        speech.counted += 1 + min(pause, _COUNTED_PAUSE)
        if speech.counted < _USUAL and self._seen < _LONGEST:
            return None
        # Too long: cut at the longest pause, leaning to later ones.
        late = [(start, end) for start, end in speech.pauses if start > self._seen // 4]
        start, end = max(late, key=lambda run: (run[1] - run[0]) * (self._seen + run[0]), default=(0, 0))
        if end - start >= _CLEAR_PAUSE:
            return self._close(speech, self._quietest(start, min(end, start + 2 * _TAIL)))
        if self._seen < _LONGEST:
            return None
        turn = self._close(speech, self._quietest(*((start, end) if late else (self._seen // 2, self._seen))))
        self._speech = _Speech(0)
        return turn

    def _paused(self, speech: _Speech) -> Turn | None:
        length, needed = self._seen - speech.end, round(self.pause_s * FRAMES_PER_S)
        if speech.cut is None and length >= min(_TAIL, needed) and self._seen - speech.last_sound >= _CALM:
            speech.cut = self._seen
        if length < needed:
            return None
        # By itself a breath invites a model to invent words, so it waits for the next speech.
        is_waiting = length < _BREATH_PAUSE and self._is_slight(speech)
        if is_waiting and not (length == needed and self._is_voiced()):
            return None
        return self._close(speech, speech.cut or self._quietest(speech.end + _CALM, self._seen))

    def _is_slight(self, speech: _Speech) -> bool:
        is_faint = speech.peak_db < self._voice_db - FAINT_DB
        return speech.frames < (_WORD if is_faint else CLICK)

    def _is_voiced(self) -> bool:
        return voiced_s(self._samples[: self._seen * HOP]) >= VOWEL_S

    def _quietest(self, start: int, end: int) -> int:
        return quietest(np.array([frame.level_db for frame in self._frames[:end]], np.float32), start, end)

    def _close(self, speech: _Speech, cut: int) -> Turn:
        """What follows the cut is looked at again, as the start of the next turn."""
        turn = Turn(Piece(self._start, self._samples[: cut * HOP].copy()), self._is_slight(speech))
        if not turn.is_slight:
            self._voice_db = speech.peak_db
        self._speech, self._seen = None, 0
        self._drop(cut)
        return turn

    def _drop_silence(self) -> None:
        if self._start or self._seen >= _OPENING:
            self._drop(max(0, self._seen - _LEAD))

    def _drop(self, frames: int) -> None:
        self._start += frames * HOP
        self._samples, self._seen = self._samples[frames * HOP :], max(0, self._seen - frames)
        del self._frames[:frames]
