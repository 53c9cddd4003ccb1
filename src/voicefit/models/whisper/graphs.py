"""Whisper as two graphs for one clip: from samples to what the decoder attends to, and one step of the decoder.

Both run voicefit's own front end and layers, with whatever is attached to them.
"""

from typing import Any

import torch
from torch import Tensor, nn

from voicefit.adapter_targets import Frames
from voicefit.audio import SAMPLE_RATE
from voicefit.models.export import Graph
from voicefit.models.whisper.decoder import run_decoder
from voicefit.models.whisper.encoder import (
    FULL_WINDOW_SAMPLES,
    POSITIONS,
    SAMPLES_PER_POSITION,
    Silence,
    embed,
    positions_in,
    positions_read,
    run_encoder,
    window_positions,
)
from voicefit.models.whisper.layers import KeysValues
from voicefit.models.whisper.model import Whisper


def encoder_graph(model: Whisper) -> Graph:
    return Graph.of_clip(_Encoder(model), ["bias", *_names("audio", model.network)])


def decoder_graph(network: Any) -> Graph:
    heads, positions = network.config.decoder_attention_heads, 7
    inputs = {"token": torch.zeros(1, dtype=torch.long), "bias": torch.zeros(positions)}
    free_axes = {"bias": {0: "positions"}}
    for kind, length, axis in (("audio", positions, "positions"), ("past", 3, "tokens")):
        for name in _names(kind, network):
            inputs[name] = torch.zeros(1, heads, length, network.config.d_model // heads)
            free_axes[name] = {2: axis}
    return Graph(_Step(network), inputs, ["logits", *_names("present", network)], free_axes)


def _names(kind: str, network: Any) -> list[str]:
    layers = range(network.config.decoder_layers)
    return [f"{kind}_{part}_{layer}" for layer in layers for part in ("keys", "values")]


class _Encoder(nn.Module):
    """(samples,), for at most 30 s, to a bias for cross-attention, and each decoder layer's keys and values."""

    windows: Tensor

    def __init__(self, model: Whisper) -> None:
        super().__init__()
        stacks, states = model.network.model, model.derived_tensors()
        self.log_mel, self.encoder = model.log_mel, stacks.encoder
        self.attentions: Any = nn.ModuleList(layer.encoder_attn for layer in stacks.decoder.layers)
        self._silence = Silence.of(states) if states else None
        # A graph cannot branch on a length, so it looks the window up by the positions that a clip and its margin fill.
        self._margin = round(model.window.margin_s * SAMPLE_RATE)
        lengths = range(-self._margin, FULL_WINDOW_SAMPLES + SAMPLES_PER_POSITION, SAMPLES_PER_POSITION)
        self.register_buffer("windows", torch.tensor([window_positions(n, model.window) for n in lengths]))

    def forward(self, samples: Tensor) -> tuple[Tensor, ...]:
        length, silence = samples.shape[0], self._silence
        window: Any = self.windows.narrow(0, positions_in(length + self._margin), 1).item()
        own = positions_in(length)
        torch._check(window >= own)
        torch._check(window >= 2)
        torch._check(window <= POSITIONS)
        mel, _ = self.log_mel(samples, positions_read(window) * SAMPLES_PER_POSITION)
        bias = silence.bias([window], [False]) if silence else torch.zeros(1, 1, 1, window)
        hidden = embed(self.encoder, mel[None], window)
        states = run_encoder(self.encoder, hidden, Frames((0,), (own,)), silence, [bias])
        if silence:
            states = torch.cat([states, silence.output], dim=1)
        seen = [attention.project(states) for attention in self.attentions]
        return bias[0, 0, 0], *(tensor for layer in seen for tensor in (layer.keys, layer.values))


class _Step(nn.Module):
    """One token, after a past that may be empty, to the next token's logits and the longer past."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.decoder, self.head = network.model.decoder, network.proj_out

    def forward(self, token: Tensor, bias: Tensor, *caches: Tensor) -> tuple[Tensor, ...]:
        pairs = [KeysValues(*caches[index : index + 2]) for index in range(0, len(caches), 2)]
        audio, past = pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]
        hidden, seen = run_decoder(self.decoder, token[None], audio, bias[None, None, None], past)
        return self.head(hidden[0])[0], *(tensor for layer in seen for tensor in (layer.keys, layer.values))
