"""Judging a take, and the form that it is kept in."""

import io
import wave

import numpy as np

from voicefit.audio import SAMPLE_RATE, Samples
from voicefit.audio.vad import is_steady
from voicefit.corpus.checks.rows import DOUBTFUL_LETTERS_PER_S, QUIET_PEAK
from voicefit.errors import VoicefitError

_SHORTEST_S = 0.1  # a trimmed word can be hardly longer
_SPARE_S = 0.5
_BLOCK = 30 * SAMPLE_RATE


def require_speech(samples: Samples, text: str) -> None:
    """Refuses only what cannot be this text. A quiet, slow or whispering voice passes."""
    duration_s = len(samples) / SAMPLE_RATE
    if duration_s < _SHORTEST_S or sum(map(str.isalnum, text)) > DOUBTFUL_LETTERS_PER_S * (
        duration_s + _SPARE_S
    ):
        raise VoicefitError(
            "That recording is too short to hold these words. Record it again, and stop when you have finished."
        )
    blocks = np.array_split(samples, -(-len(samples) // _BLOCK))
    if np.abs(samples).max() < QUIET_PEAK or all(map(is_steady, blocks)):
        raise VoicefitError(
            "No voice can be heard in that recording. Check that the microphone is on and near, and record it again."
        )


def as_wav(samples: Samples) -> bytes:
    """16 bits. A lossy codec's overshoot is scaled down, not clipped."""
    scale = 32767 / max(1.0, float(np.abs(samples).max(initial=0)))
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(np.rint(samples * scale).astype("<i2").tobytes())
    return buffer.getvalue()
