"""Reading a recording, or a span of one, as mono at 16 kHz."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import av
import numpy as np
from numpy.typing import NDArray

from voicefit.audio.container import AudioError, Source, damaged, name_of
from voicefit.audio.decoding import AudioDecoder
from voicefit.audio.samples import FILTER_REACH_S, SAMPLE_RATE, Samples, join, resample
from voicefit.audio.track import MAX_RECORDING_S, too_long

MAX_IN_MEMORY_S = 2 * 3600.0  # 460 MB of samples
OVERRUN_S = 0.1  # a span may end this far past its recording: manifests round, and decoders differ

_BLOCK = 2**18  # samples a channel, at the recording's own rate
_LOUDEST = 1e6  # times full scale
# A channel that correlates with the first below this is the same sound, wired the other way.
_INVERTED = -2 / 3


@dataclass(frozen=True, slots=True)
class AudioInfo:
    duration_s: float
    sample_rate: int
    channels: int
    warning: str | None = None  # see `Recording.warning`


class Recording:
    """An open recording, for reading many spans one after another without parsing its header each time."""

    def __init__(self, source: Source) -> None:
        self.source = source
        with self._explained():
            self._decoder = AudioDecoder(source)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._decoder.close()

    @property
    def warning(self) -> str | None:
        """What is wrong with the file, as far as it has been read, although no speech is lost by it."""
        flaw = self._decoder.flaw
        return f"{name_of(self.source)} {flaw.how}. It is used as it is." if flaw else None

    @cached_property
    def info(self) -> AudioInfo:
        """The duration is measured by decoding the end, since headers round it, guess it or leave it out."""
        track = self._decoder.track
        near_end_s = (track.stated_s or 0) - 0.1 if track.times_count_samples else MAX_RECORDING_S
        with self._explained():
            frames = self._decoder.frames(int(near_end_s * track.rate))
            length = max((position + frame.samples for position, frame in frames), default=0)
        return AudioInfo((track.lead + length) / track.rate, track.rate, track.channels, self.warning)

    def stream(
        self, offset_s: float = 0.0, duration_s: float | None = None, channel: int | None = None
    ) -> Iterator[Samples]:
        """The span in blocks, in bounded memory. `channel` counts from 0; None is the mean of all."""
        self._require_possible(offset_s, duration_s, channel)
        rate = self._decoder.track.rate
        first = round(offset_s * SAMPLE_RATE)
        end = math.inf if duration_s is None else first + max(1, round(duration_s * SAMPLE_RATE))
        # Resampling begins early, at an instant on both rates' grids, to give what it gives on the whole.
        reach, grid = round(FILTER_REACH_S * SAMPLE_RATE), SAMPLE_RATE // math.gcd(rate, SAMPLE_RATE)
        position = max(0, first - reach) // grid * grid
        blocks = self._blocks(position * rate // SAMPLE_RATE, (end + reach) * rate / SAMPLE_RATE, channel)
        with self._explained():
            for block in resample(blocks, rate):
                wanted = block[max(0, first - position) : int(min(len(block), end - position))]
                position += len(block)
                if len(wanted):
                    yield wanted
                if position >= end:
                    return
        if position <= first or (duration_s is not None and end - position > OVERRUN_S * SAMPLE_RATE):
            raise self._outside(offset_s, duration_s)

    def read(
        self,
        offset_s: float = 0.0,
        duration_s: float | None = None,
        channel: int | None = None,
        max_duration_s: float = MAX_IN_MEMORY_S,
    ) -> Samples:
        """The span as one array. One that is longer than `max_duration_s` is refused, never cut."""
        self._require_possible(offset_s, duration_s, channel)
        refusal = too_long(self.source, max_duration_s, "Give a shorter recording, or spans of it")
        expected_s = duration_s or (self._decoder.track.stated_s or 0) - offset_s
        if expected_s > max_duration_s + OVERRUN_S:
            raise refusal
        blocks, length = [], 0
        for block in self.stream(offset_s, duration_s, channel):
            blocks.append(block)
            length += len(block)
            if length > max_duration_s * SAMPLE_RATE:
                raise refusal
        return join(blocks)

    def _blocks(self, start: int, stop: float, channel: int | None) -> Iterator[Samples]:
        """Mono at the recording's own rate, from exactly `start` to `stop` or a little after."""
        track = self._decoder.track
        for at in range(start, track.lead, _BLOCK):
            yield np.zeros(min(_BLOCK, track.lead - at), np.float32)
        start, stop = max(0, start - track.lead), stop - track.lead
        gathered, skip = av.AudioFifo(), 0  # converting frame by frame would cost as much as decoding
        for position, frame in self._decoder.frames(start, stop):
            if position + frame.samples <= start:
                continue
            if position < start:
                skip = start - position
            frame.pts = None
            try:
                gathered.write(frame)
                same = frame.sample_rate == track.rate
            except ValueError:
                same = False
            if not same:
                raise damaged(self.source, f"changes its rate or channels at {position / track.rate:.2f} s")
            if position + frame.samples >= stop:
                break
            if gathered.samples >= _BLOCK:
                yield self._mono(gathered, channel)[skip:]
                skip = 0
        yield self._mono(gathered, channel)[skip:]

    def _mono(self, gathered: av.AudioFifo, channel: int | None) -> Samples:
        frame = gathered.read()
        if frame is None:
            return np.zeros(0, np.float32)
        return to_mono(frame, channel, self.source)

    def _require_possible(self, offset_s: float, duration_s: float | None, channel: int | None) -> None:
        name, track = name_of(self.source), self._decoder.track
        if channel is not None and not 0 <= channel < track.channels:
            choices = "only channel 0" if track.channels == 1 else f"channels 0 to {track.channels - 1}"
            raise AudioError(f"{name} has no channel {channel}: it has {choices}.", "no-such-channel")
        if not (0 <= offset_s < math.inf and (duration_s is None or 0 < duration_s < math.inf)):
            raise AudioError(
                f"{name} has no span with offset {offset_s} and duration {duration_s}. "
                "Give an offset of 0 or more and a duration above 0, in seconds.",
                "span-outside",
            )
        end_s = offset_s + (duration_s or 0)
        is_doubtful = end_s > (track.stated_s or MAX_RECORDING_S) + track.lead / track.rate + 1
        if is_doubtful and end_s > self.info.duration_s + OVERRUN_S:
            raise self._outside(offset_s, duration_s)

    def _outside(self, offset_s: float, duration_s: float | None) -> AudioError:
        span = f"from {offset_s:.2f} s" + ("" if duration_s is None else f" to {offset_s + duration_s:.2f} s")
        return AudioError(
            f"{name_of(self.source)} is {self.info.duration_s:.2f} s long, so the span {span} is outside it. "
            "Correct the offset or the duration; both are in seconds.",
            "span-outside",
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, OSError) as error:
            raise damaged(self.source, f"could not be decoded ({error.strerror})") from error


def to_mono(
    frame: av.AudioFrame, channel: int | None, source: Source, agreement: NDArray[np.float64] | None = None
) -> Samples:
    """`agreement` sums each channel's agreement with the first, over frames that are too short to judge alone."""
    data = frame.to_ndarray() if frame.format.is_planar else frame.to_ndarray().reshape(frame.samples, -1).T
    if channel is not None:
        data = data[channel : channel + 1]
    # The decoder's own downmix adds gain.
    with np.errstate(all="ignore"):
        mono: Samples = data[0].astype(np.float32) if len(data) == 1 else _mean(data, agreement)
    if data.dtype.kind != "f":
        full_scale = 2 ** (8 * data.itemsize - 1)
        return (mono - full_scale if data.dtype.kind == "u" else mono) / np.float32(full_scale)
    if not np.abs(mono).max() < _LOUDEST:
        raise damaged(source, "holds samples that are not numbers (NaN), or are impossibly large")
    return mono


def _mean(channels: NDArray[Any], agreement: NDArray[np.float64] | None) -> Samples:
    """The mean of (channels, samples). A channel in opposite phase to the first would cancel it, so is turned."""
    samples = channels.astype(np.float32)
    centres = samples.mean(1, keepdims=True)
    waves = samples - centres
    power = np.einsum("cn,cn->c", waves, waves)
    agreement = np.zeros(len(channels)) if agreement is None else agreement
    agreement += 2 * np.einsum("cn,n->c", waves, waves[0]) - _INVERTED * (power + power[0])
    inverted = agreement < 0
    samples[inverted] = (centres - waves)[inverted]
    mean: Samples = samples.mean(0)
    return mean


def probe(source: Source) -> AudioInfo:
    with Recording(source) as recording:
        return recording.info


def stream_audio(
    source: Source, offset_s: float = 0.0, duration_s: float | None = None, channel: int | None = None
) -> Iterator[Samples]:
    """A span in blocks, in bounded memory. Damage is reported when the stream reaches it."""
    with Recording(source) as recording:
        yield from recording.stream(offset_s, duration_s, channel)


def read_audio(
    source: Source,
    offset_s: float = 0.0,
    duration_s: float | None = None,
    channel: int | None = None,
    max_duration_s: float = MAX_IN_MEMORY_S,
) -> Samples:
    """A span as one array. `channel` counts from 0; None is the mean of all."""
    with Recording(source) as recording:
        return recording.read(offset_s, duration_s, channel, max_duration_s)
