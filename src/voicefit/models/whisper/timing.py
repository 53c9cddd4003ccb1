"""When each token was said, from the cross-attention heads that track the audio."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from scipy.ndimage import median_filter
from torch import Tensor

from voicefit.audio import SAMPLE_RATE
from voicefit.models.whisper.decoder import run_decoder
from voicefit.models.whisper.encoder import SAMPLES_PER_POSITION
from voicefit.models.whisper.layers import KeysValues
from voicefit.models.word_times import monotonic_starts


def alignment_heads(network: Any) -> list[tuple[int, int]]:
    """Each as (layer, head). A distilled base often keeps its teacher's list, which then says nothing of it."""
    layers, width = network.config.decoder_layers, network.config.decoder_attention_heads
    listed = [
        (layer, head) for layer, head in getattr(network.generation_config, "alignment_heads", None) or ()
    ]
    if listed and all(layer < layers and head < width for layer, head in listed):
        return listed
    return [(layer, head) for layer in range(layers // 2, layers) for head in range(width)]


def token_spans_s(
    network: Any,
    prompt: Sequence[int],
    tokens: Sequence[int],
    audio: Sequence[KeysValues],
    bias: Tensor | None,
    samples: int,
) -> list[tuple[float, float]]:
    queries: list[Tensor] = []
    inputs = torch.tensor([[*prompt, *tokens]], device=audio[0].keys.device)
    run_decoder(network.model.decoder, inputs, audio, bias, queries=queries)
    heads = alignment_heads(network)
    frames = max(1, samples // SAMPLES_PER_POSITION)
    asked = torch.stack([queries[layer][0, head] for layer, head in heads])
    keys = torch.stack([audio[layer].keys[0, head, :frames] for layer, head in heads])
    weights = ((asked @ keys.mT).float() / math.sqrt(keys.shape[-1])).softmax(-1)
    weights = (weights - weights.mean(1, keepdim=True)) / (weights.std(1, keepdim=True) + 1e-9)
    affinity = median_filter(weights.mean(0)[len(prompt) - 1 :].cpu().numpy(), size=(1, 7))
    return list(pairwise(start * SAMPLES_PER_POSITION / SAMPLE_RATE for start in monotonic_starts(affinity)))
