"""Random changes to training clips, drawn only from the generator that the caller passes in."""

import math
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from voicefit.audio.effects import (
    TELEPHONE_BAND_HZ,
    add_noise,
    change_speed,
    reverberate,
    shift_pitch,
    telephone,
    warp_vocal_tract,
)
from voicefit.audio.samples import Samples

__all__ = [
    "Augmentation",
    "add_noise",
    "augment",
    "change_speed",
    "reverberate",
    "shift_pitch",
    "spec_mask",
    "telephone",
    "warp_vocal_tract",
]

Share = Annotated[float, Field(ge=0, le=1)]
Range = tuple[float, float]

_TIME_MASK_FRAMES = 10  # 0.1 s of 10 ms frames, about one speech sound: no word is hidden whole
_BAND_MASKS = 2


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
