"""Audio as a Python program holds it: arrays, tensors, file objects, and the cells of a `datasets` column.

No library is imported to recognise its types, and nothing is written to disk.
"""

import io
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voicefit.arguments import BadArgument, type_name
from voicefit.audio.container import AudioError
from voicefit.audio.reading import stream_audio
from voicefit.audio.samples import SAMPLE_RATE, Samples, resample
from voicefit.audio.track import MAX_CHANNELS, check_rate

_SAMPLES_KEYS = ("array", "raw", "waveform")  # in datasets, Transformers' pipelines and pyannote
RATE_KEYS = ("sampling_rate", "sample_rate")
_PCM = ("int16", "int32", "uint8")
_LOUDEST = 8.0  # times full scale. Louder floats are integer samples that were cast and not scaled
_BLOCK_S = 30
_FORMS = (
    'a path, a file\'s bytes, a binary file object, an array or tensor, or {"array": …, "sampling_rate": …}'
)


@dataclass(frozen=True, eq=False)
class Waveform:
    """The caller's own samples, not copied: (samples,) or (samples, channels)."""

    samples: NDArray[Any]
    stated_rate: int | None  # None is taken for 16 kHz

    @property
    def rate(self) -> int:
        return self.stated_rate or SAMPLE_RATE

    def stream(self, channel: int | None = None) -> Iterator[Samples]:
        """Mono at 16 kHz, in blocks."""
        if self.samples.ndim > 1 or self.samples.dtype.kind != "f" or channel:
            return stream_audio(self.as_wav(), channel=channel)
        step, scale = _BLOCK_S * self.rate, self._full_scale()
        blocks = (self.samples[start : start + step] for start in range(0, len(self.samples), step))
        return resample((np.divide(block, scale, dtype=np.float32) for block in blocks), self.rate)

    def as_wav(self) -> bytes:
        from scipy.io import wavfile

        samples, buffer = self.samples, io.BytesIO()
        if samples.dtype.kind == "f":
            samples = np.divide(samples, self._full_scale(), dtype=np.float32)
        wavfile.write(buffer, self.rate, samples)
        return buffer.getvalue()

    def _full_scale(self) -> float:
        peak = max(float(self.samples.max(initial=0)), -float(self.samples.min(initial=0)))
        if not np.isfinite(peak):
            raise AudioError("Some of the samples are NaN or infinite. Give finite numbers.")
        return 1.0 if peak <= _LOUDEST else max(peak, 2.0**15)


# A memoryview is a file's content that lies in someone else's memory, such as a mapped Arrow file.
Sound = Path | bytes | memoryview | Waveform


def as_sound(audio: Any, sampling_rate: object = None, channel: int | None = None) -> Sound:
    """`sampling_rate` is for samples that state none. A file knows its own."""
    if isinstance(audio, str | os.PathLike):
        return Path(os.fsdecode(audio))
    if isinstance(audio, bytes | bytearray | memoryview):
        return bytes(audio) if isinstance(audio, bytearray) else audio
    if isinstance(audio, Mapping):
        return _of_mapping(audio, sampling_rate, channel)
    if hasattr(audio, "get_all_samples"):  # torchcodec's decoder, which is what datasets gives for a cell
        audio = audio.get_all_samples()
    if hasattr(audio, "sample_rate") and hasattr(audio, "data"):  # and its samples
        return _waveform(audio.data, audio.sample_rate, sampling_rate, channel)
    if hasattr(audio, "read"):
        return _content(audio)
    if isinstance(audio, tuple) and len(audio) == 2 and sum(map(_is_number, audio)) == 1:
        samples, rate = sorted(audio, key=_is_number)  # librosa has the rate last, and Gradio first
        return _waveform(samples, rate, sampling_rate, channel)
    return _waveform(audio, None, sampling_rate, channel)


def stream_sound(sound: Sound, channel: int | None = None) -> Iterator[Samples]:
    if isinstance(sound, Waveform):
        return sound.stream(channel)
    return stream_audio(bytes(sound) if isinstance(sound, memoryview) else sound, channel=channel)


def as_block(block: ArrayLike) -> Samples:
    """One block of a stream. Sound cards' libraries give a column, and often 16-bit integers."""
    samples = np.asarray(block)
    samples = samples[:, 0] if samples.shape[1:] == (1,) else samples
    samples = samples / np.float32(2**15) if samples.dtype == np.int16 else samples
    if samples.ndim != 1 or samples.dtype.kind != "f" or not np.abs(samples).max(initial=0) < _LOUDEST:
        raise AudioError("Feed one channel of finite floats with a full scale of 1, or of 16-bit integers.")
    return samples.astype(np.float32)


def stream_blocks(blocks: Iterable[ArrayLike], sampling_rate: object = None) -> Iterator[Samples]:
    rate = SAMPLE_RATE if sampling_rate is None else check_rate(sampling_rate)
    return resample(map(as_block, blocks), rate)


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real)


def _of_mapping(cell: Mapping[Any, Any], sampling_rate: object, channel: int | None) -> Sound:
    own_rate = next((cell[key] for key in RATE_KEYS if cell.get(key) is not None), None)
    for key in _SAMPLES_KEYS:
        if cell.get(key) is not None:
            return _waveform(cell[key], own_rate, sampling_rate, channel)
    for key in ("audio", "bytes", "path"):  # a whole row, or a cell that is not decoded
        if cell.get(key) is not None:
            return as_sound(cell[key], own_rate or sampling_rate, channel)
    raise BadArgument('The audio is a dict with nothing under "array", "bytes" or "path". Give one of them.')


def _content(file: Any) -> bytes:
    """All of it, wherever its last writer or reader stopped."""
    cure = 'Open it with open(path, "rb"), or give its path.'
    if isinstance(file, io.TextIOBase):
        raise BadArgument(f"The audio file is open as text. {cure}")
    try:
        if getattr(file, "seekable", bool)():
            file.seek(0)
        content = file.read()
    except (OSError, ValueError) as error:
        raise AudioError(f"The audio file could not be read ({error}). {cure}") from error
    if not isinstance(content, bytes):
        raise BadArgument(f"The audio is {type_name(file)}, which does not read as bytes. {cure}")
    return content


def _waveform(value: Any, own_rate: Any, asked_rate: Any, channel: int | None) -> Waveform:
    rates = [check_rate(rate) for rate in (own_rate, asked_rate) if rate is not None]
    if len(set(rates)) > 1:
        raise AudioError(
            f"The audio states {rates[0]} Hz, and sampling_rate is {rates[1]}. Leave out sampling_rate: "
            "it is the rate that bare samples have, and voicefit resamples them itself."
        )
    samples = _array(value)
    shape = samples.shape
    if samples.ndim > 1 and samples.size > 1:
        samples = samples.squeeze()
    if samples.ndim == 2 and len(samples) < samples.shape[1]:
        samples = samples.T
    # More than two rows are likelier a batch, or features, than the channels of one recording.
    if samples.ndim > 2 or samples.shape[1:] > (2 if channel is None else MAX_CHANNELS,):
        raise AudioError(
            f"An array of shape {shape} is not one mono or stereo recording. Give raw samples, not features, "
            "and one recording at a time. If these are its channels, choose one with channel=."
        )
    return Waveform(samples, rates[0] if rates else None)


def _array(value: Any) -> NDArray[Any]:
    if hasattr(value, "detach"):  # a tensor, which may be on a GPU or in a type that NumPy lacks
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    is_list = isinstance(value, list | tuple)
    try:
        samples = np.asarray(value if is_list or hasattr(value, "__array__") else None)
    except (ValueError, TypeError, RuntimeError):  # rows of several lengths, for one
        samples = np.asarray(None)
    if samples.dtype.kind not in "fiu" or not samples.ndim:
        is_many = is_list or hasattr(value, "column_names") or hasattr(value, "columns")
        many = " For several recordings, use transcribe_all." if is_many else ""
        raise BadArgument(f"The audio is {type_name(value)}. Give one recording as {_FORMS}.{many}")
    if samples.dtype.kind != "f" and samples.dtype.name not in _PCM:
        raise BadArgument(
            f"Samples of type {samples.dtype} have no known full scale. Give floats from -1 to 1, or int16."
        )
    return samples
