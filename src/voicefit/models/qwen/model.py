"""Qwen3-ASR as a `SpeechModel`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor
from transformers import Qwen3ASRForConditionalGeneration, Qwen3ASRProcessor

from voicefit.adapter_targets import Part, Role, Site
from voicefit.audio import SAMPLE_RATE, Samples
from voicefit.errors import VoicefitError
from voicefit.models.base import SpeechModel, find_sites
from voicefit.models.batching import DecodeRequest
from voicefit.models.checkpoints import Checkpoint
from voicefit.models.compute import Compute
from voicefit.models.decoding import Decoded, DecodeOptions, DecoderInfo
from voicefit.models.favoured_words import Spelling
from voicefit.models.qwen.decoder import Reply
from voicefit.models.qwen.encoder import AudioChunks, encode
from voicefit.models.qwen.tokens import LANGUAGES, QwenTokens
from voicefit.models.qwen.training import QwenBatch, label_logits
from voicefit.models.search import Search, run_alone, token_bound
from voicefit.models.trainable import Example
from voicefit.models.weights import freeze, identify, load_network, quietly, reading

_PROJECTIONS: dict[str, Role] = {
    "self_attn.q_proj": "query",
    "self_attn.k_proj": "key",
    "self_attn.v_proj": "value",
}
_ENCODER_ROLES: dict[str, Role] = {
    **_PROJECTIONS,
    "self_attn.out_proj": "output",
    "fc1": "feed-forward",
    "fc2": "feed-forward",
}
_DECODER_ROLES: dict[str, Role] = {
    **_PROJECTIONS,
    "self_attn.o_proj": "output",
    **{f"mlp.{name}_proj": "feed-forward" for name in ("gate", "up", "down")},
}
_LABELS_PER_S, _PROMPT_TOKENS_PER_S = 6, 5  # in clips of a few seconds
_LANGUAGE_GUESSES = 3
_CONTEXT_TOKENS = 1024  # of a prompt; to bound memory, since the network itself takes far more


class Qwen3ASR(SpeechModel):
    family = "qwen3-asr"
    has_decoder = True
    frames_per_s = 13.0
    max_clip_s = 30.0  # to bound memory: the network itself takes minutes

    network: Any
    tokens: QwenTokens
    _extractor: Any

    @classmethod
    def check_checkpoint(cls, checkpoint: Checkpoint) -> None:
        config = checkpoint.config
        if "thinker_config" in config:
            raise VoicefitError(
                f"The base {checkpoint.name} is saved for the qwen-asr package. Give its Transformers form, "
                "whose name ends in -hf, such as Qwen/Qwen3-ASR-0.6B-hf."
            )
        if "Qwen3ASRForTokenClassification" in (config.get("architectures") or ()):
            raise VoicefitError(
                f"The base {checkpoint.name} is a forced aligner, which writes no text. "
                "Give a recogniser, such as Qwen/Qwen3-ASR-0.6B-hf."
            )

    @classmethod
    def load(cls, checkpoint: Checkpoint, compute: Compute) -> Self:
        network, _ = load_network(Qwen3ASRForConditionalGeneration, checkpoint)
        model = cls(network, identify(network, checkpoint, cls.family), compute)
        with reading(checkpoint), quietly():
            processor: Any = Qwen3ASRProcessor.from_pretrained(checkpoint.folder)
            model.tokens = QwenTokens(
                processor, network.config.text_config.vocab_size, model.identity.public_name
            )
        model._extractor = processor.feature_extractor
        freeze(network, compute)
        return model

    def sites(self) -> list[Site]:
        network, audio, text = self.network, self.network.config.audio_config, self.network.config.text_config
        return [
            *find_sites(network, "model.audio_tower.layers", "encoder", audio.d_model, _ENCODER_ROLES),
            *find_sites(network, "model.language_model.layers", "decoder", text.hidden_size, _DECODER_ROLES),
        ]

    def part_of(self, parameter: str) -> Part | None:
        return "decoder" if parameter.startswith(("model.language_model.", "lm_head.")) else "encoder"

    def label_count(self, text: str, language: str | None) -> int:
        return self.tokens.reply(text, language)[1]

    def label_fault(self, text: str, language: str | None, duration_s: float) -> str | None:
        count, room = len(self.tokens.encode(text)), token_bound(round(duration_s * SAMPLE_RATE), language)
        return (
            f"its text is {count} tokens long, and a clip this short takes {room}" if count > room else None
        )

    @property
    def info(self) -> DecoderInfo:
        return replace(
            super().info,
            is_autoregressive=True,
            times_words=False,
            prompt_tokens=_CONTEXT_TOKENS,
            tokenize=self.tokens.encode,
        )

    def check_options(self, options: DecodeOptions) -> None:
        self.tokens.tag(options.language)
        if options.word_times:
            raise VoicefitError(
                f"The base {self.identity.public_name} gives no word times. Do without them, or choose a base of "
                "another family."
            )

    def activation_bytes_per_s(self) -> float:
        """Most of it is the decoder's, where every frame is a token, and the logits of a large vocabulary."""
        audio, text = self.network.config.audio_config, self.network.config.text_config
        size, heads = self.compute.dtype.itemsize, text.num_attention_heads + text.num_key_value_heads
        front = audio.downsample_hidden_size * audio.num_mel_bins * 66 * size
        # The norms of the residuals, queries and keys work in fp32.
        layer = (8 * text.hidden_size + 5 * text.intermediate_size) * size + 8 * text.hidden_size
        layer += heads * text.head_dim * (4 + 3 * size)
        tokens_per_s = self.frames_per_s + _PROMPT_TOKENS_PER_S + _LABELS_PER_S
        decoder = tokens_per_s * text.num_hidden_layers * layer + _LABELS_PER_S * text.vocab_size * 12
        return float(front + super().activation_bytes_per_s() + decoder)

    def run_encoder(self, examples: Sequence[Example]) -> None:
        self._encode(examples)

    def collate(self, examples: Sequence[Example], training: bool = False) -> QwenBatch:
        return QwenBatch.of(examples, self._chunks(examples), self.tokens)

    def forward(self, batch: QwenBatch) -> Tensor:
        return batch.labels.losses(self.label_logits(batch))

    def label_logits(self, batch: QwenBatch) -> Tensor:
        with self.compute.autocast():
            return label_logits(self.network, batch)

    def decode_batch(self, requests: Sequence[DecodeRequest]) -> list[Decoded]:
        return [self._decode(each.samples, each.options) for each in requests]

    @torch.no_grad()
    def detect_language(self, examples: Sequence[Example]) -> str | None:
        """The sound of a short or accented clip often misleads, so the text chooses among its best guesses."""
        heard = torch.cat([self._prefill(example.samples).logits for example in examples]).log_softmax(-1)
        guesses = self._likeliest(heard.sum(0), LANGUAGES, _LANGUAGE_GUESSES)
        return min(
            guesses, key=lambda code: sum(float(self.loss([replace(e, language=code)])) for e in examples)
        )

    def _chunks(self, examples: Sequence[Example]) -> AudioChunks:
        return AudioChunks.of(examples, self._extractor, self.network.config.audio_config)

    def _encode(self, examples: Sequence[Example]) -> Tensor:
        chunks = self._chunks(examples).to(self.compute.device)
        with self.compute.autocast():
            return encode(self.network, chunks)

    def _prompt(self, audio: Tensor, reply: Sequence[int], context: str = "") -> Tensor:
        """The embeddings of the request for one clip, and of the reply so far."""
        before = self.tokens.before_audio(self.tokens.encode(context)[-_CONTEXT_TOKENS:])
        ids = torch.tensor([*before, *self.tokens.after_audio, *reply], device=audio.device)
        text = self.network.model.language_model.embed_tokens(ids).float()
        return torch.cat([text[: len(before)], audio, text[len(before) :]])

    def _prefill(self, clip: Samples, context: str = "") -> Reply:
        """The reply up to the language's name."""
        audio = self._encode([Example(clip, "")])
        with self.compute.autocast():
            return Reply(self.network, self._prompt(audio, self.tokens.tag_start, context))

    def _likeliest(self, logits: Tensor, languages: Sequence[str | None], count: int) -> list[str | None]:
        """The languages whose names begin with one of the `count` likeliest tokens."""
        initials = {language: self.tokens.name(language)[0] for language in languages}
        best = sorted(set(initials.values()), key=lambda token: -float(logits[token]))[:count]
        return [language for language, token in initials.items() if token in best]

    def _language(self, reply: Reply) -> str | None:
        guesses = self._likeliest(reply.logits[0], [*LANGUAGES, None], 1)
        if len(guesses) == 1:
            return guesses[0]
        return max(guesses, key=lambda language: reply.log_probability(self.tokens.name(language)))

    def _decode(self, clip: Samples, options: DecodeOptions) -> Decoded:
        tokens, reply = self.tokens, self._prefill(clip, options.prompt)
        with self.compute.autocast():
            # A base says that it hears nothing with `language None` and no text, an adapter by ending at once.
            silence = math.exp(reply.log_probability([*tokens.name(None), tokens.end]))
            language = options.language or self._language(reply)
            reply.extend(tokens.name(language))
            first = tokens.writable(reply.logits)
            spelling = Spelling(tokens.encode_later_word, tokens.decode, encode_first=tokens.encode)
            search = Search(options, spelling, tokens.end, token_bound(len(clip), language))
            best = run_alone(search, first, lambda *step: tokens.writable(reply.step(*step)))
        return Decoded(
            tokens.decode(best.tokens).strip(),
            language,
            finished=best.finished,
            log_probability=best.mean_log_probability,
            no_speech=max(silence, float(first.softmax(-1)[0, tokens.end])),
            token_count=len(best.tokens) + 1,
        )
