"""A transducer's ONNX graphs, under the names of files, inputs and outputs that onnx-asr and sherpa-onnx expect."""

import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from voicefit.errors import VoicefitError
from voicefit.models.alphabet import WORD_START
from voicefit.models.decoding import DecodeOptions
from voicefit.models.export import Graph, Graphs, plain_length
from voicefit.models.packing import PaddedBatch
from voicefit.models.parakeet.encoder import FEWEST_FEATURES, run_layers, subsampled
from voicefit.models.parakeet.tdt import ParakeetTdt

_MEL_BINS = (80, 128)  # both runtimes compute the features themselves
_BLANK = "<blk>"


def transducer_graphs(model: ParakeetTdt, language: str | None) -> Graphs:
    config, bins = model.network.config, model.extractor.feature_size
    if bins not in _MEL_BINS:
        raise VoicefitError(
            f"{model.identity.public_name} has {bins} mel bins, and onnx-asr computes only 80 or 128. "
            "Use --to transformers."
        )
    steps, factor = _Steps(model, language), config.encoder_config.subsampling_factor
    layers, width = config.num_decoder_layers, config.decoder_hidden_size
    metadata = {  # sherpa-onnx's
        "model_type": "EncDecRNNTBPEModel",
        "url": "tdt",  # it looks for these letters here
        "vocab_size": len(steps.symbols),
        "normalize_type": "per_feature",
        "feat_dim": bins,
        "subsampling_factor": factor,
        "pred_rnn_layers": layers,
        "pred_hidden": width,
    }
    encoder = Graph(
        _Encoder(model),
        {"audio_signal": torch.zeros(3, bins, 301), "length": torch.tensor([301, 200, 100])},
        ["outputs", "encoded_lengths"],
        {"audio_signal": {0: "clips", 2: "frames"}, "length": {0: "clips"}},
        metadata,
    )
    frame, predicted = (
        {"encoder_outputs": torch.zeros(1, width, 1)},
        {"decoder_outputs": torch.zeros(1, width, 1)},
    )
    last = {
        "targets": torch.zeros(1, 1, dtype=torch.int32),
        "target_length": torch.ones(1, dtype=torch.int32),
        **{f"input_states_{number}": torch.zeros(layers, 1, width) for number in (1, 2)},
    }
    following = ["prednet_lengths", "output_states_1", "output_states_2"]
    graphs = {
        "encoder-model": encoder,
        "decoder_joint-model": Graph(_Call(steps, _Steps.forward), frame | last, ["outputs", *following], {}),
        "decoder": Graph(_Call(steps, _Steps.predict), last, ["outputs", *following], {}),
        "joiner": Graph(_Call(steps, _Steps.join), frame | predicted, ["outputs"], {}),
    }
    settings = {  # onnx-asr's
        "model_type": "nemo-conformer-tdt",
        "features_size": bins,
        "subsampling_factor": factor,
        "max_tokens_per_step": model.max_symbols_per_frame,
    }
    # sherpa-onnx takes no empty symbol.
    named = [symbol or f"<{row}>" for row, symbol in enumerate(steps.symbols)]
    files = {
        "config.json": json.dumps(settings),
        "vocab.txt": _table(steps.symbols),
        "tokens.txt": _table(named),
    }
    return Graphs(graphs, {"kind": "tdt"}, files)


def _table(symbols: list[str]) -> str:
    return "".join(
        f"{symbol.replace(' ', WORD_START)} {row}\n" for row, symbol in enumerate([*symbols, _BLANK])
    )


class _Encoder(nn.Module):
    """(clips, bins, frames) and each clip's length, to (clips, width, fewer frames) and their lengths."""

    def __init__(self, model: ParakeetTdt) -> None:
        super().__init__()
        self.encoder, self.projector = model.network.encoder, model.network.encoder_projector

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        mels = pad(features, (0, torch.sym_max(0, FEWEST_FEATURES - features.shape[2]))).mT
        frames, padded_lengths = torch.arange(mels.shape[1]), lengths.clamp(min=FEWEST_FEATURES)
        mels = torch.where((frames < lengths[:, None])[..., None], mels, 0.0)
        hidden = self.encoder.subsampling(mels, frames < padded_lengths[:, None])
        hidden = plain_length(hidden.transpose(0, 1)).transpose(0, 1)
        counts = subsampled(self.encoder.config, padded_lengths)
        batch = PaddedBatch(torch.arange(hidden.shape[1]) < counts[:, None])
        return batch.pad(self.projector(run_layers(self.encoder, batch.unpad(hidden), batch))).mT, counts


class _Steps(nn.Module):
    """One step for one hypothesis. In both runtimes the blank is the last symbol, and a duration is its index."""

    rows: Tensor  # the model's row for each of the runtimes' symbols
    columns: Tensor  # the same for each of their durations
    bias: Tensor

    def __init__(self, model: ParakeetTdt, language: str | None) -> None:
        super().__init__()
        self.decoder, self.joint, self._model = model.network.decoder, model.network.joint, model
        alphabet, durations = model.alphabet, list(model.durations)
        rows = [row for row in range(len(alphabet.symbols)) if row != alphabet.blank]
        self.symbols = [alphabet.symbols[row] for row in rows]
        self.register_buffer("rows", torch.tensor([*rows, alphabet.blank]))
        # A duration that the model lacks repeats the one before it, and the first of equal logits wins.
        own = (max(each for each in durations if each <= step) for step in range(max(durations) + 1))
        self.register_buffer("columns", torch.tensor([durations.index(each) for each in own]))
        self.register_buffer("bias", model.symbol_bias(DecodeOptions(language)))

    def predict(self, targets: Tensor, length: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
        memory = torch.stack([hidden, cell]).permute(2, 1, 0, 3)
        predicted, memory = self._model.predict(self.rows[targets[:, 0].long()], memory)
        return predicted[..., None], length + 0, *memory.permute(2, 1, 0, 3).unbind()

    def join(self, frame: Tensor, predicted: Tensor) -> Tensor:
        symbols, durations = self._model.join(frame[..., 0], predicted[..., 0])
        return torch.cat([(symbols + self.bias)[:, self.rows], durations[:, self.columns]], 1)[:, None, None]

    def forward(self, frame: Tensor, *last: Tensor) -> tuple[Tensor, ...]:
        predicted, *following = self.predict(*last)
        return self.join(frame, predicted), *following


class _Call(nn.Module):
    """A method of a module, as the `forward` that a tracer wants."""

    def __init__(self, module: nn.Module, method: Callable[..., Any]) -> None:
        super().__init__()
        self.module, self._method = module, method

    def forward(self, *inputs: Tensor) -> Any:
        return self._method(self.module, *inputs)
