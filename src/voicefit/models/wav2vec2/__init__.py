"""wav2vec2, HuBERT and WavLM, with a CTC head."""

from voicefit.models.wav2vec2.model import Wav2Vec2

__all__ = ["Wav2Vec2"]
