"""The token-and-duration transducer: each step writes a symbol, or none, and says how many frames to skip."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import regex
import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from transformers import ParakeetForTDT

from voicefit.errors import VoicefitError
from voicefit.models.batching import DecodeRequest
from voicefit.models.checkpoints import Checkpoint
from voicefit.models.compute import Compute, to_device
from voicefit.models.decoding import DecodeOptions, DecoderInfo
from voicefit.models.framewise import Emission, FramewiseBatch
from voicefit.models.languages import PARAKEET_LANGUAGES
from voicefit.models.packed_linear import PackedLinear
from voicefit.models.packing import Packing
from voicefit.models.parakeet.model import Parakeet
from voicefit.models.parakeet.tdt_loss import cell_scores, lattice_losses
from voicefit.models.parakeet.tdt_search import beam_search, greedy_search
from voicefit.store.card import BaseIdentity

_BEAM_SIZE = 4  # by default, and the least for a word list: a word has to stay in the beam until it is whole
_CYRILLIC = regex.compile(r"\p{Cyrillic}")
_NEVER_CYRILLIC = PARAKEET_LANGUAGES - {"bg", "ru", "uk"}
_BANNED = -1e4  # as a logit


class ParakeetTdt(Parakeet):
    stock = ParakeetForTDT
    int8_replaces = ("fp32",)  # bf16 is nearly as fast, and takes less memory

    def __init__(
        self, network: Any, identity: BaseIdentity, compute: Compute, extractor: Any, tokenizer: Any
    ) -> None:
        super().__init__(network, identity, compute, extractor, tokenizer)
        self.durations: Sequence[int] = network.config.durations
        self.max_symbols_per_frame: int = network.config.max_symbols_per_step
        self._cyrillic_rows = torch.tensor(
            [row for row, s in enumerate(self.alphabet.own) if _CYRILLIC.search(s)], dtype=torch.long
        )
        network.decoder.cells = nn.ModuleList(
            _LstmCell(own, compute) for own in network.decoder.lstm.all_weights
        )

    @classmethod
    def check_checkpoint(cls, checkpoint: Checkpoint) -> None:
        if not {0, 1} <= set(checkpoint.config.get("durations", (0, 1))):
            raise VoicefitError(
                f"The base {checkpoint.name} cannot step by 0 frames and by 1, so some texts have no "
                "alignment to train on. Choose a TDT checkpoint whose durations include both."
            )

    @property
    def info(self) -> DecoderInfo:
        return replace(super().info, default_beam_size=_BEAM_SIZE)

    def batch_key(self, request: DecodeRequest) -> Hashable:
        return super().batch_key(request), _is_greedy(request.options)

    def set_training(self, training: bool) -> None:
        """The LSTM has no dropout, but cuDNN has no backward pass otherwise."""
        self.network.decoder.lstm.train(training)

    def forward(self, batch: FramewiseBatch) -> Tensor:
        network, blank, counts = self.network, self.alphabet.blank, [len(target) for target in batch.targets]
        states, packing = self.encode_features(batch.features)
        padded = [[blank, *target, *[blank] * (max(counts) + 1 - len(target))] for target in batch.targets]
        rows = to_device(padded, states.device)
        lstm_states, _ = network.decoder.lstm(network.decoder.embedding(rows[:, :-1]))
        wanted = pad(rows[:, 1:, None], (0, 1), value=blank)  # after each label: the next one, and the blank
        with self.compute.autocast():
            encoded = network.encoder_projector(states).split(packing.lengths)
            predicted = network.decoder.decoder_projector(lstm_states)
        head, durations, lattices = network.joint.head, network.config.durations, []
        for frames, predictions, symbols, count in zip(encoded, predicted, wanted, counts, strict=True):
            hidden = network.joint.activation(frames[:, None] + predictions[: count + 1]).flatten(0, 1)
            own = symbols[: count + 1].repeat(len(frames), 1)
            scores = cell_scores(hidden, own, head.weight, head.bias, len(durations))
            lattices.append(pad(scores.unflatten(0, (len(frames), -1)), (0, 0, 0, max(counts) - count)))
        return lattice_losses(pad_sequence(lattices, batch_first=True), packing.lengths, counts, durations)

    def predict(self, rows: Tensor, memory: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """One step of the prediction network. `memory` is (hypotheses, layers, hidden and cell, width)."""
        decoder = self.network.decoder
        hidden, states = decoder.embedding(rows), []
        if memory is None:
            memory = hidden.new_zeros(len(rows), len(decoder.cells), 2, hidden.shape[1])
        for layer, cell in enumerate(decoder.cells):
            states.append(cell(hidden, memory[:, layer]))
            hidden = states[-1][:, 0]
        with self.compute.autocast():
            return decoder.decoder_projector(hidden), torch.stack(states, 1)

    def join(self, frames: Tensor, predicted: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of the symbols, and of the durations."""
        with self.compute.autocast():
            logits = self.network.joint(predicted, frames).float()
        return logits[..., : len(self.alphabet.symbols)], logits[..., len(self.alphabet.symbols) :]

    def symbol_bias(self, options: DecodeOptions) -> Tensor:
        """Added to the symbols' logits. The multilingual base takes no language, and hears Russian in an accent."""
        bias = torch.zeros(len(self.alphabet.symbols))
        if options.language in _NEVER_CYRILLIC and not _CYRILLIC.search("".join(options.words)):
            bias[self._cyrillic_rows] = _BANNED
        return bias

    def _frames_needed(self, labels: Sequence[int]) -> int:
        return math.ceil(len(labels) / self.max_symbols_per_frame)

    def _symbol_tables(self) -> Sequence[str]:
        return ("joint.head.weight", "joint.head.bias", "decoder.embedding.weight")

    def _emit(
        self, states: Tensor, packing: Packing, options: Sequence[DecodeOptions]
    ) -> list[list[Emission]]:
        with self.compute.autocast():
            clips = self.network.encoder_projector(states).split(packing.lengths)
        biases = to_device(torch.stack([self.symbol_bias(each) for each in options]), states.device)
        if _is_greedy(options[0]):
            return greedy_search(self, clips, biases)
        return beam_search(self, clips, biases, [self._for_beam(each) for each in options])

    def _for_beam(self, options: DecodeOptions) -> DecodeOptions:
        words = tuple(filter(self.alphabet.fit, options.words))  # less those that are only marks
        width = max(options.beam_size, _BEAM_SIZE if words else 1)
        return replace(options, beam_size=width, words=words)


class _LstmCell(nn.Module):
    """One step of a layer of the LSTM, on the same weights. nn.LSTM would lay them out again for every step."""

    def __init__(self, weights: Sequence[nn.Parameter], compute: Compute) -> None:
        super().__init__()
        of_input, of_hidden, input_bias, hidden_bias = weights
        self.of_input = PackedLinear(of_input, input_bias, replace(compute, dtype=of_input.dtype))
        self.of_hidden = PackedLinear(of_hidden, hidden_bias, replace(compute, dtype=of_hidden.dtype))

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        entering, staying, new, leaving = (self.of_input(x) + self.of_hidden(state[:, 0])).chunk(4, 1)
        cell = staying.sigmoid() * state[:, 1] + entering.sigmoid() * new.tanh()
        return torch.stack([leaving.sigmoid() * cell.tanh(), cell], 1)


def _is_greedy(options: DecodeOptions) -> bool:
    return options.beam_size == 1 and not options.words
