"""Normalisers for scoring, and the style of training labels."""

from voicefit.text.normalize import NORMALIZERS, normalizer
from voicefit.text.scripts import is_unspaced, split_words
from voicefit.text.style import Style, restyle

__all__ = ["NORMALIZERS", "Style", "is_unspaced", "normalizer", "restyle", "split_words"]
