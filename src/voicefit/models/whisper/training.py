"""Whisper's training batch, and the teacher-forced pass over it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from voicefit.models.trainable import Batch, Example, Labels
from voicefit.models.whisper.decoder import Memory, audio_keys, run_decoder
from voicefit.models.whisper.encoder import Encoded, MelFeatures
from voicefit.models.whisper.layers import KeysValues
from voicefit.models.whisper.tokens import WhisperTokens

_MOST_ABSORBED_TOKENS = 40  # in a row; with more, projecting the audio is the smaller job
_PROBE = 256.0  # large, so that in bf16 a layer's bias does not round its weights away
_TEXTS_AT_ONCE = 10  # their logits then stay small enough for the allocator to reuse


@dataclass(frozen=True)
class WhisperBatch(Batch):
    features: tuple[MelFeatures, ...]
    windows: tuple[int, ...]  # positions that the encoder computes for each clip
    inputs: Tensor  # (clips, tokens): each prompt and text, padded on the right
    places: Tensor  # (labels,): where each label is predicted, among the flattened inputs
    labels: Labels

    @classmethod
    def of(
        cls,
        examples: Sequence[Example],
        features: Sequence[MelFeatures],
        windows: Sequence[int],
        tokens: WhisperTokens,
    ) -> Self:
        prompts = [tokens.prompt(example.language) for example in examples]
        texts = [tokens.encode(example.text) for example in examples]
        rows = [torch.tensor(prompt + text) for prompt, text in zip(prompts, texts, strict=True)]
        inputs = pad_sequence(rows, batch_first=True)
        positions, lengths = torch.arange(inputs.shape[1]), torch.tensor([len(row) for row in rows])
        labelled = (positions >= len(prompts[0]) - 1) & (positions < lengths[:, None])
        labels = Labels.of([[*text, tokens.end] for text in texts])
        return cls(tuple(features), tuple(windows), inputs, labelled.flatten().nonzero()[:, 0], labels)

    def for_teacher(self) -> Self:
        """The base loops on a cut window."""
        return replace(self, features=tuple(replace(clip, cut=False) for clip in self.features))


def label_logits(network: Any, encoded: Encoded, batch: WhisperBatch) -> Tensor:
    decoder = network.model.decoder
    hidden, _ = run_decoder(
        decoder, batch.inputs, _memories(decoder, encoded, batch.inputs.shape[1]), encoded.bias
    )
    logits: Tensor = network.proj_out(hidden.flatten(0, 1).index_select(0, batch.places))
    return logits


def _memories(decoder: Any, encoded: Encoded, tokens: int) -> Sequence[Memory]:
    states = encoded.states
    clips, positions, width = states.shape
    if not states.is_cpu or tokens > _MOST_ABSORBED_TOKENS or clips * positions < width:
        return audio_keys(decoder, encoded)
    if encoded.silence is not None:
        states = torch.cat([states, encoded.silence.expand(clips, -1, -1)], 1)
    probe = _PROBE * torch.eye(width + 1, width, dtype=states.dtype)
    attentions = [layer.encoder_attn for layer in decoder.layers]
    return [
        _Absorbed(states, _affine(each.k_proj, probe)[0], *_affine(each.v_proj, probe)) for each in attentions
    ]


def _affine(projection: nn.Module, probe: Tensor) -> tuple[Tensor, Tensor]:
    """The (inputs, outputs) matrix and the bias of a projection, with whatever method is on it."""
    outputs, bias = projection(probe).split([len(probe) - 1, 1])
    return (outputs - bias) / _PROBE, bias


@dataclass(frozen=True)
class _Absorbed:
    """Cross-attention that never projects the audio, which has many times more positions than a text has tokens.

    A query takes the keys' matrix instead, since q . (W x) = (W' q) . x, and the values' matrix is applied after
    the mixing. This is the "weight absorption" of latent attention.
    """

    states: Tensor  # (clips, positions, width)
    keys: Tensor  # their matrix. The softmax would cancel a bias
    values: Tensor
    value_bias: Tensor

    def attend(self, queries: Tensor, bias: Tensor | None) -> Tensor:
        heads, states = queries.shape[1], self.states[:, None]
        keys, values = (matrix.unflatten(1, (heads, -1)) for matrix in (self.keys, self.values))
        # The factor makes up for `attend`, which scales by the whole width.
        wide = torch.einsum("chtn,whn->chtw", queries * heads**0.5, keys)
        mixed = KeysValues(states, states).attend(wide.flatten(1, 2)[:, None], bias).view(wide.shape)
        return torch.einsum("chtw,whn->cthn", mixed, values).flatten(2) + self.value_bias


def text_losses(network: Any, encoded: Encoded, examples: Sequence[Example], tokens: WhisperTokens) -> Tensor:
    """Of examples that all have the one clip that was encoded."""
    decoder, losses = network.model.decoder, []
    audio = audio_keys(decoder, encoded)
    for start in range(0, len(examples), _TEXTS_AT_ONCE):
        batch = WhisperBatch.of(examples[start : start + _TEXTS_AT_ONCE], (), (), tokens).to(
            encoded.states.device
        )
        shape = (len(batch.inputs), -1, -1, -1)
        shared = [KeysValues(layer.keys.expand(shape), layer.values.expand(shape)) for layer in audio]
        hidden, _ = run_decoder(decoder, batch.inputs, shared, encoded.bias)
        losses.append(batch.labels.losses(network.proj_out(hidden.flatten(0, 1)[batch.places])))
    return torch.cat(losses)
