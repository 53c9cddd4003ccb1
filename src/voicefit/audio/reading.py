"""Reading a recording, or a span of one, as mono at 16 kHz."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np

from voicefit.audio.samples import SAMPLE_RATE, Samples, join, resample
from voicefit.errors import VoicefitError


@dataclass(frozen=True, slots=True)
class AudioInfo:
    duration_s: float
    sample_rate: int
    channels: int


def _decode(source: Path | bytes) -> tuple[np.ndarray, int]:
    try:
        file = io.BytesIO(source if isinstance(source, bytes) else source.read_bytes())
        with av.open(file, "r", container_options={"protocol_whitelist": "none"}) as container:
            to_float = av.AudioResampler("fltp")
            frames = [out for frame in container.decode(audio=0) for out in to_float.resample(frame)]
            return np.concatenate([frame.to_ndarray() for frame in frames], axis=1), frames[0].sample_rate
    except (OSError, av.FFmpegError, IndexError, ValueError) as error:
        raise VoicefitError(f"Could not read the audio: {error}") from error


def probe(source: Path | bytes) -> AudioInfo:
    data, rate = _decode(source)
    return AudioInfo(data.shape[1] / rate, rate, len(data))


def stream_audio(
    source: Path | bytes, offset_s: float = 0.0, duration_s: float | None = None, channel: int | None = None
) -> Iterator[Samples]:
    data, rate = _decode(source)
    whole = join(resample([data.mean(axis=0) if channel is None else data[channel]], rate))
    yield whole[round(offset_s * SAMPLE_RATE) :][
        : None if duration_s is None else round(duration_s * SAMPLE_RATE)
    ]


def read_audio(
    source: Path | bytes, offset_s: float = 0.0, duration_s: float | None = None, channel: int | None = None
) -> Samples:
    return join(stream_audio(source, offset_s, duration_s, channel))
