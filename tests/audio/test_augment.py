import numpy as np
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, signal

from voicefit.audio.augment import (
    Augmentation,
    add_noise,
    augment,
    change_speed,
    reverberate,
    shift_pitch,
    spec_mask,
    telephone,
    warp_vocal_tract,
)

EFFECTS = ("speed", "pitch", "vocal_tract", "reverb", "noise", "telephone")
ALL_ON = Augmentation(**dict.fromkeys(EFFECTS, 1.0))


def rng(seed=0):
    return np.random.default_rng(seed)


def vowel(pitch_hz=160, formant_hz=1500):
    """One second of pulses through one resonance."""
    pulses = (np.arange(16000) % round(16000 / pitch_hz) == 0).astype(float)
    pole = 0.94 * np.exp(2j * np.pi * formant_hz / 16000)
    return (0.1 * signal.lfilter([1], np.poly([pole, pole.conjugate()]), pulses)).astype(np.float32)


def pitch_hz(samples):
    """The strongest repetition of the energy, which does not depend on the formant."""
    energy = np.abs(signal.hilbert(samples))
    hertz, power = signal.periodogram(energy, 16000, "hann")
    voice = (hertz > 90) & (hertz < 260)
    return hertz[voice][power[voice].argmax()]


def formant_hz(samples):
    """The resonance of a two-pole linear predictor."""
    lags = [float(samples[: len(samples) - lag] @ samples[lag:]) for lag in range(3)]
    return np.abs(np.angle(np.roots([1, *-linalg.solve_toeplitz(lags[:2], lags[1:])])[0])) * 8000 / np.pi


def band_db(samples, low, high):
    hertz, power = signal.welch(samples, 16000, nperseg=1024)
    return 10 * np.log10(power[(hertz >= low) & (hertz <= high)].mean())


@pytest.mark.parametrize("factor", [0.85, 1.1])
def test_speed_scales_length_pitch_and_formant(factor):
    changed = change_speed(vowel(), factor)
    assert len(changed) == pytest.approx(16000 / factor, abs=1)
    assert pitch_hz(changed) == pytest.approx(160 * factor, rel=0.01)
    assert formant_hz(changed) == pytest.approx(1500 * factor, rel=0.02)


@pytest.mark.parametrize("semitones", [-4, -1, 2, 4])
def test_pitch_moves_and_keeps_the_length_and_most_of_the_formants_place(semitones):
    changed = shift_pitch(vowel(), semitones)
    assert len(changed) == 16000
    assert pitch_hz(changed) == pytest.approx(160 * 2 ** (semitones / 12), rel=0.015)
    assert abs(12 * np.log2(formant_hz(changed) / 1500)) < abs(semitones) / 2


def test_pitch_leaves_sounds_where_they_were():
    burst = vowel() * (np.abs(np.arange(16000) - 12000) < 1000)
    energy = shift_pitch(burst, 4) ** 2
    assert energy[10600:13400].sum() > 0.99 * energy.sum()


@pytest.mark.parametrize("factor", [0.85, 1.15])
def test_vocal_tract_moves_the_formant_while_length_and_pitch_stay(factor):
    changed = warp_vocal_tract(vowel(), factor)
    assert len(changed) == 16000
    assert formant_hz(changed) == pytest.approx(1500 * factor, rel=0.04)
    assert pitch_hz(changed) == pytest.approx(160, rel=0.01)


def test_an_unchanged_vocal_tract_gives_the_clip_back():
    np.testing.assert_allclose(warp_vocal_tract(vowel(), 1.0), vowel(), atol=1e-5)


@pytest.mark.parametrize(("snr_db", "slope"), [(0, 0), (10, 1), (30, 2)])
def test_noise_has_the_level_and_colour_asked_for(snr_db, slope):
    noise = add_noise(vowel(), snr_db, rng(), slope) - vowel()
    assert 10 * np.log10(np.mean(vowel() ** 2) / np.mean(noise**2)) == pytest.approx(snr_db, abs=0.01)
    two_octaves_db = band_db(noise, 500, 1000) - band_db(noise, 2000, 4000)
    assert two_octaves_db == pytest.approx(6 * slope, abs=1)


@pytest.mark.parametrize("rt60_s", [0.3, 0.8])
def test_reverberation_decays_in_the_time_asked_for(rt60_s):
    click = (np.arange(16000) == 1000).astype(np.float32)
    energy = reverberate(click, rt60_s, rng(), direct_db=6) ** 2
    left_db = 10 * np.log10(np.cumsum(energy[:1000:-1])[::-1] / energy[1001:].sum() + 1e-20)
    assert 3 * (np.argmax(left_db < -25) - np.argmax(left_db < -5)) / 16000 == pytest.approx(rt60_s, rel=0.15)
    assert 10 * np.log10(energy[1000] / energy[1001:].sum()) == pytest.approx(6, abs=0.1)
    assert energy[:1000].sum() < 1e-9


def test_a_telephone_keeps_only_its_band():
    noise = rng().standard_normal(32000, np.float32)
    narrow = telephone(noise)
    assert band_db(narrow, 350, 3350) == pytest.approx(band_db(noise, 350, 3350), abs=0.1)
    for low, high in [(30, 70), (3700, 8000)]:
        assert band_db(narrow, low, high) < band_db(noise, low, high) - 40


def test_the_defaults_change_nothing():
    np.testing.assert_array_equal(augment(vowel(), Augmentation(), rng()), vowel())
    assert not spec_mask(80, 300, Augmentation(), rng()).any()


@pytest.mark.parametrize("effect", EFFECTS)
def test_each_effect_is_applied_by_its_chance(effect):
    clip, settings, generator = vowel()[:800], Augmentation(**{effect: 0.3}), rng()
    changed = sum(not np.array_equal(augment(clip, settings, generator), clip) for _ in range(200))
    assert 40 <= changed <= 80


def test_the_seed_alone_decides_and_the_input_is_left_alone():
    clip = vowel()
    first, again, other = (augment(clip, ALL_ON, rng(seed)) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    np.testing.assert_array_equal(clip, vowel())


@given(length=st.integers(0, 3000), level=st.sampled_from([0, 1e-6, 1]), seed=st.integers(0, 999))
def test_any_clip_comes_back_finite(length, level, seed):
    changed = augment(level * vowel()[:length], ALL_ON, rng(seed))
    assert changed.dtype == np.float32
    assert np.isfinite(changed).all()
    assert changed.any() == bool(level and length)


@given(length=st.integers(2000, 4000), spare=st.integers(-500, 1000))
def test_slowing_is_limited_and_nothing_is_cut(length, spare):
    clip = np.zeros(length, np.float32)
    clip[-50:] = 0.5
    changed = augment(clip, Augmentation(speed=1, speed_factor=(0.6, 0.6)), rng(), length + spare)
    assert 0.98 * (length + spare) <= len(changed) <= max(length, length + spare)
    assert changed[-40:-10].min() > 0.4


@given(bins=st.sampled_from([1, 80, 128]), frames=st.integers(0, 3000), seed=st.integers(0, 999))
def test_spec_masks_are_stripes_that_hide_at_most_their_share(bins, frames, seed):
    mask = spec_mask(bins, frames, Augmentation(spec=1), rng(seed))
    assert mask.shape == (bins, frames)
    if frames:
        bands, times = mask.all(axis=1), mask.all(axis=0)
        np.testing.assert_array_equal(mask, bands[:, None] | times)
        assert bands.sum() <= 0.3 * bins
        assert times.sum() <= 0.2 * frames


@pytest.mark.parametrize("frames", [50, 3000])
def test_time_masks_are_in_proportion_to_the_clip(frames):
    masks = [spec_mask(80, frames, Augmentation(spec=1), rng(seed)) for seed in range(60)]
    assert np.mean([mask.all(axis=0).mean() for mask in masks]) == pytest.approx(0.1, abs=0.025)
    assert np.mean([mask.all(axis=1).mean() for mask in masks]) == pytest.approx(0.15, abs=0.03)


@pytest.mark.parametrize(
    "settings",
    [
        {"noise": 1.5},
        {"noise": float("nan")},
        {"nois": 1},
        {"speed_factor": (1.1, 0.9)},
        {"speed_factor": (0, 1)},
    ],
)
def test_impossible_settings_are_refused(settings):
    with pytest.raises(pydantic.ValidationError):
        Augmentation(**settings)
