"""What the CTC and transducer families share when they leave voicefit."""

from pathlib import Path
from typing import Any, TypeVar

from torch import nn

from voicefit.audio import Samples
from voicefit.errors import VoicefitError, some
from voicefit.models.alphabet import Alphabet
from voicefit.models.export import Exporter, Graph, Graphs, StockModel, stock_pipeline
from voicefit.models.framewise import FramewiseModel

Model = TypeVar("Model", bound=FramewiseModel)


class FramewiseExporter(Exporter[Model]):
    def open_stock(self, folder: Path) -> StockModel:
        pipeline, symbols = stock_pipeline(folder), self.model.alphabet.symbols
        # The pipeline spells out control tokens such as <unk>, which voicefit leaves out.
        controls = pipeline.tokenizer.convert_ids_to_tokens([row for row, s in enumerate(symbols) if not s])

        def greedily(clip: Samples, language: str | None) -> str:
            text: str = pipeline(clip, **self._search(len(clip)))["text"]
            for control in filter(None, controls):
                text = text.replace(control, "").replace(control.lower(), "")
            return text

        return StockModel(greedily, lambda clip: str(pipeline(clip)["text"]))

    def _search(self, samples: int) -> dict[str, Any]:
        """The pipeline's arguments for a clip of this length."""
        return {}

    def _require_same_symbols(self, tokenizer: Any) -> None:
        """Sample clips may hold none of the new characters, so every row is checked here."""
        own = self.model.alphabet
        written = Alphabet.of_tokenizer(tokenizer, len(own.symbols), own.blank).symbols
        if lost := [repr(ours) for ours, theirs in zip(own.symbols, written, strict=True) if ours != theirs]:
            raise VoicefitError(
                f"The tokenizer of {self.checkpoint.name} has no place for the adapter's {some(lost)}. "
                "Use the adapter in voicefit, or try --to onnx."
            )

    def _ctc_graphs(self, module: nn.Module) -> Graphs:
        graph = Graph.of_clip(module, ["log_probabilities"])
        alphabet = self.model.alphabet
        return Graphs({"model": graph}, {"kind": "ctc", "blank": alphabet.blank, "symbols": alphabet.symbols})
