"""Stepping clips of different lengths, and of different adapters, side by side.

A step's time goes into reading the frozen matrices, which the adapters share. So each matrix is applied to
all rows at once, and each row then gets its own adapter's low-rank update.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from voicefit.models.copying import with_replaced
from voicefit.models.few_rows import linear
from voicefit.models.whisper.decoder import Audio, run_decoder
from voicefit.models.whisper.layers import KeysValues

Updates = Mapping[str, tuple[Tensor, Tensor, float]]
_ON_AUDIO = ("encoder_attn.k_proj", "encoder_attn.v_proj")  # each clip's own view has applied these


class _PerRow(nn.Module):
    def __init__(self, frozen: Any, updates: Sequence[tuple[Tensor, Tensor, float] | None]) -> None:
        """A lower rank, or no update at all, is padded with zeros."""
        super().__init__()
        self.frozen = (frozen.weight, frozen.bias)
        rank = max(len(update[0]) for update in updates if update)
        self.down = frozen.weight.new_zeros(len(updates), rank, frozen.in_features)
        self.up = frozen.weight.new_zeros(len(updates), rank, frozen.out_features)
        for row, update in enumerate(updates):
            if update:
                down, up, scale = update
                torch.mul(down, scale, out=self.down[row, : len(down)])
                self.up[row, : len(down)] = up.T
        self.down = self.down.mT

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, *self.frozen).baddbmm_(torch.bmm(x, self.down), self.up)


class MixedStepper:
    """As `Stepper`, for greedy search: a clip has one row until it ends.

    What a row needs lies in one slot of each stacked tensor. When a clip ends, the last slot moves into its.
    """

    def __init__(self, frozen: Any, updates: Sequence[Updates], clips: Sequence[Audio]) -> None:
        self._proj_out = (frozen.proj_out.weight, frozen.proj_out.bias)
        paths = sorted({path for own in updates for path in own if not path.endswith(_ON_AUDIO)})
        hosts = [frozen.get_submodule(path) for path in paths]
        self._projections = [
            _PerRow(host, [own.get(path) for own in updates]) for host, path in zip(hosts, paths, strict=True)
        ]
        replacements = dict(zip(map(id, hosts), self._projections, strict=True))
        self._decoder = with_replaced(frozen.model.decoder, replacements)
        lengths = [clip.layers[0].keys.shape[2] for clip in clips]
        self._audio = [
            KeysValues(_stacked([own.keys for own in layer]), _stacked([own.values for own in layer]))
            for layer in zip(*(clip.layers for clip in clips), strict=True)
        ]
        self._bias = torch.full((len(clips), 1, 1, max(lengths)), -math.inf)
        for bias, clip, length in zip(self._bias, clips, lengths, strict=True):
            bias[..., :length] = 0 if clip.bias is None else clip.bias[0]
        self.owners = list(range(len(clips)))  # the clip of each row
        self._slots = list(self.owners)  # the clip in each slot
        self._past: list[KeysValues] = []

    def start(self, prompts: Sequence[Sequence[int]], first: int = 0) -> Tensor:
        hidden, self._past = run_decoder(self._decoder, torch.tensor(prompts), self._audio, self._bias)
        return linear(hidden[:, [first, -1]], *self._proj_out)

    def step(self, parents: Sequence[int], tokens: Sequence[int]) -> Tensor:
        self.owners = [self.owners[row] for row in parents]
        for clip in set(self._slots).difference(self.owners):
            self._vacate(self._slots.index(clip))
        token_of = dict(zip(self.owners, tokens, strict=True))
        inputs = torch.tensor([[token_of[clip]] for clip in self._slots])
        hidden, self._past = run_decoder(self._decoder, inputs, self._audio, self._bias, self._past)
        return linear(hidden[[self._slots.index(clip) for clip in self.owners], 0], *self._proj_out)

    def _vacate(self, slot: int) -> None:
        self._slots[slot] = self._slots[-1]
        self._slots.pop()

        def moved(stacked: Tensor) -> Tensor:
            if slot < len(self._slots):
                stacked[slot] = stacked[-1]
            return stacked[:-1]

        self._bias = moved(self._bias)
        self._audio = [KeysValues(moved(layer.keys), moved(layer.values)) for layer in self._audio]
        self._past = [KeysValues(moved(layer.keys), moved(layer.values)) for layer in self._past]
        for projection in self._projections:
            projection.down, projection.up = moved(projection.down), moved(projection.up)


def _stacked(clips: Sequence[Tensor]) -> Tensor:
    """Each is (1, heads, positions, head width). The shorter are padded with zeros."""
    _, heads, _, width = clips[0].shape
    stacked = clips[0].new_zeros(len(clips), heads, max(clip.shape[2] for clip in clips), width)
    for slot, clip in zip(stacked, clips, strict=True):
        slot[:, : clip.shape[2]] = clip[0]
    return stacked
