"""Tiny random checkpoints with the real families' classes, tokenizers and file layout."""

import importlib

import numpy as np
import torch

# name: (module, keyword arguments of its `build(folder, ...)`)
BUILDERS = {
    "whisper": ("whisper", {}),
    "whisper-en": ("whisper", {"english": True}),
    "whisper-v3": ("whisper", {"mel_bins": 128, "languages": ("en", "nl", "ja", "yue")}),
    # A random model never stops by itself. This one has room for 12 tokens, so a whole run is quick.
    # The built-in speech does not fit in it, so nothing is replayed.
    "whisper-brief": ("whisper", {"positions": 16}),
    # This one stops, so no clip is decoded again as a loop, and a run with replay is quick too.
    # It writes much the same for every clip: use it where no test compares transcripts.
    "whisper-stopping": ("whisper", {"stops": True}),
    "qwen3-asr": ("qwen", {}),
    "wav2vec2": ("wav2vec2", {}),
    "hubert": ("wav2vec2", {"kind": "hubert", "large": True}),
    "wavlm": ("wav2vec2", {"kind": "wavlm"}),
    "parakeet-ctc": ("parakeet", {}),
    "parakeet-tdt": ("parakeet", {"tdt": True}),
}
# Those that the contract suite runs with every method; the others are variants of one of these.
FAMILIES = ["whisper", "qwen3-asr", "wav2vec2", "hubert", "wavlm", "parakeet-ctc", "parakeet-tdt"]


def build(name, folder, seed=0):
    module, arguments = BUILDERS[name]
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        importlib.import_module(f"tiny.{module}").build(folder, **arguments)
    return folder


def babble(duration_s, seed=0):
    """A pitched sound that swells and fades like syllables."""
    rng = np.random.default_rng(seed)
    time_s = np.arange(int(16000 * duration_s)) / 16000
    phase = 2 * np.pi * np.cumsum(rng.uniform(100, 260) * (1 + 0.1 * np.sin(5 * time_s))) / 16000
    voice = sum(rng.uniform(0.2, 1) * np.sin(harmonic * phase) / harmonic for harmonic in range(1, 12))
    swell = 0.05 + np.sin(np.pi * rng.uniform(3, 5) * time_s) ** 2
    return (0.1 * voice * swell + rng.normal(0, 0.001, len(time_s))).astype(np.float32)
