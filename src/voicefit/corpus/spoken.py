"""The parts of an untranscribed recording in which something is said."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

from voicefit.audio.pauses import split_at_pauses
from voicefit.audio.vad import is_steady
from voicefit.corpus.sound import stream_utterance
from voicefit.corpus.utterance import Clip


def spoken_spans(clip: Clip, usual_s: float, longest_s: float) -> Iterator[Clip]:
    """What is not silence or steady noise. Only a clip over `longest_s` is divided."""
    pieces = split_at_pauses(stream_utterance(clip), usual_s, longest_s)
    spoken = (piece for piece in pieces if not is_steady(piece.samples))
    if clip.duration_s <= longest_s:
        yield from [clip] if any(spoken) else []
        return
    for number, piece in enumerate(spoken, 1):
        yield replace(
            clip,
            id=f"{clip.id}#{number}",
            offset_s=clip.offset_s + piece.start_s,
            duration_s=piece.duration_s,
            digest=hashlib.sha256(piece.samples.tobytes()).hexdigest(),
        )
