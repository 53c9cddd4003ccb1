"""Connectionist temporal classification: a linear head on each frame, with a blank."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import ctc_loss, linear

from voicefit.models.ctc_search import best_path
from voicefit.models.decoding import DecodeOptions
from voicefit.models.framewise import Emission, FramewiseBatch, FramewiseModel
from voicefit.models.packing import Packing


class CtcModel(FramewiseModel):
    head: ClassVar[str]  # its path in the network

    def log_probabilities(self, states: Tensor) -> Tensor:
        """In fp32: the head is small, and its logits are too large for bf16's three digits."""
        head = self.network.get_submodule(self.head)
        return linear(states.float(), head.weight.flatten(1).float(), head.bias.float()).log_softmax(-1)

    def forward(self, batch: FramewiseBatch) -> Tensor:
        (states, packing), targets = self.encode_features(batch.features), batch.targets
        # On the CPU: CUDA's kernel sums gradients in no fixed order, so a resumed run would differ.
        frames = packing.pad(self.log_probabilities(states)).transpose(0, 1).cpu()
        labels = torch.tensor([label for target in targets for label in target], dtype=torch.long)
        lengths = (torch.tensor(packing.lengths), torch.tensor([len(target) for target in targets]))
        return ctc_loss(frames, labels, *lengths, self.alphabet.blank, reduction="none").to(states.device)

    def _frames_needed(self, labels: Sequence[int]) -> int:
        return len(labels) + sum(a == b for a, b in pairwise(labels))  # a blank parts each double letter

    def _symbol_tables(self) -> Sequence[str]:
        return (f"{self.head}.weight", f"{self.head}.bias")

    def _emit(
        self, states: Tensor, packing: Packing, options: Sequence[DecodeOptions]
    ) -> list[list[Emission]]:
        return [self._emit_clip(*clip) for clip in zip(states.split(packing.lengths), options, strict=True)]

    def _emit_clip(self, states: Tensor, options: DecodeOptions) -> list[Emission]:
        frames = self.log_probabilities(states).cpu()
        if options.beam_size > 1 or options.words:
            words = [self.alphabet.fit(word) for word in options.words]
            path = best_path(frames, self.alphabet, options.beam_size, words)
        else:
            path = frames.argmax(-1).tolist()
        chosen = frames[range(len(path)), path].tolist()
        emissions, start = [], 0
        for row, run in groupby(path):
            end = start + len(list(run))
            if row != self.alphabet.blank:
                emissions.append(Emission(row, start, end, max(chosen[start:end])))
            start = end
        return emissions
