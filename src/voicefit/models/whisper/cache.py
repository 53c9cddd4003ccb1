"""The decoder's cache: a slot for each clip, allocated ahead and written in place.

A slot holds its clip's keys and values for the audio and for every token that any of its hypotheses has read.
A mask says which tokens each hypothesis descends from. So a beam shares its prompt and its audio, nothing is
copied when hypotheses overtake each other, and clips at different points of different prompts run together.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from voicefit.models.compute import to_device
from voicefit.models.whisper.decoder import Linear, call, call_in_blocks
from voicefit.models.whisper.encoder import Encoded
from voicefit.models.whisper.layers import KeysValues

Updates = Mapping[nn.Module, tuple[Tensor, Tensor, float]]  # LoRA's (down, up, scale), by frozen projection

# Each new shape costs a CPU a new kernel, so sizes come in steps.
_SLOT_STEP, _POSITION_STEP, _FEWEST_TOKENS = 4, 32, 32
_PROJECTED_AT_ONCE = 1024  # positions
_SHRINK_AT = 0.7  # of the room for audio; moving it all costs as much as several steps


@dataclass(frozen=True)
class EncodedClip:
    """One clip, as the encoder leaves it."""

    states: Tensor  # (positions, width)
    silence: Tensor  # (kept, width): none unless its window is short
    bias: Tensor | None  # (kept,), added to the silence's logits

    @classmethod
    def each_of(cls, encoded: Encoded, windows: Sequence[int]) -> list["EncodedClip"]:
        silence = encoded.states[0, :0] if encoded.silence is None else encoded.silence[0]
        biases = [None] * len(windows) if encoded.bias is None else encoded.bias[:, 0, 0, max(windows) :]
        clips = zip(encoded.states, windows, biases, strict=True)
        return [cls(states[:size], silence, bias) for states, size, bias in clips]


@dataclass(eq=False)
class Slot:
    """A clip's place in the cache."""

    network: Any  # of its view
    updates: Updates | None  # how that differs from the base's; None if it is not by LoRA alone
    positions: int  # of audio
    index: int
    length: int = 0  # tokens in each hypothesis
    filled: int = 0  # tokens in the cache, of all hypotheses
    mask: NDArray[np.float32] = field(default_factory=lambda: np.zeros((1, 0), np.float32))  # by hypothesis


@dataclass(frozen=True)
class States:
    hidden: Tensor  # (slots, tokens, width), after the last norm
    queries: list[Tensor]  # to the audio, by layer: (slots, heads, tokens, head width)


class Cache:
    """The slots in use are always the first: when a clip leaves, the last moves into its place."""

    def __init__(self, frozen: Any, dtype: torch.dtype, device: torch.device) -> None:
        config, self._frozen, self._device = frozen.config, frozen, device
        heads = config.decoder_attention_heads
        shape = (config.decoder_layers, 2, 0, heads, 0, config.d_model // heads)
        self._audio = torch.zeros(shape, dtype=dtype, device=device)
        self._past = torch.zeros_like(self._audio)
        self._bias = torch.zeros(0, 1, 1, 0, dtype=dtype, device=device)
        self.linear: Linear = call if device.type == "cpu" else call_in_blocks
        self._lora = _SlotLoRA(self.linear, dtype)
        self.slots: list[Slot] = []

    def join(self, clips: Sequence[tuple[Any, Updates | None, EncodedClip]]) -> list[Slot]:
        """Each clip comes with its view's network and updates. Nothing is left of a slot's last clip."""
        first = len(self.slots)
        for network, updates, audio in clips:
            self.slots.append(Slot(network, updates, len(audio.states) + len(audio.silence), len(self.slots)))
        count = max(_in_steps(len(self.slots)), len(self._bias))
        positions = _round_up(max(slot.positions for slot in self.slots), _POSITION_STEP)
        if _SHRINK_AT * self._bias.shape[3] < positions:
            positions = max(positions, self._bias.shape[3])
        self._audio = _resized(self._audio, {2: count, 4: positions})
        self._bias = _resized(self._bias, {0: count, 3: positions}, -math.inf)
        self._past = _resized(self._past, {2: count})
        self._past[:, :, first : len(self.slots)] = 0
        by_view: dict[tuple[Any, int], list[tuple[Slot, EncodedClip]]] = {}
        for slot, (network, _, audio) in zip(self.slots[first:], clips, strict=True):
            sizes = [len(audio.states), len(audio.silence), positions - slot.positions]
            own, silence, rest = self._bias[slot.index, 0, 0].split(sizes)
            own[:], silence[:], rest[:] = 0, 0 if audio.bias is None else audio.bias, -math.inf
            self._audio[:, :, slot.index, :, slot.positions :] = 0
            by_view.setdefault((network, len(audio.silence)), []).append((slot, audio))
        for group in by_view.values():  # a GPU would round by the group's shape
            count = max(1, _PROJECTED_AT_ONCE // len(group[0][1].states)) if self._device.type == "cpu" else 1
            for start in range(0, len(group), count):
                self._project(group[start : start + count])
        return self.slots[first:]

    def _project(self, clips: Sequence[tuple[Slot, EncodedClip]]) -> None:
        """Writes the keys and values of clips of one view. They and its silence share each product."""
        (first, audio), *_ = clips
        parts = [*(own.states for _, own in clips), audio.silence]
        rows, sizes = torch.cat(parts)[None], [len(part) for part in parts]
        for layer, cached in zip(first.network.model.decoder.layers, self._audio, strict=True):
            projected = layer.encoder_attn.project(rows)
            for made, slots in zip((projected.keys, projected.values), cached, strict=True):
                *each, silence = made[0].split(sizes, 1)
                for (slot, _), own in zip(clips, each, strict=True):
                    slots[slot.index, :, : own.shape[1]] = own
                    slots[slot.index, :, own.shape[1] : slot.positions] = silence

    def leave(self, slot: Slot) -> None:
        last = self.slots.pop()
        if last is not slot:
            for tensor, axis in ((self._audio, 2), (self._past, 2), (self._bias, 0)):
                tensor.select(axis, slot.index).copy_(tensor.select(axis, last.index))
            self.slots[slot.index], last.index = last, slot.index

    def audio_keys(self, slot: Slot) -> Tensor:
        """(layers, heads, positions, head width)"""
        return self._audio[:, 0, slot.index]

    def prefill(self, prompts: Sequence[Sequence[int]]) -> States:
        """Starts the last slots afresh, each with one hypothesis that has read its prompt."""
        slots, width = self.slots[-len(prompts) :], max(map(len, prompts))
        mask = self._new_mask(len(slots), width, width)
        mask[:, :, :width] = np.triu(np.full((width, width), -np.inf), 1)
        inputs = np.zeros((3, len(slots), width), np.int64)
        inputs[1:] = np.arange(width)
        for index, (slot, prompt) in enumerate(zip(slots, prompts, strict=True)):
            inputs[0, index, : len(prompt)] = prompt
            slot.length = slot.filled = len(prompt)
            slot.mask = mask[index, len(prompt) - 1][None]
        return self._run(slots[0].index, inputs, mask)

    def step(self, parents: Sequence[Sequence[int]], tokens: Sequence[Sequence[int]]) -> States:
        """In each slot, hypothesis `i` becomes hypothesis `parents[i]` continued by `tokens[i]`."""
        count, width = _in_steps(len(self.slots)), max(map(len, tokens))
        mask = self._new_mask(count, width, max(slot.filled for slot in self.slots) + width)
        inputs, diagonal = np.zeros((3, count, width), np.int64), np.arange(width)
        for slot, own_parents, own_tokens in zip(self.slots, parents, tokens, strict=True):
            index, rows, filled = slot.index, len(own_tokens), slot.filled
            inputs[0, index, :rows], inputs[1, index], inputs[2, index] = own_tokens, slot.length, filled
            mask[index, :rows, :filled] = slot.mask[own_parents, :filled]
            slot.length, slot.filled, slot.mask = slot.length + 1, filled + rows, mask[index]
        inputs[2] += diagonal
        mask[np.arange(count)[:, None], diagonal, inputs[2]] = 0
        return self._run(0, inputs, mask)

    def _new_mask(self, slots: int, width: int, needed: int) -> NDArray[np.float32]:
        """One that hides everything, once the cache has room for `needed` tokens and not far more."""
        needed = max(needed, _FEWEST_TOKENS, *(slot.filled for slot in self.slots))
        if not needed <= self._past.shape[4] < 4 * needed:
            self._past = _resized(self._past, {4: 2 ** math.ceil(math.log2(needed))})
        return np.full((slots, width, self._past.shape[4]), -np.inf, np.float32)

    def _run(self, first: int, inputs: NDArray[np.int64], mask: NDArray[np.float32]) -> States:
        """`inputs` are the tokens, their positions and their places in the cache. Spare rows run too, unread."""
        span = slice(first, first + len(mask))
        slots = self.slots[span]
        if all(slot.network is slots[0].network for slot in slots):
            decoder, linear = slots[0].network.model.decoder, self.linear
        else:
            decoder, linear = self._frozen.model.decoder, self._lora.of(self.slots, len(self._bias), span)
        tokens, positions, places = to_device(torch.from_numpy(inputs), self._device)
        added = to_device(torch.from_numpy(mask), self._device).to(self._past.dtype)[:, None]
        places = places[:, None, :, None].expand(-1, self._past.shape[3], -1, self._past.shape[5])
        hidden, queries = decoder.embed_tokens(tokens) + decoder.embed_positions.weight[positions], []
        bias = self._bias[span]
        for layer, audio, past in zip(
            decoder.layers, self._audio[:, :, span], self._past[:, :, span], strict=True
        ):
            hidden, _, own = layer(
                hidden, KeysValues(*audio), bias, _InPlace(past[0], past[1], places), added, linear
            )
            queries.append(own)
        return States(decoder.layer_norm(hidden), queries)


@dataclass(frozen=True)
class _InPlace:
    """A `Past` that takes new tokens at given places."""

    keys: Tensor
    values: Tensor
    places: Tensor

    def then(self, other: KeysValues) -> KeysValues:
        return KeysValues(
            self.keys.scatter_(2, self.places, other.keys), self.values.scatter_(2, self.places, other.values)
        )


class _SlotLoRA:
    """Each slot's own low-rank updates, stacked. A lower rank, or no update at all, is padded with zeros.

    A step's time goes into reading the frozen matrices, so each is applied to all slots at once.
    """

    def __init__(self, linear: Linear, dtype: torch.dtype) -> None:
        self._linear, self._dtype, self._span = linear, dtype, slice(0)
        self._stacks: dict[nn.Module, tuple[Tensor, ...]] = {}  # down and up, both (slots, rank, features)
        self._held: list[Updates | None] = []

    def of(self, slots: Sequence[Slot], room: int, span: slice) -> "_SlotLoRA":
        """Brings the stacks up to date with the slots' clips, to be applied to a `span` of them."""
        if len(self._held) < room:
            self._stacks, self._held = {}, [None] * room
        for slot in slots:
            if self._held[slot.index] is not slot.updates:
                self._write(slot.index, slot.updates or {})
                self._held[slot.index] = slot.updates
        self._span = span
        return self

    def __call__(self, projection: nn.Module, states: Tensor) -> Tensor:
        output = self._linear(projection, states)
        if stack := self._stacks.get(projection):
            down, up = stack
            output.baddbmm_(torch.bmm(states, down[self._span].mT), up[self._span])
        return output

    def _write(self, index: int, updates: Updates) -> None:
        for stacks in self._stacks.values():
            for stack in stacks:
                stack[index] = 0
        for projection, (down, up, scale) in updates.items():
            empty = (own.new_zeros(0, 0, own.shape[1], dtype=self._dtype) for own in (down, up.T))
            stacks = self._stacks.get(projection) or tuple(empty)
            sizes = {0: len(self._held), 1: max(len(down), stacks[0].shape[1])}
            downs, ups = self._stacks[projection] = _resized(stacks[0], sizes), _resized(stacks[1], sizes)
            downs[index, : len(down)], ups[index, : len(down)] = down, scale * up.T


def _round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def _in_steps(slots: int) -> int:
    return slots if slots < _SLOT_STEP else _round_up(slots, _SLOT_STEP)


def _resized(tensor: Tensor, sizes: Mapping[int, int], fill: float = 0.0) -> Tensor:
    """With these sizes by axis, cut or padded at the end."""
    shape = tuple(sizes.get(axis, size) for axis, size in enumerate(tensor.shape))
    if shape == tensor.shape:
        return tensor
    shared = tuple(slice(min(pair)) for pair in zip(shape, tensor.shape, strict=True))
    if tensor.is_cpu and not fill:  # NumPy asks for huge pages, which are far quicker to map
        resized = (
            torch.from_numpy(np.zeros(math.prod(shape), f"i{tensor.itemsize}")).view(tensor.dtype).view(shape)
        )
    else:
        resized = tensor.new_full(shape, fill)
    resized[shared] = tensor[shared]
    return resized
