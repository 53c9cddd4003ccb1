"""Random changes to training clips, drawn only from the generator that the caller passes in."""

import math
from typing import Annotated

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from scipy import fft

from voicefit.audio.samples import SAMPLE_RATE, Samples, join, resample

Share = Annotated[float, Field(ge=0, le=1)]
Range = tuple[float, float]

TELEPHONE_BAND_HZ = (300.0, 3400.0)

_HOP = 256  # 16 ms; frames are two hops long
_HANN = np.hanning(2 * _HOP + 1)[:-1].astype(np.float32)  # periodic: copies a hop apart sum to one
_SEARCH = 128  # samples to either side: a whole pitch period in all, down to 63 Hz
_ENVELOPE_TERMS = 32  # cepstral terms: too few to follow the harmonics of a voice below 500 Hz
_TIME_MASK_FRAMES = 10  # 0.1 s of 10 ms frames, about one speech sound: no word is hidden whole
_BAND_MASKS = 2


def change_speed(samples: Samples, factor: float) -> Samples:
    """Play `factor` times as fast, to the nearest 1%, as a tape would: shorter and higher above 1."""
    return join(resample([samples], round(factor * 100) * SAMPLE_RATE // 100))


def shift_pitch(samples: Samples, semitones: float) -> Samples:
    """Move the pitch, to the nearest 1%. The duration stays, and so, roughly, do the formants."""
    factor = round(2 ** (semitones / 12), 2)
    if factor == 1 or not len(samples):
        return samples.copy()
    return warp_vocal_tract(_stretch(change_speed(samples, factor), len(samples)), 1 / factor)


def warp_vocal_tract(samples: Samples, factor: float) -> Samples:
    """Multiply the formant frequencies by `factor` (above 1: a shorter tract). Pitch and duration stay."""
    window = np.sqrt(_HANN)
    frames = sliding_window_view(np.pad(samples, (_HOP, 2 * _HOP)), 2 * _HOP)[::_HOP]
    spectra = fft.rfft(frames * window)  # (frames, bins)
    size = np.abs(spectra)
    # The floor keeps the valleys between harmonics from pulling the envelope down.
    log_size = np.log(size + 1e-3 * size.max(axis=1, keepdims=True) + 1e-12)
    terms = np.arange(1, _ENVELOPE_TERMS)
    angles = np.linspace(0, np.pi, _HOP + 1)
    moved = np.cos(np.outer(terms, np.minimum(angles / factor, np.pi))) - np.cos(np.outer(terms, angles))
    cepstra = fft.irfft(log_size)[:, 1:_ENVELOPE_TERMS]
    gain = np.exp(np.clip(2 * cepstra @ moved.astype(np.float32), -3, 3))  # at most 26 dB either way
    warped = _overlap_add(fft.irfft(spectra * gain) * window)[: len(samples)]
    return _with_level(warped, _level(samples))


def add_noise(samples: Samples, snr_db: float, rng: np.random.Generator, slope: float = 1.0) -> Samples:
    """Add noise `snr_db` below the clip's mean power. A `slope` of 0 is white, 1 pink, 2 brown."""
    size = fft.next_fast_len(len(samples) + 1, real=True)
    hertz = np.maximum(fft.rfftfreq(size, 1 / SAMPLE_RATE), 100).astype(np.float32)  # no inaudible rumble
    white = rng.standard_normal(2 * len(hertz), np.float32).view(np.complex64)
    noise = fft.irfft(white * hertz ** (-slope / 2), size)[: len(samples)]
    return samples + _with_level(noise, _level(samples) * 10 ** (-snr_db / 20))


def reverberate(samples: Samples, rt60_s: float, rng: np.random.Generator, direct_db: float = 3.0) -> Samples:
    """A room whose echoes fall by 60 dB in `rt60_s`, and lie `direct_db` below the direct sound.

    The clip keeps its length and its level.
    """
    taps = max(2, round(rt60_s * SAMPLE_RATE))
    response = rng.standard_normal(taps, np.float32) * np.logspace(0, -3, taps, dtype=np.float32)
    response *= 10 ** (-direct_db / 20) / np.linalg.norm(response[1:])
    response[0] = 1
    size = fft.next_fast_len(len(samples) + taps, real=True)
    wet = fft.irfft(fft.rfft(samples, size) * fft.rfft(response, size), size)[: len(samples)]
    return _with_level(wet, _level(samples))


def telephone(samples: Samples, band_hz: tuple[float, float] = TELEPHONE_BAND_HZ) -> Samples:
    """Keep only the band of a telephone line. Each edge falls away over the 200 Hz outside it."""
    size = fft.next_fast_len(len(samples) + 2 * _HOP, real=True)
    low, high = band_hz
    gain = np.interp(fft.rfftfreq(size, 1 / SAMPLE_RATE), [low - 200, low, high, high + 200], [0, 1, 1, 0])
    narrow: Samples = fft.irfft(fft.rfft(samples, size) * gain.astype(np.float32), size)[: len(samples)]
    return narrow


def _stretch(samples: Samples, length: int) -> Samples:
    """The same sound at the same pitch in `length` samples, by waveform-similarity overlap-add."""
    step = _HOP * len(samples) / length
    padded = np.pad(samples, (_HOP + _SEARCH, 4 * _HOP + 2 * _SEARCH + round(2 * step)))
    starts = [_SEARCH]
    for index in range(1, length // _HOP + 2):
        earliest, follows = round(index * step), starts[-1] + _HOP
        match = np.correlate(
            padded[earliest : earliest + 2 * _SEARCH + _HOP], padded[follows : follows + _HOP]
        )
        starts.append(earliest + int(match.argmax()))
    return _overlap_add(sliding_window_view(padded, 2 * _HOP)[starts] * _HANN)[:length]


def _overlap_add(frames: Samples) -> Samples:
    """Frames that overlap by half, as one signal that starts at the centre of the first."""
    return (frames[:-1, _HOP:] + frames[1:, :_HOP]).ravel()


def _level(samples: Samples) -> float:
    return float(np.sqrt(np.square(samples).sum() / max(1, len(samples))))


def _with_level(samples: Samples, level: float) -> Samples:
    return samples * np.float32(level / (_level(samples) or 1.0))


def _within(least: float, most: float) -> AfterValidator:
    def check(pair: Range) -> Range:
        if not least <= pair[0] <= pair[1] <= most:
            raise ValueError(f"give [low, high] with {least:g} <= low <= high <= {most:g}")
        return pair

    return AfterValidator(check)


class Augmentation(BaseModel):
    """The recipe's `[augment]` table: each effect's chance per clip, and the range of its strength."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    speed: Share | None = None  # None, here and for `spec`: the model family's default
    speed_factor: Annotated[Range, _within(0.5, 2)] = (0.9, 1.1)
    pitch: Share = 0.0
    pitch_semitones: Annotated[Range, _within(-12, 12)] = (-2.0, 2.0)
    vocal_tract: Share = 0.0
    vocal_tract_factor: Annotated[Range, _within(0.5, 2)] = (0.9, 1.1)
    reverb: Share = 0.0
    reverb_rt60_s: Annotated[Range, _within(0.05, 3)] = (0.2, 0.8)
    noise: Share = 0.0
    noise_snr_db: Annotated[Range, _within(-10, 60)] = (10.0, 30.0)
    telephone: Share = 0.0
    telephone_band_hz: Annotated[Range, _within(0, 8000)] = TELEPHONE_BAND_HZ
    spec: Share | None = None
    spec_time_share: Annotated[float, Field(ge=0, le=0.5)] = 0.2  # the most of a clip's frames that is masked
    spec_band_share: Annotated[float, Field(ge=0, le=0.5)] = 0.3  # the same, of its frequency bins


def augment(
    samples: Samples, settings: Augmentation, rng: np.random.Generator, max_samples: int | None = None
) -> Samples:
    """Apply each effect by its chance, in the order that sound travels: voice, room, line.

    Only speed changes the length. Slowing is limited so that the clip does not outgrow `max_samples`.
    """
    if _drawn(settings.speed, rng):
        factor = rng.uniform(*settings.speed_factor)
        if max_samples is not None:
            slowest = math.ceil(100 * len(samples) / max_samples) / 100  # speeds come in steps of 1%
            factor = max(factor, min(slowest, 1.0))
        samples = change_speed(samples, factor)
    if _drawn(settings.pitch, rng):
        samples = shift_pitch(samples, rng.uniform(*settings.pitch_semitones))
    if _drawn(settings.vocal_tract, rng):
        samples = warp_vocal_tract(samples, rng.uniform(*settings.vocal_tract_factor))
    if _drawn(settings.reverb, rng):
        samples = reverberate(samples, rng.uniform(*settings.reverb_rt60_s), rng, rng.uniform(0, 10))
    if _drawn(settings.noise, rng):
        samples = add_noise(samples, rng.uniform(*settings.noise_snr_db), rng, rng.uniform(0, 2))
    if _drawn(settings.telephone, rng):
        samples = telephone(samples, settings.telephone_band_hz)
    return samples


def spec_mask(bins: int, frames: int, settings: Augmentation, rng: np.random.Generator) -> NDArray[np.bool_]:
    """SpecAugment: True where a model hides its features, shape (bins, frames). Leave padding out."""
    mask = np.zeros((bins, frames), np.bool_)
    if _drawn(settings.spec, rng):
        frames_hidden = int(settings.spec_time_share * frames)
        _hide_rows(mask, int(settings.spec_band_share * bins), _BAND_MASKS, rng)
        _hide_rows(mask.T, frames_hidden, math.ceil(frames_hidden / _TIME_MASK_FRAMES), rng)
    return mask


def _hide_rows(mask: NDArray[np.bool_], most: int, stripes: int, rng: np.random.Generator) -> None:
    for _ in range(stripes):
        width = rng.integers(most // stripes + 1)
        start = rng.integers(len(mask) - width + 1)
        mask[start : start + width] = True


def _drawn(chance: float | None, rng: np.random.Generator) -> bool:
    return chance is not None and chance > 0 and rng.random() < chance
