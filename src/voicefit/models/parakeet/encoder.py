"""Parakeet's front end and Conformer encoder, for decoding, training and export.

The stock weights keep their names, and run on packed clips: padding costs nothing and enters no statistic.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, glu, pad
from torch.nn.utils.rnn import pad_sequence

from voicefit.models.compute import Compute, to_device
from voicefit.models.fourier import PowerSpectrum
from voicefit.models.packed_linear import PackedLinear
from voicefit.models.packing import Packing
from voicefit.models.trainable import run_layer

FEWEST_FEATURES = 32  # frames of 10 ms. Shorter clips are padded, so that a quick "three" can still be spelt
_LOG_GUARD = 2**-24  # the stock extractor's
_SPREAD_GUARD = 1e-5  # the same


class LogMel(nn.Module):
    """(samples,) to (frames, bins), as the stock extractor. Each bin is normalised over the clip."""

    filters: Tensor

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.hop, self.margin = extractor.hop_length, extractor.n_fft // 2
        self.preemphasis = extractor.preemphasis or 0.0
        window, spare = torch.hann_window(extractor.win_length, False), extractor.n_fft - extractor.win_length
        self.spectrum = PowerSpectrum(pad(window, (spare // 2, spare - spare // 2)), self.hop)
        self.register_buffer("filters", extractor.mel_filters.float())

    def forward(self, samples: Tensor) -> Tensor:
        wave = pad(samples, (0, torch.sym_max(0, 2 * self.hop - samples.shape[0])))  # a variance needs two
        wave = wave - self.preemphasis * pad(wave, (1, 0))[:-1]
        power = self.spectrum(pad(wave, (self.margin, self.margin)))[:, :-1]
        log = (power.T @ self.filters.T + _LOG_GUARD).log()
        centred = log - log.mean(0)
        mel = centred / ((centred.square().sum(0) / (log.shape[0] - 1)).sqrt() + _SPREAD_GUARD)
        return pad(mel, (0, 0, 0, torch.sym_max(0, FEWEST_FEATURES - log.shape[0])))


def rebuild(encoder: Any, compute: Compute) -> None:
    """Puts this file's modules in place. No weight changes its name, shape or value."""
    for index, stock in enumerate(encoder.layers):
        encoder.layers[index] = ConformerBlock(stock)
        for name in ("pointwise_conv1", "pointwise_conv2"):  # which are linear layers on each frame
            weight, bias = (stock.conv.get_submodule(name).weight, stock.conv.get_submodule(name).bias)
            stock.conv.set_submodule(name, PackedLinear(weight, bias, replace(compute, dtype=weight.dtype)))


def has_convolution(config: Any) -> bool:
    """An encoder without that module keeps its weights, as zeros, so that stock Transformers agrees."""
    return bool(getattr(config, "convolution_module", True))


def subsampled(config: Any, frames: Any) -> Any:
    """The encoder's frames for a number of features, or for a tensor of such numbers."""
    return (frames + config.subsampling_factor - 1) // config.subsampling_factor


def encode(encoder: Any, mels: Sequence[Tensor]) -> tuple[Tensor, Packing]:
    device = mels[0].device
    packing = Packing([subsampled(encoder.config, len(mel)) for mel in mels], device)
    if device.type == "cpu":
        # A clip at a time, since the first convolution's output is a hundred times its input.
        rows = torch.cat([encoder.subsampling(mel[None])[0] for mel in mels])
    else:
        padded = pad_sequence(list(mels), batch_first=True)
        real = torch.arange(padded.shape[1]) < torch.tensor([len(mel) for mel in mels])[:, None]
        rows = packing.unpad(encoder.subsampling(padded, to_device(real, device)))
    return run_layers(encoder, rows, packing), packing


def run_layers(encoder: Any, rows: Tensor, packing: Packing) -> Tensor:
    """From the subsampled features to the encoder's output, both (rows, width)."""
    # The stock encoding reads only the type and the length. These distances run from longest - 1 to -longest.
    positions = encoder.encode_positions(rows.new_zeros(1, packing.longest + 1, 1))[0, 1:]
    hidden = dropout(rows.float() * encoder.input_scale, encoder.dropout, encoder.training)
    with packing.as_frames():
        for layer in encoder.layers:
            hidden = run_layer(layer, hidden, packing, positions)
    return hidden


class ConformerBlock(nn.Module):
    """Takes the place of a stock block, with its submodules."""

    feed_forward1: nn.Module
    self_attn: Any
    conv: Any
    feed_forward2: nn.Module
    norm_feed_forward1: nn.LayerNorm
    norm_self_att: nn.LayerNorm
    norm_conv: nn.LayerNorm
    norm_feed_forward2: nn.LayerNorm
    norm_out: nn.LayerNorm

    def __init__(self, stock: nn.Module) -> None:
        super().__init__()
        for name, child in stock.named_children():
            self.add_module(name, child)

    def forward(self, hidden: Tensor, packing: Packing, positions: Tensor) -> Tensor:
        hidden = hidden.add(self.feed_forward1(self.norm_feed_forward1(hidden)), alpha=0.5)
        hidden = hidden + self._attend(self.norm_self_att(hidden).to(positions.dtype), packing, positions)
        if has_convolution(self.self_attn.config):
            hidden = hidden + self._convolve(self.norm_conv(hidden), packing)
        hidden = hidden.add(self.feed_forward2(self.norm_feed_forward2(hidden)), alpha=0.5)
        output: Tensor = self.norm_out(hidden)
        return output

    def _attend(self, hidden: Tensor, packing: Packing, positions: Tensor) -> Tensor:
        """Transformer-XL's attention: one term for content, and one for the distance between two frames."""
        attention = self.self_attn
        heads, drop = len(attention.bias_u), attention.attention_dropout if attention.training else 0.0
        distances = attention.relative_k_proj(positions) * attention.scaling
        distances = distances.unflatten(-1, (heads, -1)).permute(1, 2, 0)

        def attend(part: Packing, *rows: Tensor) -> Tensor:
            for_content, for_distance, keys, values = (part.heads(each, heads) for each in rows)
            beyond = packing.longest - part.longest
            by_distance = for_distance @ distances.narrow(-1, beyond, 2 * part.longest)
            return part.attend(for_content, keys, values, _by_key(by_distance), drop)

        queries = attention.q_proj(hidden)
        biased = (queries + bias.flatten().to(queries.dtype) for bias in (attention.bias_u, attention.bias_v))
        mixed = packing.by_clip(attend, *biased, attention.k_proj(hidden), attention.v_proj(hidden))
        output: Tensor = attention.o_proj(mixed)
        return output

    def _convolve(self, hidden: Tensor, packing: Packing) -> Tensor:
        module = self.conv
        mixed = packing.convolve(module.depthwise_conv, glu(module.pointwise_conv1(hidden)))
        output: Tensor = module.pointwise_conv2(module.activation(module.norm(mixed)))
        return output


def _by_key(by_distance: Tensor) -> Tensor:
    """(..., frames, 2 * frames) to (..., frames, frames). Each query's row starts one distance earlier."""
    frames = by_distance.shape[-2]
    shifted = by_distance.flatten(-2).narrow(-1, frames - 1, frames * (2 * frames - 1))
    return torch.unflatten(shifted, -1, (frames, 2 * frames - 1)).narrow(-1, 0, frames)
