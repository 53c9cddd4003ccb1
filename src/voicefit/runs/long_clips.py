"""Making a training clip fit that is too long for the model.

A slow clip often fits once its pauses are shortened, which asks nothing of the base. Any other is divided, and
its text with it. The audio is cut at pauses. The base's own transcript says roughly where each cut falls in the
text, and forcing the candidate texts through the model on both sides of the cut says exactly where. If the base
understands too little for that, the clip is played faster.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from statistics import fmean

import torch
from rapidfuzz.distance import Levenshtein

from voicefit.audio.pauses import Piece, split_at_pauses
from voicefit.audio.slow_speech import fit_within, join_slow_speech, shorten_pauses
from voicefit.audio.vad import VOWEL_S, audible, voiced_s
from voicefit.corpus import Clip, load_audio, stream_utterance
from voicefit.models import DecodeOptions, Example, SpeechModel
from voicefit.recognizer import Transcript
from voicefit.recognizer.pieces import decode_pieces
from voicefit.text import normalizer, split_words

_USUAL_S = 20.0
_REACH = 3  # words tried on each side of the rough position
_SURE_BY = 1.5  # log-likelihood by which the best position must beat the next
_LEAST_AGREEMENT = 0.45  # of characters, between a piece's text and what the base heard; chance is about 0.25
_CONFIDENT = -0.4  # mean log-probability, of a base that understands the voice
_LONGEST_WHOLE_S = 600.0  # a longer clip is always divided
_FASTEST_TEMPO = 2.0


class Unaligned(Exception):
    """The text cannot be divided with confidence."""


class Mismatched(Unaligned):
    """The base understands the voice, and hears another text."""


def fit_long_clip(model: SpeechModel, utterance: Clip) -> tuple[list[Clip], str]:
    """The rows to train on, and what training does to the clip. `fit_within` makes any that is still long fit."""
    sound_s, longest_s = math.inf, model.max_clip_s
    if utterance.duration_s <= _LONGEST_WHOLE_S:
        sound_s = shorten_pauses(Piece(0, load_audio(utterance))).duration_s
    is_writable = not model.label_fault(utterance.label, utterance.language, min(sound_s, longest_s - 1))
    if is_writable and sound_s <= longest_s:
        return [_with_language(model, utterance)], f"shortens its pauses, which leaves {sound_s:.1f} s"
    try:
        spans = divide(model, utterance)
    except Unaligned as reason:
        if isinstance(reason, Mismatched) or not is_writable or sound_s > _FASTEST_TEMPO * longest_s:
            raise
        return [
            _with_language(model, utterance)
        ], f"shortens its pauses and plays it at {sound_s / longest_s:.2f} times the tempo"
    return spans, f"divides it, with its text, into {len(spans)} spans by forced alignment"


def _with_language(model: SpeechModel, utterance: Clip) -> Clip:
    if utterance.language:
        return utterance
    example = Example(fit_within(load_audio(utterance), model.max_clip_s), utterance.label)
    return replace(utterance, language=model.detect_language([example]))


def divide(model: SpeechModel, utterance: Clip) -> list[Clip]:
    """Spans that tile the clip, whose texts in order are the clip's text."""
    if not model.can_decode:
        raise Unaligned("this base cannot transcribe yet")
    text, language = utterance.label, utterance.language
    if model.unknown_characters(text):  # training adds them too
        model = model.view(model.window, model.vocabulary_for([text]))

    def pieces() -> Iterator[Piece]:  # read twice, so that hours need not be held
        cut = split_at_pauses(stream_utterance(utterance), min(_USUAL_S, model.max_clip_s), model.max_clip_s)
        return join_slow_speech(cut, model.max_clip_s)

    spans, heard, confidences = [], [], []
    for piece in pieces():
        spans.append((piece.start_s, piece.time_s(piece.duration_s) - piece.start_s, piece.duration_s))
        transcript = Transcript.of(decode_pieces(model, [piece], DecodeOptions(language))[0] if text else ())
        language = language or transcript.language
        heard.append(_letters(transcript.text))
        confidences += [segment.log_probability for segment in transcript.segments]
        if text and not heard[-1] and voiced_s(piece.samples) >= VOWEL_S:  # it would be taught as silence
            raise Unaligned(f"from {piece.start_s:.0f} s on there is a voice, and the base hears no words")
    words = _words(text)
    spoken = [index for index, letters in enumerate(heard) if letters]
    if words and not spoken:
        raise Unaligned("the base heard no words in it")
    agreement = Levenshtein.normalized_similarity(_letters(text), "".join(heard))
    if agreement < _LEAST_AGREEMENT and fmean(confidences) > _CONFIDENT:
        raise Mismatched("the base clearly hears another text")
    cuts = [0, *_rough_cuts(words, [heard[index] for index in spoken])[:-1], len(words)]
    audio = (piece for index, piece in enumerate(pieces()) if heard[index])
    for at, (left, right) in enumerate(pairwise(audio), 1):
        cuts[at] = _exact_cut(model, left, right, words, cuts[at - 1 : at + 2], language)
    texts = dict(zip(spoken, ("".join(words[a:b]).strip() for a, b in pairwise(cuts)), strict=False))
    for index, own in texts.items():
        fault = model.label_fault(own, language, spans[index][2])
        if fault or Levenshtein.normalized_similarity(_letters(own), heard[index]) < _LEAST_AGREEMENT:
            raise Unaligned(f"from {spans[index][0]:.0f} s on, {fault or 'the base hears something else'}")
    return [
        replace(
            utterance,
            id=f"{utterance.id}#{index + 1}",
            offset_s=round(utterance.offset_s + start_s, 6),
            duration_s=round(duration_s, 6),
            text=texts.get(index, ""),
            language=language,
        )
        for index, (start_s, duration_s, _) in enumerate(spans)
    ]


def _letters(text: str) -> str:
    return "".join(normalizer("default")(text).split())


def _words(text: str) -> list[str]:
    """With the space before each, so that they join to the text."""
    words, end = [], 0
    for word in split_words(text):
        start, end = end, text.index(word, end) + len(word)
        words.append(text[start:end])
    return words


def _rough_cuts(words: Sequence[str], heard: Sequence[str]) -> list[int]:
    """For each piece, the number of words said by its end."""
    letters = [_letters(word) for word in words]
    word_ends = [0, *accumulate(map(len, letters))]
    blocks = Levenshtein.opcodes("".join(heard), "".join(letters))
    cuts = []
    for end in accumulate(map(len, heard)):
        block = next(block for block in blocks if block.src_end >= end)
        position = min(block.dest_start + end - block.src_start, block.dest_end)
        cuts.append(min(range(len(word_ends)), key=lambda count: (abs(word_ends[count] - position), -count)))
    return cuts


@torch.no_grad()
def _exact_cut(
    model: SpeechModel,
    left: Piece,
    right: Piece,
    words: Sequence[str],
    cuts: Sequence[int],
    language: str | None,
) -> int:
    start, rough, end = cuts
    costs = []
    for cut in range(max(start, rough - _REACH), min(end, rough + _REACH) + 1):
        sides = [(left, "".join(words[start:cut]).strip()), (right, "".join(words[cut:end]).strip())]
        if not any(model.label_fault(text, language, piece.duration_s) for piece, text in sides):
            losses = (model.loss([Example(audible(piece.samples), text, language)]) for piece, text in sides)
            costs.append((sum(map(float, losses)), cut))
    costs.sort()
    # Two independent readings that agree are enough; so is a clear win.
    if not costs or (costs[1:] and costs[0][1] != rough and costs[1][0] - costs[0][0] < _SURE_BY):
        raise Unaligned(f"it is unclear which words come before {right.start_s:.0f} s")
    return costs[0][1]
