"""A power spectrum as a strided convolution, which every ONNX runtime has."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import conv1d


class PowerSpectrum(nn.Module):
    basis: Tensor

    def __init__(self, window: Tensor, hop: int) -> None:
        """`window` is as long as the transform."""
        super().__init__()
        size = len(window)
        turns = torch.outer(torch.arange(size // 2 + 1), torch.arange(size)).double() / size
        waves = torch.cat([torch.cos(2 * math.pi * turns), torch.sin(2 * math.pi * turns)])
        self.register_buffer("basis", (waves * window).float()[:, None])
        self.hop = hop

    def forward(self, padded: Tensor) -> Tensor:
        """(samples,) to (frequencies, frames)."""
        squares = conv1d(padded[None, None], self.basis, stride=self.hop)[0].square()
        frequencies = squares.shape[0] // 2
        return squares[:frequencies] + squares[frequencies:]
