"""What each family provides so that an adapted model can leave voicefit: stock checkpoints, and graphs."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import Tensor, nn

from voicefit.audio import SAMPLE_RATE, Samples
from voicefit.files import write_json
from voicefit.models.base import SpeechModel
from voicefit.models.checkpoints import Checkpoint

Model = TypeVar("Model", bound=SpeechModel)


@dataclass(frozen=True)
class Graph:
    """A module that takes and gives only tensors, and that can be traced once for inputs of any length."""

    module: nn.Module
    inputs: dict[str, Tensor]  # examples, in the order that the module takes them
    outputs: Sequence[str]
    free_axes: Mapping[str, Mapping[int, str]]  # for an input that has any: the name of each, by its number
    metadata: Mapping[str, object] = field(default_factory=dict)

    @classmethod
    def of_clip(cls, module: nn.Module, outputs: Sequence[str]) -> "Graph":
        """For a module whose one input is a clip's samples."""
        example = {"samples": torch.zeros(3 * SAMPLE_RATE + 123)}
        return cls(module, example, outputs, {"samples": {0: "samples"}})


@dataclass(frozen=True)
class Graphs:
    graphs: dict[str, Graph]
    decoding: dict[str, Any]  # what the runner must know to turn their outputs into text
    files: dict[str, str] = field(default_factory=dict)  # name: content


@dataclass(frozen=True)
class StockModel:
    """A checkpoint in stock Transformers, from a clip to its text."""

    greedily: Callable[[Samples, str | None], str]  # within voicefit's bounds, given the clip's language
    with_defaults: Callable[[Samples], str]


class Exporter(ABC, Generic[Model]):
    """`model` is a view in fp32 on the CPU, and `language` its adapter's."""

    has_graphs: ClassVar[bool] = False
    is_whisper: ClassVar[bool] = False

    def __init__(self, model: Model, checkpoint: Checkpoint, language: str | None) -> None:
        self.model, self.checkpoint, self.language = model, checkpoint, language

    @abstractmethod
    def save(self, merged: Mapping[str, Tensor], folder: Path) -> None:
        """Writes a Transformers checkpoint: the base, with `merged` in place of its own tensors."""

    @abstractmethod
    def open_stock(self, folder: Path) -> StockModel:
        """What `save` wrote."""

    def stock_notes(self) -> list[str]:
        """What a user of that checkpoint must know."""
        return []

    def graphs(self) -> Graphs:
        raise NotImplementedError

    def _stock(self, kind: Any, merged: Mapping[str, Tensor], **config: Any) -> Any:
        """Loaded anew: the model's own network has other classes, and lacks tensors that stock expects."""
        network, report = kind.from_pretrained(
            self.checkpoint.folder,
            dtype=torch.float32,
            weights_only=True,
            use_kernels=False,
            ignore_mismatched_sizes=True,  # a grown head, which `merged` holds
            output_loading_info=True,
            **config,
        )
        for name in report["missing_keys"]:  # never used, or about to be replaced
            network.get_parameter(name).data.zero_()
        for name, tensor in merged.items():
            parameter = network.get_parameter(name)
            parameter.data = tensor.detach().reshape(parameter.shape).contiguous()
        return network


def exporter_of(family: type[SpeechModel]) -> type[Exporter[Any]]:
    """The class `Family` has its `FamilyExporter` in the `export` module of its own package."""
    module = importlib.import_module(f"{family.__module__.rpartition('.')[0]}.export")
    names = (f"{each.__name__}Exporter" for each in family.__mro__)
    kind: type[Exporter[Any]] = next(getattr(module, name) for name in names if hasattr(module, name))
    return kind


def stock_pipeline(folder: Path) -> Any:
    import transformers  # the server imports this module, and has no use for it

    offline = {"use_kernels": False}
    return transformers.pipeline(
        "automatic-speech-recognition", str(folder), device="cpu", model_kwargs=offline
    )


def save_bpe_files(tokenizer: Any, folder: Path) -> None:
    """The files that Transformers 4 wrote beside tokenizer.json, and that other converters still read."""
    tokenizer.backend_tokenizer.model.save(str(folder))  # vocab.json and merges.txt
    listed = tokenizer.backend_tokenizer.get_vocab(with_added_tokens=False)
    added = {token: id_ for token, id_ in tokenizer.get_added_vocab().items() if token not in listed}
    write_json(folder / "added_tokens.json", added)
    write_json(folder / "special_tokens_map.json", tokenizer.special_tokens_map)


def plain_length(frames: Tensor) -> Tensor:
    """The same (frames, ...), with a length that the tracer knows by a name and not by its long formula.

    It works on that formula at every later operation, which would take minutes for a deep encoder.
    """
    count = torch.ones_like(frames.flatten(1)[:, 0], dtype=torch.long).sum().item()
    torch._check(count >= 2)  # spares the tracer its special cases; the graph runs on one frame too
    return frames[torch.arange(count)]
