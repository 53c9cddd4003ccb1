"""From one decoded piece to timed segments of about a sentence."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from voicefit.audio.pauses import Piece
from voicefit.audio.vad import FRAMES_PER_S, runs
from voicefit.models import Decoded, Word
from voicefit.recognizer.transcript import Flag, Reason, Segment

_SENTENCE_ENDS = tuple(".?!。？！।؟")
_GAP_S = 0.8
_LONGEST_S, _LONGEST_CHARACTERS = 7.0, 84  # what fits one subtitle
_WITHIN_WORD_FRAMES = 30  # a shorter pause may lie inside a word


def segments_of(piece: Piece, decoded: Decoded, flags: Sequence[Flag] = ()) -> list[Segment]:
    def segment(start_s: float, end_s: float, text: str, words: tuple[Word, ...] = ()) -> Segment:
        language, mean = decoded.language, decoded.log_probability
        return Segment(start_s, end_s, text, language, words, tuple(flags), mean, decoded.no_speech)

    if not decoded.words:
        heard = np.flatnonzero(piece.sounding) / FRAMES_PER_S
        start_s, end_s = (float(heard[0]), float(heard[-1])) if len(heard) > 1 else (0.0, piece.duration_s)
        return [segment(piece.time_s(start_s), piece.time_s(end_s), decoded.text)]
    sounding = ndimage.binary_closing(piece.sounding, np.ones(_WITHIN_WORD_FRAMES)) | piece.sounding
    words = [_trimmed(word, sounding, piece) for word in decoded.words]
    texts = (("".join(word.text for word in run).strip(), run) for run in _sentences(words))
    return [
        segment(run[0].start_s, max(run[-1].end_s, run[0].start_s + 0.01), text, run)
        for text, run in texts
        if text
    ]


def dropped(piece: Piece, reason: Reason, text: str = "") -> Segment:
    """The trace of a piece that gives no text."""
    return Segment(piece.start_s, piece.time_s(piece.duration_s), "", reason=reason, dropped_text=text)


def _trimmed(word: Word, sounding: NDArray[np.bool_], piece: Piece) -> Word:
    """An alignment gives each pause to some word. Keep the word's longest stretch of sound."""
    first, last = round(word.start_s * FRAMES_PER_S), round(word.end_s * FRAMES_PER_S)
    start, end = max(runs(sounding[first:last]), key=lambda run: run[1] - run[0], default=(0, last - first))
    return Word(
        word.text, piece.time_s((first + start) / FRAMES_PER_S), piece.time_s((first + end) / FRAMES_PER_S)
    )


def _sentences(words: Sequence[Word]) -> Iterator[tuple[Word, ...]]:
    run: list[Word] = []
    for word in words:
        if run and (
            run[-1].text.rstrip("\"'”»)").endswith(_SENTENCE_ENDS)
            or word.start_s - run[-1].end_s >= _GAP_S
            or word.end_s - run[0].start_s > _LONGEST_S
            or sum(len(each.text) for each in (*run, word)) > _LONGEST_CHARACTERS
        ):
            yield tuple(run)
            run = []
        run.append(word)
    yield tuple(run)
