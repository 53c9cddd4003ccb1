"""The Conformer of Gulati et al. (2020), newly initialised, with a CTC head over the training text's characters."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from torch import Tensor, nn
from transformers import (
    ParakeetCTCConfig,
    ParakeetEncoderConfig,
    ParakeetFeatureExtractor,
    ParakeetForCTC,
    ParakeetProcessor,
    ParakeetTokenizer,
)

from voicefit.errors import VoicefitError
from voicefit.files import atomic_folder
from voicefit.models.alphabet import NO_LETTERS, WORD_START
from voicefit.models.checkpoints import Checkpoint
from voicefit.models.compute import Compute
from voicefit.models.parakeet.model import ParakeetCtc
from voicefit.models.weights import identify, quietly
from voicefit.recipe import Window
from voicefit.tensors import as_os_error

_BLANK, _UNKNOWN = "<pad>", "<unk>"
# The spread of a layer's weights at the start, over the root of its number of inputs.
_GAINS = {
    "subsampling.layers": math.sqrt(2),
    "subsampling.linear": 5.0,
    **dict.fromkeys(("linear1", ".q_proj", ".k_proj", ".v_proj", "pointwise_conv1"), 1.0),
    "depthwise_conv": 0.5,
    "ctc_head": 2.0,
}
_RESIDUAL_SCALE = 3.0  # against the branches' outputs, so that the sound survives every block's closing norm


def encoder_config(layers: int, width: int, heads: int, convolution_module: bool = True) -> Any:
    config: Any = ParakeetEncoderConfig(
        num_hidden_layers=layers,
        hidden_size=width,
        num_attention_heads=heads,
        intermediate_size=4 * width,
        conv_kernel_size=31,  # the paper's 32 has no centre
        subsampling_factor=4,
        subsampling_conv_channels=width,
        layerdrop=0.0,
        scale_input=False,
    )
    config.convolution_module = convolution_module
    return config


class Conformer(ParakeetCtc):
    """Unlike a pretrained base it trains with dropout and batch statistics, and its weights stay in fp32."""

    family = "conformer"
    can_decode = False  # only a view is ever trained

    @classmethod
    def new(cls, name: str, config: Any, texts: Sequence[str], compute: Compute, seed: int) -> Self:
        characters = NO_LETTERS.missing(texts)
        if not characters:
            raise VoicefitError(f"{name} takes its alphabet from the training text, which has no words.")
        tokenizer = _character_tokenizer(characters)
        whole = ParakeetCTCConfig(encoder_config=config, vocab_size=len(tokenizer), pad_token_id=0)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            network: Any = ParakeetForCTC(whole)
            _initialize(network)
        identity = identify(network, Checkpoint(name, None, Path(name)), cls.family)
        model = cls(network, identity, compute, ParakeetFeatureExtractor(), tokenizer)
        network.eval().requires_grad_(False).to(compute.device)
        for parameter_name, parameter in network.named_parameters():
            if model.part_of(parameter_name) is None:
                parameter.zero_()
        return model

    def vocabulary_for(self, texts: Sequence[str]) -> None:
        """Its alphabet was made for its training text, and is saved with its weights."""

    def view(self, window: Window | None = None, vocabulary: tuple[str, ...] | None = None) -> Self:
        view = super().view(window, vocabulary)
        view.can_decode = True
        for module in view.network.modules():
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, buffer.clone())
        return view

    def trained_buffers(self) -> dict[str, Tensor]:
        return {name: buffer for name, buffer in self.network.named_buffers() if ".conv.norm." in name}

    def set_training(self, training: bool) -> None:
        self.network.train(training)

    def save(self, folder: Path) -> None:
        processor = ParakeetProcessor(self.extractor, self.tokenizer, decoder_type="ctc")
        with atomic_folder(folder) as scratch, as_os_error(), quietly():
            self.network.save_pretrained(scratch)
            processor.save_pretrained(scratch)


def _initialize(network: Any) -> None:
    """Transformers draws every weight at 0.02, and Adam's first steps then swamp the sound with a constant.

    Here each layer passes its input on at full strength; only the last of each branch stays small.
    """
    for name, weight in network.named_parameters():
        for part, gain in _GAINS.items():
            if part in name and name.endswith("weight"):
                nn.init.normal_(weight, std=gain / math.sqrt(weight[0].numel()))
    for layer in network.encoder.layers[:-1]:
        nn.init.constant_(layer.norm_out.weight, _RESIDUAL_SCALE)


def _character_tokenizer(characters: Sequence[str]) -> Any:
    rows = {token: row for row, token in enumerate([_BLANK, _UNKNOWN, WORD_START, *characters])}
    tokenizer = Tokenizer(models.BPE(rows, [], unk_token=_UNKNOWN))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    tokenizer.decoder = decoders.Metaspace(prepend_scheme="never")
    return ParakeetTokenizer(tokenizer_object=tokenizer, pad_token=_BLANK, unk_token=_UNKNOWN)
