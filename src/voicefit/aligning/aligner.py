"""Aligning recordings with their scripts, and again after adapting to the spans that are sure."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
import torch

from voicefit.adapted_model import fresh_adapter
from voicefit.aligning.candidates import ScriptIndex
from voicefit.aligning.forced import forced_odds
from voicefit.aligning.lattice import Scores
from voicefit.aligning.placing import HeardPhrase, Placement, Placer, WordRange
from voicefit.aligning.script import Script
from voicefit.aligning.spans import Alignment, Span, Stretch, mismatches_of, stretches_of
from voicefit.audio import SAMPLE_RATE
from voicefit.audio.phrases import Phrase, find_phrases
from voicefit.audio.vad import audible
from voicefit.corpus import Clip, Utterance, load_audio, stream_utterance
from voicefit.corpus.utterance import AnyUtterance
from voicefit.errors import VoicefitError
from voicefit.models import DecodeOptions, Example, SpeechModel
from voicefit.progress import Progress, describe_duration
from voicefit.recipe import Recipe, Window, defaults, resolve
from voicefit.recognizer import decode_utterances
from voicefit.text import join_texts, restyle
from voicefit.text.spelling import agreement
from voicefit.text.style import with_typography_of
from voicefit.training import Batches, train

ROUNDS = 2  # of adapting, at most

_LANGUAGE_PHRASES = 6
_WORTH_A_ROUND = 0.08  # the share of the speech that is unsure; the last round must have gained half as much
_LEAST_TO_LEARN_S, _LEAST_TO_GAIN_S = 45.0, 30.0
_MOST_TO_LEARN_S = 1200.0
_LEARNING_S = 2400.0  # of audio that one round trains through
_MOST_EPOCHS = 8
_SAME = 0.9  # the share of their letters in which a transcript and a text agree
_CHANGED_LEAD = 16.0  # in nats, beyond the upper quartile; one wrong word costs about 20


class Aligner:
    """Several recordings are aligned together, so that what is learnt from one helps with the others."""

    def __init__(
        self, base: SpeechModel, recordings: Sequence[tuple[Utterance, Script]], progress: Progress
    ) -> None:
        if not base.can_decode:
            raise VoicefitError(
                f"{base.identity.public_name} writes no text yet, so it cannot align. Choose another --base."
            )
        self._base, self._progress = base, progress
        self._script = Script.joined([script for _, script in recordings])
        self._vocabulary = base.vocabulary_for([self._script.text(0, len(self._script.words))])
        self._model = base.view(Window(), self._vocabulary)
        self._words = list(pairwise([0, *accumulate(len(script.words) for _, script in recordings)]))
        self._recordings, self._phrases = list[Utterance](), list[range]()
        self._heard, self._owners = list[HeardPhrase](), list[Utterance]()
        for (row, script), words in zip(recordings, self._words, strict=True):
            phrases = list(find_phrases(stream_utterance(row)))
            row = replace(row, language=row.language or self._language(row, phrases, script))
            self._recordings.append(row)
            self._phrases.append(range(len(self._heard), len(self._heard) + len(phrases)))
            self._heard += (HeardPhrase(phrase, "", row.language, words) for phrase in phrases)
            self._owners += [row] * len(phrases)
        languages = [
            row.language
            for row, (a, b) in zip(self._recordings, self._words, strict=True)
            for _ in range(a, b)
        ]
        self._index = ScriptIndex(self._script, languages, len(self._heard))
        self._placed: list[Placement | None] = [None] * len(self._heard)
        self._stretches: list[Stretch] = []
        self.kept_by_round: list[float] = []  # each as a share of the speech

    def align(self, rounds: int = ROUNDS) -> list[Alignment]:
        """One for each recording. `rounds` limits how often the model is adapted."""
        if self._heard:
            self._round()
        while len(self.kept_by_round) <= rounds and self._is_worth_adapting():
            self._model = self._adapted()
            self._round()
        return [self._result(number) for number in range(len(self._recordings))]

    def _round(self) -> None:
        """What was kept stays as it is. A model never judges speech that it was trained on: it would agree."""
        kept = [each for each in self._stretches if not each.fault]
        known = {at: self._placed[at] for each in kept for at in each.phrases}
        self._transcribe([at for at in range(len(self._heard)) if at not in known])
        with self._progress.task("Aligning") as update:
            for at, placement in enumerate(Placer(self._index, self._heard, known, self._judge).place()):
                self._placed[at] = placement
                update(at + 1, len(self._placed))
            found = stretches_of(self._heard, self._placed, self._script, self._base.max_clip_s, known)
            new = self._verified(list(found))
        self._stretches = sorted([*kept, *new], key=lambda each: each.phrases.start)
        self.kept_by_round.append(self._kept_s / max(1e-9, self._speech_s))

    def _verified(self, stretches: Sequence[Stretch]) -> list[Stretch]:
        """Finds a few changed words in a sentence: the model likes its own transcript far better than the script.

        It does so by more on a hard voice, so the bar rises with what is usual in the recording.
        """
        placed = {
            at: own
            for each in stretches
            for at in each.phrases
            if not each.fault and self._heard[at].is_clear and (own := self._placed[at])
        }
        leads = {at: self._lead_of_transcript(at, (own.start, own.end)) for at, own in placed.items()}
        bar = _CHANGED_LEAD + float(np.quantile([0, *leads.values()], 0.75))
        changed = {at for at, lead in leads.items() if lead > bar}
        return [
            replace(each, fault="differs") if changed.intersection(each.phrases) else each
            for each in stretches
        ]

    def _lead_of_transcript(self, at: int, words: WordRange) -> float:
        heard = self._heard[at]
        text = self._label(words, heard.language)
        if not heard.text or agreement(text, heard.text, heard.language) >= _SAME:
            return 0.0
        losses = self._losses(at, [with_typography_of(heard.text, text, heard.language), heard.text])
        return float(losses[0] - losses[1])

    def _transcribe(self, phrases: Sequence[int]) -> None:
        rows = [self._cut(range(at, at + 1)) for at in phrases]
        with self._progress.task("Listening") as update:
            for index, transcript in decode_utterances(self._model, rows, DecodeOptions(), update):
                at, sureness = phrases[index], transcript.log_probability
                self._heard[at] = replace(self._heard[at], text=transcript.text, log_probability=sureness)

    def _judge(self, asked: Mapping[int, Sequence[WordRange]]) -> Mapping[int, Scores]:
        texts = {
            at: [self._label(words, self._heard[at].language) for words in own] for at, own in asked.items()
        }
        lengths_s = {at: self._heard[at].phrase.sound_s for at in asked}
        return forced_odds(self._losses, texts, lengths_s)

    @torch.no_grad()
    def _losses(self, phrase: int, texts: Sequence[str]) -> Scores:
        """A text that cannot fit the phrase counts as the worst that can. Infinity would swamp any comparison."""
        row = self._cut(range(phrase, phrase + 1))
        samples, losses = audible(load_audio(row)), np.zeros(len(texts))
        duration_s = len(samples) / SAMPLE_RATE
        fit = [
            at for at, text in enumerate(texts) if not self._model.label_fault(text, row.language, duration_s)
        ]
        if fit:
            with self._model.compute.in_use():
                own = self._model.text_losses(samples, [texts[at] for at in fit], row.language).tolist()
            losses[:], losses[fit] = max(own), own
        return losses

    def _label(self, words: WordRange, language: str | None) -> str:
        """In the style that a model writes, whatever the script's."""
        return restyle([self._script.text(*words)], [language], "sentence")[0]

    def _cut(self, phrases: range) -> Utterance:
        start_s, end_s = self._heard[phrases[0]].phrase.start_s, self._heard[phrases[-1]].phrase.end_s
        return span_of(self._owners[phrases[0]], start_s, end_s, str(phrases[0]))

    def _language(self, row: Utterance, phrases: Sequence[Phrase], script: Script) -> str | None:
        """The sound proposes and the text chooses, so the text need not be the phrase's own."""
        if self._base.language or not (phrases and script.words):
            return self._base.language
        text = restyle([script.text(0, 20)], [None], "sentence")[0]
        longest = sorted(phrases, key=lambda phrase: -phrase.sound_s)[:_LANGUAGE_PHRASES]
        clips = (audible(load_audio(span_of(row, each.start_s, each.end_s, ""))) for each in longest)
        return self._model.detect_language([Example(clip, text) for clip in clips])

    @property
    def _speech_s(self) -> float:
        return self._seconds(range(len(self._heard)))

    @property
    def _kept_s(self) -> float:
        return self._seconds(at for each in self._stretches if not each.fault for at in each.phrases)

    def _seconds(self, phrases: Iterable[int]) -> float:
        spoken = (self._heard[at].phrase for at in phrases if self._heard[at].is_speech)
        return sum(phrase.end_s - phrase.start_s for phrase in spoken)

    def _is_worth_adapting(self) -> bool:
        shares = [0.0, *self.kept_by_round]
        if len(shares) < 2 or shares[-1] - shares[-2] < _WORTH_A_ROUND / 2:
            return False
        mismatches = (
            each for number in range(len(self._recordings)) for each in self._result(number).mismatches
        )
        unsure_s = sum(each.end_s - each.start_s for each in mismatches if each.kind == "unsure")
        worth_s = max(_LEAST_TO_GAIN_S, _WORTH_A_ROUND * self._speech_s)
        return self._kept_s >= _LEAST_TO_LEARN_S and unsure_s >= worth_s

    def _adapted(self) -> SpeechModel:
        """A fresh adapter, trained on the kept spans. It is not saved."""
        clips = []
        for stretch in (each for each in self._stretches if not each.fault):
            row = self._cut(stretch.phrases)
            text, duration_s = self._label(stretch.words, row.language), row.end_s - row.offset_s
            if not self._model.label_fault(text, row.language, duration_s):
                clips.append(Clip.of(replace(row, text=text), duration_s, row.id))
        clips = clips[:: 1 + int(sum(clip.duration_s for clip in clips) / _MOST_TO_LEARN_S)]
        total_s = sum(clip.duration_s for clip in clips)
        self._progress.say(
            f"{self.kept_by_round[-1]:.0%} of the speech is matched. Adapting to {describe_duration(total_s)} of it, "
            "to align the rest again."
        )
        recipe = Recipe(batch_size=8, replay_share=0, join=0, noise_clips=False)
        plan = resolve(recipe, self._base.has_decoder)
        epochs = min(_MOST_EPOCHS, max(1, round(_LEARNING_S / total_s)))
        adapted = fresh_adapter(self._base, plan, recipe.window, self._vocabulary)
        rate = defaults.learning_rate(recipe, plan, self._base.family)
        train(adapted, Batches(clips, adapted.model, recipe, epochs), recipe, rate, progress=self._progress)
        return adapted.model

    def _result(self, number: int) -> Alignment:
        phrases, language = self._phrases[number], self._recordings[number].language
        first, last = (
            bisect_left(self._stretches, at, key=lambda each: each.phrases.start)
            for at in (phrases.start, phrases.stop)
        )
        own = self._stretches[first:last]
        spans = []
        for stretch in (each for each in own if not each.fault):
            parts = [self._heard[at] for at in stretch.phrases]
            text, heard = self._script.text(*stretch.words), join_texts(part.text for part in parts)
            start_s, end_s = parts[0].phrase.start_s, parts[-1].phrase.end_s
            speaker = self._script.speaker(*stretch.words)
            spans.append(Span(start_s, end_s, text, heard, agreement(text, heard, language), speaker))
        mismatches = mismatches_of(self._heard, phrases, self._words[number], own, self._script)
        return Alignment(tuple(spans), tuple(mismatches), language)


def span_of(row: AnyUtterance, start_s: float, end_s: float, id_: str) -> AnyUtterance:
    """A part of an utterance, by times that count from the utterance's own start."""
    offset_s, duration_s = round(row.offset_s + start_s, 3), round(end_s - start_s, 3)
    return replace(row, id=id_, offset_s=offset_s, duration_s=duration_s, whole_s=None)
