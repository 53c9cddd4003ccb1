"""wav2vec2, HuBERT and WavLM as a `SpeechModel`."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from transformers import AutoModelForCTC, Wav2Vec2CTCTokenizer, Wav2Vec2FeatureExtractor

from voicefit.adapter_targets import Part, Role, Site
from voicefit.audio import SAMPLE_RATE
from voicefit.errors import VoicefitError
from voicefit.models.alphabet import NO_LETTERS, Alphabet
from voicefit.models.base import find_sites
from voicefit.models.checkpoints import Checkpoint
from voicefit.models.compute import Compute
from voicefit.models.ctc import CtcModel
from voicefit.models.decoding import DecodeOptions
from voicefit.models.framewise import Features
from voicefit.models.packed_linear import pack_linears
from voicefit.models.packing import Packing
from voicefit.models.trainable import Example
from voicefit.models.wav2vec2 import encoder
from voicefit.models.weights import freeze, identify, load_network, quietly, reading
from voicefit.text.languages import language_code, spelling_in

_ROLES: dict[str, Role] = {
    "attention.q_proj": "query",
    "attention.k_proj": "key",
    "attention.v_proj": "value",
    "attention.out_proj": "output",
    "feed_forward.intermediate_dense": "feed-forward",
    "feed_forward.output_dense": "feed-forward",
}
_MASK_EMBEDDING = "masked_spec_embed"  # of the built-in SpecAugment, which is never used; often absent
_NEVER_TRAINED = (".feature_extractor.", ".pos_conv_embed.", _MASK_EMBEDDING)


class Wav2Vec2(CtcModel):
    family = "wav2vec2"
    head = "lm_head"

    _normalize: bool

    @classmethod
    def check_checkpoint(cls, checkpoint: Checkpoint) -> None:
        if checkpoint.config.get("add_adapter"):
            raise VoicefitError(
                f"The base {checkpoint.name} shortens its output for a translation decoder (add_adapter), "
                "which voicefit cannot run. Choose a CTC checkpoint, or the encoder that this was made from."
            )

    @classmethod
    def load(cls, checkpoint: Checkpoint, compute: Compute) -> Self:
        head = (f"{cls.head}.weight", f"{cls.head}.bias")
        network, lacking = load_network(AutoModelForCTC, checkpoint, may_lack=(_MASK_EMBEDDING, *head))
        unused = lacking | {f"{network.base_model_prefix}.{_MASK_EMBEDDING}"}
        model = cls(network, identify(network, checkpoint, cls.family, leave_out=unused), compute)
        model.can_decode = lacking.isdisjoint(head)
        with reading(checkpoint), quietly():
            extractor = Wav2Vec2FeatureExtractor.from_pretrained(checkpoint.folder)
            if extractor.sampling_rate != SAMPLE_RATE:
                raise ValueError(f"it takes audio at {extractor.sampling_rate} Hz, not {SAMPLE_RATE}.")
            if model.can_decode:
                tokenizer = _read_tokenizer(checkpoint)
                model.alphabet = _read_alphabet(checkpoint, tokenizer, network.config)
                model.language = tokenizer.target_lang and language_code(tokenizer.target_lang)
            else:
                model.alphabet = NO_LETTERS
                network.lm_head = torch.nn.Linear(network.config.hidden_size, len(model.alphabet.own))
        model._normalize = extractor.do_normalize
        model.frames_per_s = SAMPLE_RATE / math.prod(network.config.conv_stride)
        encoder.rebuild(network.base_model)
        freeze(network, compute)
        pack_linears(network, compute)
        return model

    def sites(self) -> list[Site]:
        layers = f"{self.network.base_model_prefix}.encoder.layers"
        return list(find_sites(self.network, layers, "encoder", self.network.config.hidden_size, _ROLES))

    def part_of(self, parameter: str) -> Part | None:
        return None if any(name in parameter for name in _NEVER_TRAINED) else "encoder"

    def check_options(self, options: DecodeOptions) -> None:
        """MMS has weights for each language, and a checkpoint holds one set. An adapter may have taught it more."""
        asked, is_base = options.language, self.network is self.frozen_network
        if is_base and asked and self.language and not spelling_in([self.language], asked):
            raise VoicefitError(
                f"The base {self.identity.public_name} holds MMS's weights for the language {self.language!r}, not for "
                f"{asked!r}. Save a copy with that language's weights, and give its folder as --base: "
                'see "MMS" in docs/methods.md.'
            )
        super().check_options(options)

    def frame_count(self, samples: int) -> int:
        config = self.network.config
        return 1 + max(0, samples - encoder.shortest_clip(config)) // int(math.prod(config.conv_stride))

    def waveform(self, samples: Tensor) -> Tensor:
        return encoder.waveform(self.network.config, samples, self._normalize)

    def features(self, example: Example) -> Features:
        wave = self.waveform(torch.tensor(example.samples))
        if example.mask is None:
            return Features(wave)
        frames = 2 * self.frame_count(len(example.samples))  # masks are drawn in frames of 10 ms
        return Features(
            wave, torch.from_numpy(example.mask(self.network.config.hidden_size, frames)[:, ::2].T)
        )

    def encode_features(self, clips: Sequence[Features]) -> tuple[Tensor, Packing]:
        body = self.network.base_model
        with self.compute.autocast():
            extracted = [encoder.extract(body, clip.values) for clip in clips]
            return encoder.encode(body, extracted, [clip.mask for clip in clips])


def _read_tokenizer(checkpoint: Checkpoint) -> Any:
    if not (checkpoint.folder / "vocab.json").is_file():
        raise ValueError("it has no vocab.json.")
    return Wav2Vec2CTCTokenizer.from_pretrained(checkpoint.folder)


def _read_alphabet(checkpoint: Checkpoint, tokenizer: Any, config: Any) -> Alphabet:
    rows = config.vocab_size
    alphabet = Alphabet.of_tokenizer(tokenizer, rows, config.pad_token_id)
    if sum(len(symbol) > 1 for symbol in alphabet.own) > rows / 4:
        raise VoicefitError(
            f"The base {checkpoint.name} writes phonemes or subwords, and voicefit trains this family on "
            "characters. Choose a checkpoint that writes characters, or one with no head."
        )
    return alphabet
