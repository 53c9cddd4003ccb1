"""Finding sound that a text does not account for, where a decoder may have skipped speech."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from voicefit.audio.pauses import Piece, quietest
from voicefit.audio.vad import FRAMES_PER_S, HOP, runs
from voicefit.models import Word

_BELOW_PEAK_DB = 32.0  # a soft voice is louder than this, and most breaths are not
_ABOVE_FLOOR_DB = 10.0
_WITHIN_WORD = 15  # frames; a shorter pause counts as sound
_WORD_LETTERS = 2  # what a word takes besides its letters
_SLACK = 1.6  # times the speaker's usual pace, that a word may take
_SLOWEST_LETTER_S = 0.12  # as that pace
_SHORTEST_GAP_S = 0.6
_CLEAR_PAUSE = 25  # frames
_SHORTEST_PART = 50  # frames


@dataclass(frozen=True)
class Gap:
    """Times count from the start of the piece's samples."""

    start_s: float
    end_s: float
    unexplained_s: float  # of sound, beyond what its words could take


def find_gaps(piece: Piece, words: Sequence[Word]) -> list[Gap]:
    """Runs of words that are timed over much more sound than they could take, and sound after the last.

    An alignment gives skipped speech to the word before it, or spreads the next few words over it.
    """
    if not words:
        return []
    starts_s = [*(word.start_s for word in words), words[-1].end_s, piece.duration_s]
    frames = np.minimum(np.rint(np.array(starts_s) * FRAMES_PER_S).astype(int), len(piece.level))
    sounds_s = np.diff(np.cumsum([0, *_sound(piece)])[frames]) / FRAMES_PER_S
    letters = np.array([_WORD_LETTERS + sum(map(str.isalnum, word.text)) for word in words])
    pace_s = min(float(np.median(sounds_s[:-1] / letters)), _SLOWEST_LETTER_S)
    excess_s = sounds_s - _SLACK * pace_s * np.append(letters, _WORD_LETTERS)
    found: dict[int, Gap] = {}
    first, total_s = 0, 0.0
    for index, own_s in enumerate(excess_s.tolist()):  # the runs with the highest sums
        if total_s <= 0:
            first, total_s = index, 0.0
        total_s += own_s
        if total_s >= (found[first].unexplained_s if first in found else _SHORTEST_GAP_S):
            found[first] = Gap(starts_s[first], starts_s[index + 1], total_s)
    return list(found.values())


def cut_around(piece: Piece, gaps: Sequence[Gap]) -> list[Piece]:
    """Cuts at each gap's two longest pauses or, if it has none, where its first second is quietest."""
    frames, pauses = len(piece.level), runs(~_sound(piece))
    cuts = []
    for gap in gaps:
        first, last = round(gap.start_s * FRAMES_PER_S), round(gap.end_s * FRAMES_PER_S)
        near = [(a, b) for a, b in pauses if a <= last and b >= first and a > 0 and b < frames]
        best = sorted(near, key=lambda pause: pause[0] - pause[1])[:2]
        best = best[:1] + [(a, b) for a, b in best[1:] if b - a >= _CLEAR_PAUSE]
        fallback = (min(first, frames - 1), min(first + FRAMES_PER_S, frames))
        cuts += [quietest(piece.level, *pause) for pause in best or [fallback]]
    parts, done = [], 0
    for cut in sorted(cuts):
        if done + _SHORTEST_PART <= cut <= frames - _SHORTEST_PART:
            part, piece = piece.cut((cut - done) * HOP)
            parts.append(part)
            done = cut
    return [*parts, piece]


def _sound(piece: Piece) -> NDArray[np.bool_]:
    """The frames that may be speech. A soft voice beside a loud one counts, though a cut would take it for a pause."""
    floor, peak = np.percentile(piece.level, [5, 99])
    loud = piece.sounding | (piece.level > max(floor + _ABOVE_FLOOR_DB, peak - _BELOW_PEAK_DB))
    closed: NDArray[np.bool_] = ndimage.binary_closing(loud, np.ones(_WITHIN_WORD)) | loud
    return closed
