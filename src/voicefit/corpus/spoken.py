"""The parts of an untranscribed recording in which something is said."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

from voicefit.audio.pauses import split_at_pauses
from voicefit.audio.vad import is_steady
from voicefit.corpus.sound import stream_utterance
from voicefit.corpus.utterance import Utterance


def spoken_spans(
    utterance: Utterance, digest: str, usual_s: float, longest_s: float
) -> Iterator[tuple[Utterance, str]]:
    """What is not silence or steady noise, with its digest. Only a clip over `longest_s` is divided."""
    pieces = split_at_pauses(stream_utterance(utterance), usual_s, longest_s)
    spoken = (piece for piece in pieces if not is_steady(piece.samples))
    if (utterance.duration_s or 0) <= longest_s:
        yield from [(utterance, digest)] if any(spoken) else []
        return
    for number, piece in enumerate(spoken, 1):
        span = replace(
            utterance,
            id=f"{utterance.id}#{number}",
            offset_s=utterance.offset_s + piece.start_s,
            duration_s=piece.duration_s,
        )
        yield span, hashlib.sha256(piece.samples.tobytes()).hexdigest()
