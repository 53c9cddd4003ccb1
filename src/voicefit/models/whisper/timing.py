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


def token_spans_s(
    network: Any,
    prompt: Sequence[int],
    tokens: Sequence[int],
    audio: Sequence[KeysValues],
    bias: Tensor | None,
    samples: int,
) -> list[tuple[float, float]]:
    config, queries = network.config, list[Tensor]()
    inputs = torch.tensor([[*prompt, *tokens]], device=audio[0].keys.device)
    run_decoder(network.model.decoder, inputs, audio, bias, queries=queries)
    upper_half = [
        (layer, head)
        for layer in range(config.decoder_layers // 2, config.decoder_layers)
        for head in range(config.decoder_attention_heads)
    ]
    heads = getattr(network.generation_config, "alignment_heads", None)
    if not heads or max(layer for layer, _ in heads) >= config.decoder_layers:
        heads = upper_half
    frames = max(1, samples // SAMPLES_PER_POSITION)
    asked = torch.stack([queries[layer][0, head] for layer, head in heads])
    keys = torch.stack([audio[layer].keys[0, head, :frames] for layer, head in heads])
    weights = ((asked @ keys.mT).float() / math.sqrt(keys.shape[-1])).softmax(-1)
    weights = (weights - weights.mean(1, keepdim=True)) / (weights.std(1, keepdim=True) + 1e-9)
    affinity = median_filter(weights.mean(0)[len(prompt) - 1 :].cpu().numpy(), size=(1, 7))
    return list(pairwise(start * SAMPLES_PER_POSITION / SAMPLE_RATE for start in monotonic_starts(affinity)))
