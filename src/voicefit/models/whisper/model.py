"""Whisper as a `SpeechModel`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from voicefit.adapter_targets import LowRankUpdate, Part, Role, Site
from voicefit.audio import Samples
from voicefit.models.base import SpeechModel, find_sites
from voicefit.models.batching import DecodeRequest, RunningBatch
from voicefit.models.checkpoints import Checkpoint
from voicefit.models.compute import Compute
from voicefit.models.decoding import DecodeOptions, DecoderInfo
from voicefit.models.packed_linear import PackedLinear, pack_linears
from voicefit.models.trainable import Example
from voicefit.models.weights import freeze, identify, reading
from voicefit.models.whisper import encoder
from voicefit.models.whisper.cache import EncodedClip, Updates
from voicefit.models.whisper.decoding import TokenBatch
from voicefit.models.whisper.network import WhisperNetwork
from voicefit.models.whisper.tokens import WhisperTokens, read_tokenizer
from voicefit.models.whisper.training import WhisperBatch, label_logits, text_losses
from voicefit.recipe import Window

_ATTENTION: dict[str, Role] = {"q_proj": "query", "k_proj": "key", "v_proj": "value", "out_proj": "output"}
_ENCODER_ROLES: dict[str, Role] = {
    **{f"self_attn.{name}": role for name, role in _ATTENTION.items()},
    "fc1": "feed-forward",
    "fc2": "feed-forward",
}
_DECODER_ROLES = _ENCODER_ROLES | {f"encoder_attn.{name}": role for name, role in _ATTENTION.items()}
_ON_AUDIO = ("encoder_attn.k_proj", "encoder_attn.v_proj")  # a clip's own view applies these, once
_MIXED_RANK = 64  # every row of a mixed batch pays for its highest rank
_LEAST_INT8_STEP = 2**20  # weights; on a decoder step's few rows, a smaller matrix is quicker in bf16
_ENCODED_AT_ONCE = 1024  # positions
_BATCH_CLIPS = 32
_BATCH_ROWS = 96  # hypotheses
_BATCH_BYTES = 2**30  # of keys and values held at once
_POSITIONS_PER_TOKEN = 8  # of the encoder, in fast speech


class Whisper(SpeechModel):
    family = "whisper"
    has_decoder = True
    has_absolute_positions = True
    int8_replaces = ("bf16", "fp32")
    refresh_steps = 15

    network: Any
    tokens: WhisperTokens
    log_mel: encoder.LogMel
    _silence: encoder.Silence | None = None

    @classmethod
    def check_window(cls, base: str) -> None:
        pass

    @classmethod
    def load(cls, checkpoint: Checkpoint, compute: Compute) -> Self:
        network: Any = WhisperNetwork(checkpoint, compute.dtype)
        model = cls(network, identify(network, checkpoint, cls.family), compute)
        with reading(checkpoint):
            tokenizer, name = read_tokenizer(checkpoint), model.identity.public_name
            model.tokens = WhisperTokens(tokenizer, network.generation_config, network.config, name)
            model.language = model.tokens.own_language(checkpoint)
        model.log_mel = encoder.LogMel(network.config.num_mel_bins)
        freeze(network, compute)
        for path, layer in list(network.named_modules()):
            if path.endswith(_ON_AUDIO):  # which has many rows, unlike the rest of the decoder
                network.set_submodule(path, PackedLinear(layer.weight, layer.bias, compute).eval())
        # A product in fp32 rounds by the batch's shape, and int8 after it would magnify that until texts changed.
        steps = compute if compute.dtype == torch.bfloat16 else replace(compute, int8=False)
        pack_linears(network.model.decoder, steps, _LEAST_INT8_STEP)
        pack_linears(network, compute)
        return model

    def sites(self) -> list[Site]:
        width = self.network.config.d_model
        return [
            *find_sites(self.network, "model.encoder.layers", "encoder", width, _ENCODER_ROLES),
            *find_sites(self.network, "model.decoder.layers", "decoder", width, _DECODER_ROLES),
        ]

    def part_of(self, parameter: str) -> Part | None:
        if parameter.startswith("model.encoder."):
            return None if "embed_positions" in parameter else "encoder"
        return "decoder"

    def label_count(self, text: str, language: str | None) -> int:
        return len(self.tokens.encode(text)) + 1

    def label_fault(self, text: str, language: str | None, duration_s: float) -> str | None:
        count, room = len(self.tokens.encode(text)), self.tokens.room
        return f"its text is {count} tokens long, and the base takes {room}" if count > room else None

    def vocabulary_for(self, texts: Sequence[str]) -> tuple[str, ...] | None:
        return self.tokens.symbols_in(texts) or None

    def computed_s(self, samples: int) -> float:
        return encoder.window_positions(samples, self.window) / self.frames_per_s

    def refresh(self) -> None:
        self._silence = None
        vars(self).pop("lora_updates", None)

    def derived_tensors(self) -> dict[str, Tensor]:
        silence = self._silent_states(self.window)
        return silence.to_tensors() if silence else {}

    def restore_derived(self, tensors: Mapping[str, Tensor]) -> None:
        if tensors:
            self._silence = encoder.Silence.of({k: v.to(self.compute.device) for k, v in tensors.items()})

    def run_encoder(self, examples: Sequence[Example]) -> None:
        self._encode(examples)

    def collate(self, examples: Sequence[Example], training: bool = False) -> WhisperBatch:
        clips = [encoder.features(each.samples, self.log_mel, each.cut_window) for each in examples]
        for clip, example in zip(clips, examples, strict=True):
            if example.mask is not None:
                clip.mel[torch.from_numpy(example.mask(*clip.mel.shape))] = clip.mel.mean()
        windows = [encoder.window_positions(len(each.samples), self.window, training) for each in examples]
        return WhisperBatch.of(examples, clips, windows, self.tokens)

    def forward(self, batch: WhisperBatch) -> Tensor:
        return batch.labels.losses(self.label_logits(batch))

    def label_logits(self, batch: WhisperBatch) -> Tensor:
        encoded = self._encode_features(batch.features, batch.windows, self.window, group=True)
        with self.compute.autocast():
            return label_logits(self.network, encoded, batch)

    def text_losses(self, samples: Samples, texts: Sequence[str], language: str | None) -> Tensor:
        examples = [Example(samples, text, language) for text in texts]
        encoded = self._encode(examples[:1])
        with self.compute.autocast():
            return text_losses(self.network, encoded, examples, self.tokens)

    @property
    def info(self) -> DecoderInfo:
        info, config = super().info, self.network.config
        return replace(
            info,
            usual_clip_s=self.max_clip_s if self.window.kind == "full" else info.usual_clip_s,
            default_beam_size=4,
            is_autoregressive=True,
            takes_prefix=True,
            # Turbo and the distilled bases, whose decoders were cut down, were then trained only to transcribe.
            translates=self.tokens.multilingual and config.decoder_layers >= config.encoder_layers,
            prompt_tokens=self.tokens.context_room,
            tokenize=self.tokens.encode,
        )

    def check_options(self, options: DecodeOptions) -> None:
        self.tokens.prompt(options.language)

    def new_batch(self) -> RunningBatch:
        return TokenBatch(self)

    def batch_key(self, request: DecodeRequest) -> Hashable:
        """Short clips keep apart from long ones, to whose length they would be padded."""
        window = self._window(request.options.short_window)
        is_long = encoder.window_positions(len(request.samples), window) > encoder.POSITIONS // 2
        return (self.lora_updates is not None and self.frozen_network) or self, is_long

    def batch_size(self, samples: int, options: DecodeOptions) -> int:
        config, window = self.network.config, self._window(options.short_window)
        positions = encoder.window_positions(samples, window)
        held = positions + options.beam_size * positions // _POSITIONS_PER_TOKEN
        clip_bytes = 4 * held * config.d_model * config.decoder_layers * self.compute.dtype.itemsize
        return max(1, min(_BATCH_CLIPS, _BATCH_ROWS // options.beam_size, int(_BATCH_BYTES // clip_bytes)))

    @cached_property
    def lora_updates(self) -> Updates | None:
        """How this view's decoder steps differ from the base's. None if that is not by a small LoRA alone."""
        frozen, updates = self.frozen_network, {}
        shared = set(frozen.parameters() if frozen else ())
        if frozen is None or not shared.issuperset(self.network.proj_out.parameters()):
            return None
        for path, module in self.network.model.decoder.named_modules(prefix="model.decoder"):
            if any(name in path for name in _ON_AUDIO):
                continue
            if isinstance(module, LowRankUpdate) and len(module.low_rank()[0]) <= _MIXED_RANK:
                updates[frozen.get_submodule(path)] = module.low_rank()
            elif not shared.issuperset(module.parameters(recurse=False)):
                return None
        return updates

    def encode_for_decoder(self, clips: Sequence[Samples], short_window: bool) -> list[EncodedClip]:
        window, audio = self._window(short_window), []
        longest = encoder.window_positions(max(map(len, clips)), window)
        is_exact = self.compute.device.type == "cpu" and self.compute.dtype == torch.bfloat16  # for any shape
        count = max(1, _ENCODED_AT_ONCE // longest) if is_exact or self.compute.is_fp32_cpu else 1
        for first in range(0, len(clips), count):
            group = clips[first : first + count]
            encoded = self._encode([Example(clip, "") for clip in group], window)
            audio += EncodedClip.each_of(
                encoded, [encoder.window_positions(len(clip), window) for clip in group]
            )
        return audio

    @torch.no_grad()
    def detect_language(self, examples: Sequence[Example]) -> str | None:
        """The sound of a short or accented clip often misleads, so the text chooses among its best guesses."""
        codes = list(self.tokens.languages)
        if len(codes) == 1:
            return codes[0]
        requests = (DecodeRequest(self, example.samples, DecodeOptions()) for example in examples)
        by_sound = (
            torch.cat([TokenBatch(self).language_logits([each]) for each in requests]).log_softmax(-1).sum(0)
        )

        def evidence(index: int) -> float:
            losses = (self.loss([replace(example, language=codes[index])]) for example in examples)
            return float(by_sound[index]) - sum(map(float, losses))

        likeliest: list[int] = by_sound.topk(min(3, len(codes))).indices.tolist()
        return codes[max(likeliest, key=evidence)]

    def _window(self, short: bool) -> Window:
        return self.window.model_copy(update={"kind": "short"}) if short else self.window

    def _silent_states(self, window: Window) -> encoder.Silence | None:
        if window.kind == "full":
            return None
        if self._silence is None:
            stack = self.network.model.encoder
            # In an autocast of its own: one that outlived it would keep weights cast without gradients.
            with self.compute.autocast():
                self._silence = encoder.compute_silence(stack, window, self.compute.dtype)
        return self._silence

    def _encode(self, examples: Sequence[Example], window: Window | None = None) -> encoder.Encoded:
        window = window or self.window
        clips = [encoder.features(example.samples, self.log_mel) for example in examples]
        return self._encode_features(
            clips, [encoder.window_positions(len(e.samples), window) for e in examples], window
        )

    def _encode_features(
        self,
        clips: Sequence[encoder.MelFeatures],
        windows: Sequence[int],
        window: Window,
        group: bool = False,
    ) -> encoder.Encoded:
        silence = self._silent_states(window)
        with self.compute.autocast():
            return encoder.encode(
                self.network.model.encoder, clips, windows, silence, self.compute.dtype, group
            )
