"""Clips laid end to end as (rows, width), so that no projection or norm ever sees padding."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor
from torch.nn.functional import dropout, scaled_dot_product_attention

from voicefit.adapter_targets import Frames, using_frames
from voicefit.models.compute import to_device


class Packing:
    """What looks across time pads the rows to (clips, longest, width), and unpads its result."""

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        self.lengths, self.longest, self.device = list(lengths), max(lengths), device
        self.clips = len(lengths)
        self._real: Tensor | None = None  # (clips, longest); None where there is no padding
        if min(lengths) < self.longest:
            real = torch.arange(self.longest) < torch.tensor(self.lengths)[:, None]
            self._real = to_device(real, device)
            self._places = to_device(real.flatten().nonzero()[:, 0], device)

    def as_frames(self) -> AbstractContextManager[None]:
        """Tells adapters where each clip lies."""
        return using_frames(Frames.packed(self.lengths))

    def by_clip(self, work: Callable[..., Tensor], *rows: Tensor) -> Tensor:
        """`work(packing, *rows)`, where that sums over time.

        Decoding on a CPU does it for each clip alone. Padding would change how the sums round, and int8
        magnifies that into other words.
        """
        if len(self.lengths) == 1 or torch.is_grad_enabled() or self.device.type != "cpu":
            return work(self, *rows)
        clips = zip(self.lengths, *(each.split(self.lengths) for each in rows), strict=True)
        return torch.cat([work(Packing([length], self.device), *own) for length, *own in clips])

    def pad(self, rows: Tensor) -> Tensor:
        """With zeros, which is what a convolution sees beyond a clip that is alone."""
        if self._real is not None:
            rows = rows.new_zeros(self._real.numel(), rows.shape[1]).index_copy_(0, self._places, rows)
        return rows.reshape(self.clips, self.longest, -1)

    def unpad(self, padded: Tensor) -> Tensor:
        rows = padded.flatten(0, 1)
        return rows if self._real is None else rows.index_select(0, self._places)

    def convolve(self, convolution: torch.nn.Conv1d, rows: Tensor) -> Tensor:
        """Across each clip's frames, keeping their number."""
        # As an image one row high, with its channels last: the layout that it is in already.
        image, kernel = self.pad(rows)[:, None].permute(0, 3, 1, 2), convolution.weight[:, :, None]
        padding = (0, kernel.shape[-1] // 2)
        mixed = torch.conv2d(image, kernel, convolution.bias, padding=padding, groups=convolution.groups)
        frames = mixed.squeeze(2).mT
        return self.unpad(frames if kernel.shape[-1] % 2 else frames[:, :-1])

    def heads(self, rows: Tensor, count: int) -> Tensor:
        """(clips, heads, longest, head width)"""
        return torch.unflatten(self.pad(rows), -1, (count, -1)).transpose(1, 2)

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None = None, drop: float = 0.0
    ) -> Tensor:
        """Self-attention within each clip, from `heads` back to rows. `bias` is added to the logits."""
        if self._real is not None:
            hidden = torch.where(self._real, 0.0, -math.inf)[:, None, None].to(queries.dtype)
            bias = hidden if bias is None else bias + hidden
        if queries.is_cpu:  # the fused kernel makes little use of a CPU's bf16 instructions
            logits = (queries * queries.shape[-1] ** -0.5) @ keys.mT
            weights = (logits if bias is None else logits + bias).softmax(-1)
            mixed = (dropout(weights, drop) if drop else weights) @ values
        else:
            mixed = scaled_dot_product_attention(queries, keys, values, bias, drop)
        return self.unpad(mixed.transpose(1, 2).flatten(2))


class PaddedBatch(Packing):
    """An exported graph's batch, whose lengths are known only when it runs. So its rows keep their padding."""

    _real: Tensor

    def __init__(self, real: Tensor) -> None:
        self._real, (self.clips, self.longest) = real, real.shape

    def as_frames(self) -> AbstractContextManager[None]:
        return using_frames(Frames((), (), self._real))

    def by_clip(self, work: Callable[..., Tensor], *rows: Tensor) -> Tensor:
        return work(self, *rows)

    def pad(self, rows: Tensor) -> Tensor:
        return rows.reshape(self.clips, self.longest, rows.shape[1])

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1)

    def convolve(self, convolution: torch.nn.Conv1d, rows: Tensor) -> Tensor:
        return super().convolve(convolution, rows * self._real.reshape(-1, 1))
