"""Whisper, without computing its 30 s of padding."""

from voicefit.models.whisper.model import Whisper

__all__ = ["Whisper"]
