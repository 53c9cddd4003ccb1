"""What each step trains on. All of it follows from the seed and the step, so a run can resume anywhere."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from voicefit.audio import SAMPLE_RATE, Samples
from voicefit.audio.augment import Augmentation, add_noise, augment, spec_mask
from voicefit.audio.slow_speech import fit_within
from voicefit.audio.vad import audible
from voicefit.corpus import Clip, load_audio
from voicefit.models import Example, SpeechModel
from voicefit.recipe import Recipe, defaults
from voicefit.text import join_texts

_SORTED_BATCHES = 12  # clips are sorted by length within this many batches: little padding, and still mixed
_CACHE_BYTES = 2**29
_MOST_JOINED = 5
_LONGEST_GAP_S = 0.6
_NOISE_CHANCE = 0.25  # that a batch also holds a clip of noise with no words
# Synthetic speech is too clean to stand for real speech, so each hearing has a room, noise and level of its own.
_ROOMS = Augmentation(speed=0.7, reverb=0.5, reverb_rt60_s=(0.1, 0.6), noise=1, noise_snr_db=(3, 35))
_LEVELS_DB = (-16.0, 2.0)
_REPLAY_JOIN_CHANCE = 0.5


class Batches:
    def __init__(
        self,
        utterances: Sequence[Clip],
        model: SpeechModel,
        recipe: Recipe,
        epochs: int,
        replayed: Sequence[Clip] = (),
        replay_is_synthetic: bool = False,
    ) -> None:
        self._replay_is_synthetic = replay_is_synthetic
        self._augmentation = defaults.augmentation(recipe, model.family)
        self._utterances, self._model, self._recipe = [*utterances, *replayed], model, recipe
        self._durations_s = np.array([utterance.duration_s for utterance in utterances], float)
        self.steps_per_epoch = defaults.steps_per_epoch(recipe, len(utterances))
        self.steps = epochs * self.steps_per_epoch
        self.total_s = epochs * float(self._durations_s.sum())
        self._epochs: dict[int, list[list[int]]] = {}
        self._audio: dict[int, Samples] = {}
        self._cached_bytes = 0

    def indices(self, step: int) -> list[int]:
        """The utterances of a step, counted from 0."""
        epoch, position = divmod(step, self.steps_per_epoch)
        known = self._epochs
        if epoch not in known:  # the one before stays, since the prefetching thread is a step ahead
            known = self._epochs = {epoch: self._shuffled(epoch)} | {
                e: known[e] for e in known if e == epoch - 1
            }
        return known[epoch][position]

    def duration_s(self, step: int) -> float:
        return float(self._durations_s[self.indices(step)].sum())

    def examples(self, step: int) -> list[Example]:
        recipe, rng = self._recipe, np.random.default_rng([self._recipe.seed, 1, step])
        most = int(self._model.max_clip_s * SAMPLE_RATE)
        examples = []
        for index in rng.permutation(self.indices(step)):
            plain = self._example(index)
            changed = replace(plain, samples=augment(plain.samples, self._augmentation, rng, most))
            examples.append(changed if self._fits(changed) else plain)
        if rng.random() < recipe.join:
            examples = self._joined(examples, rng)
        if recipe.noise_clips and rng.random() < _NOISE_CHANCE:
            examples.append(replace(examples[0], samples=_noise(len(examples[0].samples), rng), text=""))
        return self._cut(self._masked(examples, rng), rng)

    def replayed(self, step: int) -> list[Example]:
        """`replay_share` of the step's audio on average: the clip that would pass that is taken by chance."""
        rng, examples = np.random.default_rng([self._recipe.seed, 3, step]), []
        wanted_s = self._recipe.replay_share * self.duration_s(step)
        while wanted_s > 0 and len(self._utterances) > len(self._durations_s):
            index = int(rng.integers(len(self._durations_s), len(self._utterances)))
            duration_s = self._utterances[index].duration_s or wanted_s
            if rng.random() < wanted_s / duration_s:
                examples.append(self._example(index))
            wanted_s -= duration_s
        if examples and self._replay_is_synthetic:
            if rng.random() < _REPLAY_JOIN_CHANCE:
                examples = self._joined(examples, rng)
            examples = [self._in_a_room(example, rng) for example in examples]
        # Masked too, or the model would take any unclear speech for the new voices.
        return self._cut(self._masked(examples, rng), rng)

    def _masked(self, examples: list[Example], rng: np.random.Generator) -> list[Example]:
        if not self._augmentation.spec:
            return examples
        seeds = rng.integers(2**32, size=len(examples))
        return [replace(e, mask=partial(self._mask, s)) for e, s in zip(examples, seeds, strict=True)]

    def _cut(self, examples: list[Example], rng: np.random.Generator) -> list[Example]:
        return [replace(example, cut_window=rng.random() < self._recipe.cut_window) for example in examples]

    def _in_a_room(self, example: Example, rng: np.random.Generator) -> Example:
        samples = augment(example.samples, _ROOMS, rng, int(self._model.max_clip_s * SAMPLE_RATE))
        return replace(example, samples=samples * np.float32(10 ** (rng.uniform(*_LEVELS_DB) / 20)))

    def _example(self, index: int) -> Example:
        utterance = self._utterances[index]
        return Example(self._samples(index), utterance.label, utterance.language)

    def _mask(self, seed: int, bins: int, frames: int) -> np.typing.NDArray[np.bool_]:
        return spec_mask(bins, frames, self._augmentation, np.random.default_rng(seed))

    def _shuffled(self, epoch: int) -> list[list[int]]:
        rng, size = np.random.default_rng([self._recipe.seed, 0, epoch]), self._recipe.batch_size
        order = rng.permutation(len(self._durations_s))
        pool = size * min(_SORTED_BATCHES, max(1, self.steps_per_epoch // 2))
        batches = []
        for start in range(0, len(order), pool):
            by_length = sorted(
                order[start : start + pool].tolist(), key=lambda index: self._durations_s[index]
            )
            batches += [by_length[first : first + size] for first in range(0, len(by_length), size)]
        batches = [batches[index] for index in rng.permutation(len(batches))]
        if epoch == 0:  # if memory is going to run out, let it be now
            batches.insert(0, batches.pop(int(np.argmax([self._durations_s[b].sum() for b in batches]))))
        return batches

    def _samples(self, index: int) -> Samples:
        if index in self._audio:
            return self._audio[index]
        samples = audible(fit_within(load_audio(self._utterances[index]), self._model.max_clip_s))
        if self._cached_bytes + samples.nbytes <= _CACHE_BYTES:
            self._audio[index] = samples
            self._cached_bytes += samples.nbytes
        return samples

    def _fits(self, example: Example) -> bool:
        duration_s = len(example.samples) / SAMPLE_RATE
        fault = self._model.label_fault(example.text, example.language, duration_s)
        return duration_s <= self._model.max_clip_s and fault is None

    def _joined(self, examples: Sequence[Example], rng: np.random.Generator) -> list[Example]:
        """Runs of clips as one. Taught on single sentences only, a model learns to stop after the first."""
        size = int(rng.integers(2, _MOST_JOINED + 1))
        joined = [examples[0]]
        for position, example in enumerate(examples[1:], 1):
            gap = np.zeros(int(rng.uniform(0, _LONGEST_GAP_S) * SAMPLE_RATE), np.float32)
            last = joined[-1]
            longer = replace(
                last,
                samples=np.concatenate([last.samples, gap, example.samples]),
                text=join_texts([last.text, example.text]),
            )
            if position % size and example.language == last.language and self._fits(longer):
                joined[-1] = longer
            else:
                joined.append(example)
        return joined


def _noise(length: int, rng: np.random.Generator) -> Samples:
    """Hiss or rumble that swells and fades."""
    level = np.full(length, 10 ** rng.uniform(-1.7, -1), np.float32)
    noise = add_noise(level, 0.0, rng, rng.uniform(0, 2)) - level
    swell = rng.random(int(rng.integers(2, 4 + 8 * length // SAMPLE_RATE))) ** rng.uniform(0, 6)
    return (noise * np.interp(np.linspace(0, len(swell) - 1, length), range(len(swell)), swell)).astype(
        np.float32
    )
