"""The model families. Only this package branches on which one a base belongs to."""

import importlib

from voicefit.errors import VoicefitError
from voicefit.models.base import Decoded, DecodeOptions, Example, SpeechModel, Word
from voicefit.models.checkpoints import Checkpoint, find_checkpoint
from voicefit.models.compute import Compute, choose_compute

__all__ = [
    "Compute",
    "DecodeOptions",
    "Decoded",
    "Example",
    "SpeechModel",
    "Word",
    "choose_compute",
    "family_of",
    "find_checkpoint",
    "load_model",
]

# By the `model_type` of config.json. Each is imported only when it is needed: that takes seconds.
_FAMILIES = {
    "whisper": ("whisper", "Whisper"),
    "wav2vec2": ("wav2vec2", "Wav2Vec2"),
    "hubert": ("wav2vec2", "Wav2Vec2"),
    "wavlm": ("wav2vec2", "Wav2Vec2"),
    "qwen3_asr": ("qwen", "Qwen3ASR"),
}


def family_of(checkpoint: Checkpoint) -> type[SpeechModel]:
    kind = checkpoint.config.get("model_type")
    if kind not in _FAMILIES:
        raise VoicefitError(
            f"The base {checkpoint.name} is a {kind!r} model, which voicefit cannot run. "
            f"Choose one of these kinds: {', '.join(_FAMILIES)}."
        )
    module, name = _FAMILIES[kind]
    family: type[SpeechModel] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    family.check_checkpoint(checkpoint)
    return family


def load_model(name: str, compute: Compute | None = None, revision: str | None = None) -> SpeechModel:
    checkpoint = find_checkpoint(name, revision)
    return family_of(checkpoint).load(checkpoint.with_weights(), compute or choose_compute())
