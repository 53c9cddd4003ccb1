"""Running Whisper's decoder: over whole label sequences, or a token at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from voicefit.models.compute import sent
from voicefit.models.whisper.encoder import Encoded
from voicefit.models.whisper.layers import KeysValues, project


@dataclass(frozen=True)
class Audio:
    """One clip, as the decoder's layers see it."""

    layers: list[KeysValues]
    bias: Tensor | None


def audio_keys(decoder: Any, encoded: Encoded) -> list[KeysValues]:
    """What each layer's cross-attention sees. The silence is projected once for the whole batch."""
    own = [project(layer.encoder_attn, encoded.states) for layer in decoder.layers]
    if encoded.silence is None:
        return own
    silent = (project(layer.encoder_attn, encoded.silence) for layer in decoder.layers)
    return [first.then(second) for first, second in zip(own, silent, strict=True)]


def by_clip(decoder: Any, encoded: Encoded) -> list[Audio]:
    layers, bias = audio_keys(decoder, encoded), encoded.bias
    rows = (slice(row, row + 1) for row in range(len(encoded.states)))
    return [Audio([layer[row] for layer in layers], None if bias is None else bias[row]) for row in rows]


def run_decoder(
    decoder: Any,
    tokens: Tensor,
    audio: Sequence[KeysValues],
    bias: Tensor | None,
    past: Sequence[KeysValues] | None = None,
    queries: list[Tensor] | None = None,
) -> tuple[Tensor, list[KeysValues]]:
    """The final states (rows, tokens, width), and the `past` for the next token."""
    start = past[0].keys.shape[2] if past else 0
    hidden = decoder.embed_tokens(tokens) + decoder.embed_positions.weight[start : start + tokens.shape[1]]
    seen = []
    for index, layer in enumerate(decoder.layers):
        hidden, keys = layer(hidden, past[index] if past else None, audio[index], bias, queries)
        seen.append(keys)
    return decoder.layer_norm(hidden), seen


class Stepper:
    """Decodes clips with equal windows side by side. A row is one hypothesis for one clip.

    With `fixed_rows`, every matrix product has that many rows however many are in use: a GPU picks its
    kernel, and so its rounding, by the shape, and a clip's batch must not change its transcript.
    """

    def __init__(self, network: Any, clips: Sequence[Audio], fixed_rows: int = 0) -> None:
        self._network, self._clips, self._fixed_rows = network, clips, fixed_rows
        self._device, self._bias = clips[0].layers[0].keys.device, clips[0].bias
        self.owners: list[int] = []  # the clip of each row
        self._audio: list[KeysValues] = []
        self._past: list[KeysValues] = []

    def start(self, prompts: Sequence[Sequence[int]], first: int = 0) -> Tensor:
        """Begins a row for each clip. Returns logits at `first` and at the prompt's end: (rows, 2, tokens)."""
        self._assign(self._filled(range(len(prompts))))
        return self._run(prompts, None, [first, -1])

    def step(self, parents: Sequence[int], tokens: Sequence[int]) -> Tensor:
        """Row `i` becomes row `parents[i]` continued by `tokens[i]`. Returns logits: (rows, tokens)."""
        rows = self._filled(parents)
        if rows != list(range(len(self.owners))):
            index = sent(rows, self._device)
            self._past = [layer[index] for layer in self._past]
            self._assign([self.owners[row] for row in rows])
        return self._run([[token] for token in tokens], self._past, [-1])[:, 0]

    def _filled(self, rows: Sequence[Any]) -> list[Any]:
        return [*rows, *[rows[0]] * (self._fixed_rows - len(rows))]

    def _assign(self, owners: list[int]) -> None:
        if owners != self.owners:
            self.owners = owners
            self._audio = [
                KeysValues(
                    torch.cat([clip.keys for clip in layer]), torch.cat([clip.values for clip in layer])
                )
                for layer in zip(*(self._clips[owner].layers for owner in owners), strict=True)
            ]

    def _run(self, tokens: Sequence[Sequence[int]], past: list[KeysValues] | None, at: list[int]) -> Tensor:
        inputs = sent(self._filled(tokens), self._device)
        hidden, self._past = run_decoder(self._network.model.decoder, inputs, self._audio, self._bias, past)
        logits: Tensor = self._network.proj_out(hidden[:, sent(at, self._device)])
        return logits[: len(tokens)].float()
