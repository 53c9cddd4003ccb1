"""A Whisper of a real size with random weights, for timing: `python benchmarks/random_base.py large-v3 DIR`."""

import argparse
from pathlib import Path

import torch
from transformers import (
    GenerationConfig,
    WhisperConfig,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
    WhisperTokenizer,
)

from voicefit.models import choose_compute

TOKENS_OF = "openai/whisper-tiny"
SIZES = {"medium": (24, 1024, 80), "large-v3": (32, 1280, 128)}  # layers in each part, width, mel bins


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    layers, width, bins = SIZES[arguments.size]
    config = WhisperConfig.from_pretrained(TOKENS_OF, d_model=width, num_mel_bins=bins)
    for name, value in (("layers", layers), ("attention_heads", width // 64), ("ffn_dim", 4 * width)):
        config.update({f"encoder_{name}": value, f"decoder_{name}": value})
    with torch.device(choose_compute().device):
        network = WhisperForConditionalGeneration(config).half()
    network.generation_config = GenerationConfig.from_pretrained(TOKENS_OF)
    for part in (network, WhisperTokenizer.from_pretrained(TOKENS_OF), WhisperFeatureExtractor(bins)):
        part.save_pretrained(arguments.out)
    print(f"{network.num_parameters():,} parameters")


if __name__ == "__main__":
    main()
