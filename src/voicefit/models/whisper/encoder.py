"""The short window: compute a clip's own frames, and let stored states of silence stand for the padding.

Whisper was trained with every clip padded to 30 s, and loops if the padding is simply cut. What the
padding contributes hardly depends on the clip, so it is computed once, on 30 s of silence.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, islice
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad
from torch.nn.utils.rnn import pad_sequence

from voicefit.adapter_targets import Frames, using_frames
from voicefit.audio import SAMPLE_RATE, Samples
from voicefit.models.compute import to_device
from voicefit.models.fourier import PowerSpectrum
from voicefit.models.trainable import run_layer
from voicefit.models.whisper.layers import KeysValues
from voicefit.recipe import Window

POSITIONS = 1500  # of the encoder, in 30 s
SAMPLES_PER_POSITION = 320
FULL_WINDOW_SAMPLES = POSITIONS * SAMPLES_PER_POSITION
_HOP, _FFT = 160, 400
# Windows come in few sizes, so that clips with equal ones can be decoded together: (up to, in steps of).
_WINDOW_STEPS = ((256, 16), (512, 32), (math.inf, 64))
_ROWS_STEP = 64  # of a grouped batch. A CPU compiles its products again for each number of rows
_VECTOR = 32  # bf16 values; softmax takes twice as long on rows that end in part of one
_NEVER_PADDING = 100  # positions; the first are attention sinks too, but a clip covers them
_SILENT_MEL = -0.6  # what padding is worth beside speech of an ordinary level


@dataclass(frozen=True)
class MelFeatures:
    mel: Tensor  # (bins, frames), covering the clip
    padding: float  # the value of every later frame; it follows the clip's peak
    positions: int  # the clip's own
    cut: bool = False  # nothing follows its window, as in apps that cut the padding off


@dataclass(frozen=True)
class Silence:
    positions: Tensor  # (kept,), on the CPU
    log_weights: Tensor  # (kept,), of the number of positions that each stands for
    layers: list[KeysValues]
    output: Tensor  # (1, kept, width)

    def bias(self, windows: Sequence[int], cut: Sequence[bool]) -> Tensor:
        """What is added to the logits of the longest window's positions and of these: (clips, 1, 1, both)."""
        ends = torch.tensor(windows)[:, None]
        own = torch.where(torch.arange(max(windows)) < ends, 0.0, -math.inf)
        follows = (self.positions >= ends) & ~torch.tensor(cut)[:, None]
        silent = torch.where(follows, self.log_weights, -math.inf)
        return torch.cat([own, silent], dim=1)[:, None, None]

    def aligned_bias(self, window: int, cut: Sequence[bool]) -> Tensor:
        """For equal windows and the last of these positions: those that follow, and more to fill a CPU's vectors."""
        own, silent = self.bias([window] * len(cut), cut).split([window, len(self.positions)], 3)
        count = int((self.positions >= window).sum())
        count += -(window + count) % _VECTOR
        return torch.cat([own, pad(silent, (count - len(self.positions), 0), value=-math.inf)], 3)

    def to_tensors(self) -> dict[str, Tensor]:
        return {
            "positions": self.positions,
            "log_weights": self.log_weights,
            "keys": torch.stack([layer.keys for layer in self.layers]),
            "values": torch.stack([layer.values for layer in self.layers]),
            "output": self.output,
        }

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor]) -> "Silence":
        layers = [KeysValues(*layer) for layer in zip(tensors["keys"], tensors["values"], strict=True)]
        return cls(tensors["positions"].cpu(), tensors["log_weights"].cpu(), layers, tensors["output"])


@dataclass(frozen=True)
class Encoded:
    states: Tensor  # (clips, positions, width)
    silence: Tensor | None  # (1, kept, width): what follows the states of every clip
    bias: Tensor | None  # (clips, 1, 1, positions + kept), added to attention logits


def mel_filters(bins: int) -> Tensor:
    """Slaney's triangles of equal area, (bins, frequencies). His scale is linear to 1 kHz, and logarithmic above."""
    knee, step = 15.0, math.log(6.4) / 27
    mels = torch.linspace(0, knee + math.log(SAMPLE_RATE / 2000) / step, bins + 2, dtype=torch.float64)[
        :, None
    ]
    corners = torch.where(mels < knee, 1000 * mels / knee, 1000 * (step * (mels - knee)).exp())
    low, peak, high = corners[:-2], corners[1:-1], corners[2:]
    hertz = torch.linspace(0, SAMPLE_RATE / 2, _FFT // 2 + 1, dtype=torch.float64)
    triangles = torch.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).clamp(min=0)
    return (triangles * 2 / (high - low)).float()


class LogMel(nn.Module):
    """The stock extractor's features."""

    filters: Tensor

    def __init__(self, bins: int) -> None:
        super().__init__()
        self.spectrum = PowerSpectrum(torch.hann_window(_FFT), _HOP)
        self.register_buffer("filters", mel_filters(bins))

    def forward(self, samples: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """The (bins, frames) of a clip with zeros up to `length`, and the value that silence has beside it."""
        wave = pad(samples, (0, length - samples.shape[0]))
        power = self.spectrum(pad(wave[None], (_FFT // 2, _FFT // 2), "reflect")[0][:-1])
        log = (self.filters @ power).clamp(min=1e-10).log10()
        floor = (log.max() - 8).clamp(min=-10)
        return (torch.maximum(log, floor) + 4) / 4, (floor + 4) / 4


def features(samples: Samples, log_mel: LogMel, cut: bool = False) -> MelFeatures:
    """Without transforming the zeros that the stock extractor appends."""
    mel, padding = log_mel(torch.tensor(samples), min(len(samples) + _FFT + _HOP, FULL_WINDOW_SAMPLES))
    return MelFeatures(mel, float(padding), positions_in(len(samples)), cut)


def window_positions(samples: int, window: Window, training: bool = False) -> int:
    """Depends on the clip's length alone, so its batch cannot change it."""
    if window.kind == "full":
        return POSITIONS
    margin_s = window.training_margin_s if training else window.margin_s
    wanted = positions_in(samples + round(margin_s * SAMPLE_RATE))
    step = next(step for below, step in _WINDOW_STEPS if wanted <= below)
    return min(math.ceil(wanted / step) * step, POSITIONS)


@torch.no_grad()
def compute_silence(encoder: Any, window: Window, dtype: torch.dtype) -> Silence:
    empty = MelFeatures(torch.empty(encoder.conv1.in_channels, 0), _SILENT_MEL, 0)
    hidden = _embed_clips(encoder, [empty], POSITIONS)
    layers = []
    with using_frames(Frames((), ())):
        for layer in encoder.layers:
            hidden, own = layer(hidden, None, [None])
            layers.append(own)
    output = encoder.layer_norm(hidden)
    kept, log_weights = _kept_positions(output[0].float().cpu(), window)
    return Silence(kept, log_weights, [own[:, :, kept] for own in layers], output[:, kept].to(dtype))


def _kept_positions(states: Tensor, window: Window) -> tuple[Tensor, Tensor]:
    """The positions to keep, and their log-weights: every attention sink, and a regular sample of the rest.

    A sink is a position whose state lies far from the median. The few there are draw much of the attention.
    """
    distances = (states - states.median(0).values).norm(dim=1)
    distances[:_NEVER_PADDING] = -1
    is_sink = torch.zeros(POSITIONS, dtype=torch.bool).index_fill(
        0, distances.topk(window.sinks).indices, True
    )
    others = (~is_sink).nonzero()[:, 0]
    regular = others[window.stride // 2 :: window.stride]
    kept = is_sink.index_fill(0, regular, True).nonzero()[:, 0]
    return kept, torch.where(is_sink[kept], 0.0, math.log(len(others) / len(regular)))


def encode(
    encoder: Any,
    clips: Sequence[MelFeatures],
    windows: Sequence[int],
    silence: Silence | None,
    dtype: torch.dtype,
    group: bool = False,
) -> Encoded:
    """Each clip attends to its own window, and to the silent positions after it.

    A CPU takes the windows end to end, and computes no padding. A GPU gains more from fewer calls, and pads them.
    With `group`, a CPU takes equal neighbours in one call. That is faster, but may change how they round.
    """
    longest, device = max(windows), encoder.embed_positions.weight.device
    silence = silence if min(windows) < POSITIONS else None
    bias = (
        to_device(silence.bias(windows, [clip.cut for clip in clips]).to(dtype), device) if silence else None
    )
    own = tuple(clip.positions for clip in clips)
    groups: list[tuple[int, int]] = []
    if device.type == "cpu":
        equal = [(len(list(run)), size) for size, run in groupby(windows)]
        groups, rest = equal if group else [(1, size) for size in windows], iter(clips)
        runs = [(list(islice(rest, count)), size) for count, size in groups]
        rows = [_embed_clips(encoder, run, size).flatten(0, 1) for run, size in runs]
        biases = [
            silence.aligned_bias(size, [clip.cut for clip in run]).to(dtype)
            if silence and size < POSITIONS
            else None
            for run, size in runs
        ]
        if group and (filler := -sum(windows) % _ROWS_STEP):
            rows.append(rows[0].new_zeros(filler, rows[0].shape[1]))
            groups, biases = [*groups, (1, filler)], [*biases, None]
        hidden, frames = torch.cat(rows)[None], Frames((0, *accumulate(windows[:-1])), own)
    else:
        hidden, biases, frames = _embed_clips(encoder, clips, longest), [bias], Frames.padded(own, longest)
    states = run_encoder(encoder, hidden, frames, silence, biases, groups).to(dtype)
    if groups:
        states = pad_sequence(list(states[0, : sum(windows)].split(list(windows))), batch_first=True)
    return Encoded(states, silence.output if silence else None, bias)


def run_encoder(
    encoder: Any,
    hidden: Tensor,
    frames: Frames,
    silence: Silence | None,
    biases: Sequence[Tensor | None],
    groups: Sequence[tuple[int, int]] = (),
) -> Tensor:
    """The layers and the last norm, on what `EncoderLayer` takes."""
    with using_frames(frames):
        for index, layer in enumerate(encoder.layers):
            hidden, _ = run_layer(layer, hidden, silence and silence.layers[index], biases, groups)
    states: Tensor = encoder.layer_norm(hidden)
    return states


def positions_in(samples: int) -> int:
    """Like `positions_read`, it also takes the symbolic lengths of an export."""
    return cast(int, torch.sym_max(1, (samples + SAMPLES_PER_POSITION - 1) // SAMPLES_PER_POSITION))


def positions_read(window: int) -> int:
    """The convolutions look one position ahead."""
    return cast(int, torch.sym_min(window + 1, POSITIONS))


def embed(encoder: Any, mel: Tensor, window: int) -> Tensor:
    """From (clips, bins, frames) to (clips, window, width)."""
    hidden = gelu(encoder.conv2(gelu(encoder.conv1(mel))))
    embedded: Tensor = encoder.embed_positions.weight.narrow(0, 0, window) + hidden.narrow(2, 0, window).mT
    return embedded.contiguous()


def _embed_clips(encoder: Any, clips: Sequence[MelFeatures], window: int) -> Tensor:
    frames = 2 * positions_read(window)
    mel = torch.stack([pad(clip.mel, (0, frames - clip.mel.shape[1]), value=clip.padding) for clip in clips])
    return embed(encoder, to_device(mel, encoder.embed_positions.weight.device), window)
