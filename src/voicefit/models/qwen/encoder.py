"""From clips to the embeddings that stand for them in the prompt.

The convolutions take chunks of one second, each on its own. The layers then take the frames of all clips
packed into one (rows, width) tensor, and attend within windows of 8 s that begin anew with each clip.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import gelu
from transformers.models.qwen3_asr.modeling_qwen3_asr import get_audio_cu_seqlens

from voicefit.adapter_targets import Frames, using_frames
from voicefit.audio import SAMPLE_RATE
from voicefit.models.trainable import Batch, Example, run_layer

_MEL_FRAMES_PER_ROW = 8  # three convolutions of stride 2


@dataclass(frozen=True)
class AudioChunks(Batch):
    mels: Tensor  # (chunks, bins, frames), of all clips
    places: Tensor  # of the clips' own rows, among those that the convolutions give
    lengths: tuple[int, ...]  # each clip's rows
    window_bounds: tuple[int, ...]  # among those rows

    @classmethod
    def of(cls, examples: Sequence[Example], extractor: Any, config: Any) -> Self:
        mels, masks = zip(
            *(_chunks(extractor, example, config.n_window) for example in examples), strict=True
        )
        filled = [mask.sum(1) for mask in masks]  # mel frames in each chunk of each clip
        is_own = [mask[:, ::_MEL_FRAMES_PER_ROW] for mask in masks]
        totals = torch.stack([frames.sum() for frames in filled])
        bounds = get_audio_cu_seqlens(torch.cat(filled), totals, config.n_window_infer, config.n_window)
        places = torch.cat(is_own).flatten().nonzero()[:, 0]
        return cls(torch.cat(mels), places, tuple(int(own.sum()) for own in is_own), tuple(bounds.tolist()))


def encode(network: Any, audio: AudioChunks) -> Tensor:
    """(rows, the decoder's width), clip after clip."""
    tower, hidden = network.model.audio_tower, audio.mels[:, None]
    for convolution in (tower.conv2d1, tower.conv2d2, tower.conv2d3):
        hidden = gelu(convolution(hidden))
    hidden = tower.conv_out(hidden.permute(0, 3, 1, 2).flatten(2)).float()  # the layers add to this, in fp32
    hidden = (
        (hidden + tower.positional_embedding(hidden.shape[1])).flatten(0, 1).index_select(0, audio.places)
    )
    bounds = torch.tensor(audio.window_bounds)  # on the CPU, where the attention reads them
    with using_frames(Frames.packed(audio.lengths)):
        for layer in tower.layers:
            (hidden,) = run_layer(layer, hidden, bounds)
    embedded: Tensor = network.model.multi_modal_projector(tower.ln_post(hidden))
    return embedded.float()


def _chunks(extractor: Any, example: Example, half_chunk: int) -> tuple[Tensor, Tensor]:
    """Log-mel values (chunks, bins, frames), and which frames are the clip's.

    One clip at a time: beside a longer one, the extractor fills its last chunk with other values, and the
    convolutions see them.
    """
    features = extractor(
        example.samples,
        sampling_rate=SAMPLE_RATE,
        padding=True,
        return_attention_mask=True,
        n_window=half_chunk,
    )
    mel, mask = features["input_features"][0], features["attention_mask"][0]
    if example.mask is not None:
        own = mel[:, : int(mask.sum())]
        own[torch.from_numpy(example.mask(*own.shape))] = own.mean()
    return mel.unflatten(1, (-1, 2 * half_chunk)).transpose(0, 1), mask.view(-1, 2 * half_chunk)
