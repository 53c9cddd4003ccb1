"""An utterance's sound and length."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from voicefit.audio import Samples, probe, read_audio, stream_audio
from voicefit.corpus.embedded import embedded_audio
from voicefit.corpus.utterance import Utterance
from voicefit.errors import VoicefitError

STALE_DURATION_S = 0.25  # a stated duration this far from the audio's is more than rounding


def audio_source(utterance: Utterance) -> Path | bytes:
    """The whole recording that holds the utterance, as `voicefit.audio` takes it."""
    return embedded_audio(utterance.audio, utterance.embedded) if utterance.embedded else utterance.audio


def load_audio(utterance: Utterance) -> Samples:
    """Mono, 16 kHz. Only a span is cut: a whole clip is read to its end, whatever duration was stated."""
    return read_audio(
        audio_source(utterance), utterance.offset_s, span_duration_s(utterance), utterance.channel
    )


def stream_utterance(utterance: Utterance) -> Iterator[Samples]:
    """The same samples as `load_audio`, in blocks."""
    return stream_audio(
        audio_source(utterance), utterance.offset_s, span_duration_s(utterance), utterance.channel
    )


def with_duration(utterance: Utterance) -> Utterance:
    """The utterance with the duration that `load_audio` will give. A whole clip's is always measured."""
    return measured(utterance)[0]


def measured(utterance: Utterance) -> tuple[Utterance, str | None]:
    """`with_duration`, and any warning about the file."""
    if span_duration_s(utterance) is not None:
        return utterance, None
    info = probe(audio_source(utterance))
    whole_s = round(info.duration_s, 6)
    if utterance.is_span and utterance.offset_s >= whole_s:
        raise VoicefitError(
            f"{utterance.id} starts at {utterance.offset_s:g} s, but {utterance.audio} ends at "
            f"{whole_s:g} s. Correct its offset."
        )
    duration_s = round(whole_s - utterance.offset_s, 6)
    return replace(utterance, duration_s=duration_s, whole_s=whole_s), info.warning


def span_duration_s(utterance: Utterance) -> float | None:
    """How much to read. None is all that follows the offset."""
    return utterance.duration_s if utterance.is_span else None
