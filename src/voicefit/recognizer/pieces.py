"""Decoding pieces of audio so that silence gives no words and a loop gets another try."""

from collections.abc import Sequence
from dataclasses import replace

from voicefit.audio.pauses import Piece, halve
from voicefit.audio.vad import audible, has_pitch, is_steady
from voicefit.models import Decoded, DecodeOptions, SpeechModel
from voicefit.recognizer.segments import segments_of
from voicefit.recognizer.transcript import Segment
from voicefit.text import split_words

_FASTEST_WORDS_PER_S = 8.0  # a stutter is slower than this, however long it lasts
_FEWEST_LOOPS = 5
_HALVE_ABOVE_S = 8.0
_NO_SPEECH, _NO_SPEECH_IN_A_WORD, _WORD_S = 0.65, 0.95, 1.5  # a model doubts any clip of one short word
_CONFIDENT, _GUESSING = -0.35, -1.5  # mean log-probability


def decode_pieces(model: SpeechModel, pieces: Sequence[Piece], options: DecodeOptions) -> list[list[Segment]]:
    """The segments of each piece."""
    heard = [index for index, piece in enumerate(pieces) if not is_steady(piece.samples)]
    decoded = model.decode([audible(pieces[index].samples) for index in heard], options)
    results: list[list[Segment]] = [[] for _ in pieces]
    for index, first_try in zip(heard, decoded, strict=True):
        piece = pieces[index]
        if _is_noise(piece, first_try):
            continue
        if is_loop(first_try, piece.duration_s):
            results[index] = _retry(model, piece, replace(options, language=first_try.language, prompt=""))
        else:
            results[index] = segments_of(piece, first_try, looped=False)
    return results


def is_loop(decoded: Decoded, duration_s: float) -> bool:
    """A loop never ends by itself, or repeats more words than could have been said. A stutter does neither."""
    words = split_words(decoded.text)
    return not decoded.finished or (
        len(words) > _FASTEST_WORDS_PER_S * duration_s + 2
        and len(words) >= _FEWEST_LOOPS * len(set(words)) / 2
    )


def _is_noise(piece: Piece, decoded: Decoded) -> bool:
    """The model's doubt is not enough: it also doubts the very voices that it needs adapting to."""
    is_word = piece.duration_s <= _WORD_S
    doubted = decoded.no_speech > (_NO_SPEECH_IN_A_WORD if is_word else _NO_SPEECH)
    guessed = not is_word and decoded.log_probability < _GUESSING
    return (guessed or (doubted and decoded.log_probability < _CONFIDENT)) and not has_pitch(piece.samples)


def _retry(model: SpeechModel, piece: Piece, options: DecodeOptions) -> list[Segment]:
    """With no prompt, which can start a loop. Less audio at a time, and then fewer and fewer repeats allowed."""
    if piece.duration_s > _HALVE_ABOVE_S:
        halves = decode_pieces(model, halve(piece), options)
        return [replace(segment, looped=True) for half in halves for segment in half]
    tries = []
    for max_repeats in (2, 1):
        tries += model.decode([audible(piece.samples)], replace(options, max_repeats=max_repeats))
        if not is_loop(tries[-1], piece.duration_s):
            break
    return segments_of(piece, tries[-1], looped=True)
