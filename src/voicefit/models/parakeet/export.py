"""Parakeet outside voicefit."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from torch import Tensor, nn
from transformers import ParakeetProcessor

from voicefit.models.decoding import DecodeOptions
from voicefit.models.export import Graphs, plain_length
from voicefit.models.framewise_export import FramewiseExporter
from voicefit.models.packing import Packing
from voicefit.models.parakeet.encoder import run_layers
from voicefit.models.parakeet.model import Parakeet, ParakeetCtc
from voicefit.models.parakeet.tdt import ParakeetTdt
from voicefit.models.parakeet.tdt_graphs import transducer_graphs

Model = TypeVar("Model", bound=Parakeet)


class _ParakeetExporter(FramewiseExporter[Model]):
    decoder_type: ClassVar[str]
    has_graphs = True

    def save(self, merged: Mapping[str, Tensor], folder: Path) -> None:
        alphabet = self.model.alphabet
        network = self._stock(self.model.stock, merged, vocab_size=len(alphabet.symbols))
        if banned := network.generation_config.suppress_tokens:  # a transducer's durations follow its symbols
            network.generation_config.suppress_tokens = [
                row + len(alphabet.added) * (row >= len(alphabet.own)) for row in banned
            ] + self._suppressed()
        network.save_pretrained(folder)
        tokenizer = copy.deepcopy(self.model.tokenizer)
        if alphabet.added:
            tokenizer.add_tokens([f"<unused{row}>" for row in range(len(tokenizer), len(alphabet.own))])
            tokenizer.add_tokens(list(alphabet.added))
        self._require_same_symbols(tokenizer)
        tokenizer.clean_up_tokenization_spaces = False
        ParakeetProcessor(self.model.extractor, tokenizer, decoder_type=self.decoder_type).save_pretrained(
            folder
        )

    def _flatten_pointwise(self) -> None:
        """ONNX Runtime's quantiser passes over a weight that the graph reshapes."""
        for layer in self.model.network.encoder.layers:
            for linear in (layer.conv.pointwise_conv1, layer.conv.pointwise_conv2):
                linear.weight = nn.Parameter(linear.weight.flatten(1), requires_grad=False)

    def _suppressed(self) -> list[int]:
        """The rows that voicefit never writes in the adapter's language."""
        return []


class ParakeetCtcExporter(_ParakeetExporter[ParakeetCtc]):
    decoder_type = "ctc"

    def graphs(self) -> Graphs:
        self._flatten_pointwise()
        return self._ctc_graphs(_Graph(self.model))


class ParakeetTdtExporter(_ParakeetExporter[ParakeetTdt]):
    decoder_type = "tdt"

    def graphs(self) -> Graphs:
        self._flatten_pointwise()
        return transducer_graphs(self.model, self.language)

    def _suppressed(self) -> list[int]:
        return self.model.symbol_bias(DecodeOptions(self.language)).nonzero()[:, 0].tolist()

    def _search(self, samples: int) -> dict[str, Any]:
        steps = self.model.frame_count(samples) * self.model.max_symbols_per_frame
        return {"max_new_tokens": steps}


class _Graph(nn.Module):
    """(samples,) to (frames, symbols)."""

    def __init__(self, model: ParakeetCtc) -> None:
        super().__init__()
        self.network, self.log_mel, self._model = model.network, model.log_mel, model

    def forward(self, samples: Tensor) -> Tensor:
        encoder = self.network.encoder
        rows = plain_length(encoder.subsampling(self.log_mel(samples)[None])[0])
        return self._model.log_probabilities(run_layers(encoder, rows, Packing([rows.shape[0]], rows.device)))
