"""The adaptation methods. They know a model only by its sites."""

from voicefit.adapters.attach import attach, can_merge, check_plan, decoder_updates, quantization
from voicefit.adapters.method import Method, Mismatch, require_same

__all__ = [
    "Method",
    "Mismatch",
    "attach",
    "can_merge",
    "check_plan",
    "decoder_updates",
    "quantization",
    "require_same",
]
