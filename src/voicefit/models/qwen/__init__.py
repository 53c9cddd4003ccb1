"""Qwen3-ASR: an audio encoder whose frames are tokens in a language model's prompt."""

from voicefit.models.qwen.model import Qwen3ASR

__all__ = ["Qwen3ASR"]
