"""Conformers on Transformers' Parakeet classes: pretrained with CTC or TDT, or newly initialised."""

from voicefit.models.parakeet.model import ParakeetCtc
from voicefit.models.parakeet.tdt import ParakeetTdt

__all__ = ["ParakeetCtc", "ParakeetTdt"]
