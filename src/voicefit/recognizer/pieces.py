"""Decoding pieces of audio so that noise gives no words, a loop gets another try, and no speech is skipped."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from voicefit.audio.pauses import Piece, halve
from voicefit.audio.vad import VOWEL_S, audible, voiced_s
from voicefit.models import Decoded, DecodeOptions, Decoder, NoiseGate
from voicefit.models.search import is_spelt_in_bytes
from voicefit.recognizer.gaps import Gap, cut_around, find_gaps
from voicefit.recognizer.segments import dropped, segments_of
from voicefit.recognizer.transcript import Flag, Segment
from voicefit.text import split_words

_FASTEST_WORDS_PER_S = 8.0  # a stutter is slower than this, however long it lasts
_FASTEST_LETTERS_PER_S = 40.0  # for a loop within one word
_FEWEST_LOOPS = 5
_HALVE_ABOVE_S = 8.0
_SHORTEST_OVERFLOW_S = 4.0
_PHRASE = 8  # letters; a text that is not a loop seldom repeats so many
_MOST_EVIDENCE = 3  # times the gate's minimum, for a text that is strongly doubted or fails both thresholds
_STRONG_DOUBT = 0.2  # beyond the gate's no-speech threshold
_MAY_SKIP_S = 4.0  # a shorter piece is not searched for gaps
_REPEATS = re.compile(r"(.{1,20}?)\1{3,}")
_FLAGGED_GAP_S = 1.0  # a gap this long is flagged, even if decoding it again finds nothing
_FEWEST_NEW_LETTERS = 8  # fewer are as often a word that a cut has split
_NEW_LETTERS_PER_S = 4.0  # of a gap; the slowest speech has more


@dataclass(frozen=True)
class _Retry:
    """A piece that is to be decoded again, in parts."""

    parts: Sequence[Piece]
    options: DecodeOptions
    finish: Callable[[list[Segment]], list[Segment]] = list  # from the parts' segments to the piece's


def decode_pieces(decoder: Decoder, pieces: Sequence[Piece], options: DecodeOptions) -> list[list[Segment]]:
    """The segments of each piece. One that gives no text gives a segment that says why."""
    results = [[dropped(piece, "silence")] for piece in pieces]
    if not (heard := {index: piece for index, piece in enumerate(pieces) if not piece.is_steady}):
        return results
    timed = options.word_times or any(_may_skip(decoder, piece, options) for piece in heard.values())
    decoded = decoder.decode(
        [audible(piece.samples) for piece in heard.values()], replace(options, word_times=timed)
    )
    retries: dict[DecodeOptions, dict[int, _Retry]] = {}
    noise = _are_noise(decoder, list(zip(heard.values(), decoded, strict=True)), options)
    for (index, piece), own, is_noise in zip(heard.items(), decoded, noise, strict=True):
        if isinstance(found := _checked(decoder, piece, own, is_noise, options), _Retry):
            retries.setdefault(found.options, {})[index] = found
        else:
            results[index] = found
    for again, group in retries.items():
        parts = iter(
            decode_pieces(decoder, [part for retry in group.values() for part in retry.parts], again)
        )
        for index, retry in group.items():
            results[index] = retry.finish([each for part in islice(parts, len(retry.parts)) for each in part])
    return results


def is_loop(decoded: Decoded, duration_s: float) -> bool:
    """A loop never ends by itself, or repeats more words than could have been said. A stutter does neither."""
    words = split_words(decoded.text)
    if not decoded.finished or sum(map(str.isalpha, decoded.text)) > _FASTEST_LETTERS_PER_S * (
        duration_s + 1
    ):
        return True
    return (
        len(words) > _FASTEST_WORDS_PER_S * duration_s + 2
        and len(words) >= _FEWEST_LOOPS * len(set(words)) / 2
    )


def _checked(
    decoder: Decoder, piece: Piece, decoded: Decoded, is_noise: bool, options: DecodeOptions
) -> list[Segment] | _Retry:
    options, flags = replace(options, language=decoded.language), list[Flag]()
    if is_loop(decoded, piece.duration_s):
        if _has_overflowed(decoded, piece.duration_s):
            return _Retry(halve(piece), options)
        options = replace(options, prompt="")  # which can start a loop
        if piece.duration_s > _HALVE_ABOVE_S:
            return _Retry(halve(piece), options, _as_looped)
        decoded, flags = _without_loop(decoder, piece, options), ["loop"]
        (is_noise,) = _are_noise(decoder, [(piece, decoded)], options, unlooped=True)
    if not decoded.text:
        return [dropped(piece, "no-words")]
    if is_noise:
        return [dropped(piece, "noise", decoded.text)]
    if options.gate.doubts(decoded):
        flags.append("doubtful")
    segments = segments_of(piece, decoded if options.word_times else replace(decoded, words=()), flags)
    if _may_skip(decoder, piece, options) and (gaps := find_gaps(piece, decoded.words)):
        parts = cut_around(piece, gaps)  # the whole piece again, so that no word can come twice
        finish = partial(_with_gaps_filled, piece, segments, gaps, options.gate, "loop" in flags)
        return _Retry(parts if parts[1:] else [], replace(options, prompt=""), finish)
    return segments


def _has_overflowed(decoded: Decoded, duration_s: float) -> bool:
    """In some scripts, ten seconds of speech take more tokens than Whisper has room for."""
    tail = decoded.text[len(decoded.text) // 2 :]
    phrases = [tail[start : start + _PHRASE] for start in range(len(tail) - _PHRASE)]
    is_varied = len(set(phrases)) > 0.8 * len(phrases)
    return is_varied and is_spelt_in_bytes(decoded.language) and duration_s > _SHORTEST_OVERFLOW_S


def _without_loop(decoder: Decoder, piece: Piece, options: DecodeOptions) -> Decoded:
    """With fewer and fewer repeats allowed."""
    options = replace(options, word_times=options.word_times or _may_skip(decoder, piece, options))
    for max_repeats in (2, 1):
        (decoded,) = decoder.decode([audible(piece.samples)], replace(options, max_repeats=max_repeats))
        if not is_loop(decoded, piece.duration_s):
            break
    return decoded


def _are_noise(
    decoder: Decoder, heard: Sequence[tuple[Piece, Decoded]], options: DecodeOptions, unlooped: bool = False
) -> list[bool]:
    """Whether each text is doubted, and the piece makes it hardly likelier than silence does.

    The model's doubt is not enough: it also doubts whispers, and the very voices that it needs adapting to.
    What it writes for a cough, such as "Thank you.", it would write for silence too, in any language.
    """
    gate, noise, suspects = options.gate, [False] * len(heard), dict[DecodeOptions, list[int]]()
    for index, (piece, decoded) in enumerate(
        heard if gate.min_evidence and decoder.info.is_autoregressive else ()
    ):
        is_final = decoded.text and (unlooped or not is_loop(decoded, piece.duration_s))
        if is_final and gate.doubts(decoded) and voiced_s(piece.samples) < VOWEL_S:
            forced = DecodeOptions(decoded.language, forced_text=decoded.text, translate=options.translate)
            suspects.setdefault(forced, []).append(index)
    for forced, indices in suspects.items():
        silences = [np.zeros_like(heard[index][0].samples) for index in indices]
        for index, silent in zip(indices, decoder.decode(silences, forced), strict=True):
            _, decoded = heard[index]
            evidence = (
                decoded.log_probability * decoded.token_count - silent.log_probability * silent.token_count
            )
            beyond = math.inf if gate.doubts(decoded) > 1 else decoded.no_speech - gate.no_speech_threshold
            factor = np.interp(beyond, (0, _STRONG_DOUBT), (1, _MOST_EVIDENCE))
            noise[index] = bool(evidence < factor * gate.min_evidence)
    return noise


def _may_skip(decoder: Decoder, piece: Piece, options: DecodeOptions) -> bool:
    """An attention decoder can pass over any of its audio. A translation's words do not follow the sound."""
    if piece.duration_s < _MAY_SKIP_S or options.translate:
        return False
    info = decoder.info
    return info.is_autoregressive and info.times_words


def _with_gaps_filled(
    piece: Piece,
    segments: list[Segment],
    gaps: Sequence[Gap],
    gate: NoiseGate,
    looped: bool,
    again: list[Segment],
) -> list[Segment]:
    """`again` is what the piece gave in parts. A gap may be only a slow word."""
    spoken = [segment for segment in again if segment.no_speech <= gate.no_speech_threshold]
    new = _letters(spoken) - _letters(segments)
    if new >= max(_FEWEST_NEW_LETTERS, _NEW_LETTERS_PER_S * max(gap.unexplained_s for gap in gaps)):
        return _as_looped(again) if looped else again
    for gap in gaps:
        start_s, end_s = piece.time_s(gap.start_s), piece.time_s(gap.end_s)
        if gap.unexplained_s >= _FLAGGED_GAP_S or new >= _FEWEST_NEW_LETTERS / 2:
            nearest = min(segments, key=lambda s: max(s.start_s - end_s, start_s - s.end_s))
            segments = [segment.with_flag("gap") if segment is nearest else segment for segment in segments]
    return segments


def _letters(segments: Sequence[Segment]) -> int:
    """A stutter's repeats count once: a model that has begun on them can write nothing else."""
    letters = "".join(filter(str.isalnum, "".join(segment.text for segment in segments).lower()))
    return len(_REPEATS.sub(r"\1", letters))


def _as_looped(segments: list[Segment]) -> list[Segment]:
    return [segment.with_flag("loop") if segment.text else segment for segment in segments]
