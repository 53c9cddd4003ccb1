"""Whisper as a `SpeechModel`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

import torch
from scipy.ndimage import median_filter
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration, WhisperTokenizer

from voicefit.audio import SAMPLE_RATE, Samples
from voicefit.models.base import Decoded, DecodeOptions, Example, SpeechModel, Word, find_sites
from voicefit.models.checkpoints import Checkpoint
from voicefit.models.compute import Compute
from voicefit.models.search import search, token_bound
from voicefit.models.weights import freeze, identify, load_network, reading
from voicefit.models.whisper import encoder
from voicefit.models.whisper.decoder import Stepper, audio_keys, run_decoder
from voicefit.models.whisper.layers import DecoderLayer, EncoderLayer, KeysValues
from voicefit.models.whisper.tokens import Tokens
from voicefit.models.word_times import group_words, monotonic_starts
from voicefit.sites import Part, Role, Site

_ATTENTION: dict[str, Role] = {"q_proj": "query", "k_proj": "key", "v_proj": "value", "out_proj": "output"}
_ENCODER_ROLES: dict[str, Role] = {
    **{f"self_attn.{name}": role for name, role in _ATTENTION.items()},
    "fc1": "feed-forward",
    "fc2": "feed-forward",
}
_DECODER_ROLES = _ENCODER_ROLES | {f"encoder_attn.{name}": role for name, role in _ATTENTION.items()}
_DECODE_ROWS = 16
_DECODE_BYTES = 2**30  # of cross-attention keys and values held at once


class Whisper(SpeechModel):
    family = "whisper"
    has_decoder = True
    has_window = True
    refresh_steps = 15

    network: Any
    tokens: Tokens
    _filters: Tensor
    _silence: encoder.Silence | None = None

    @classmethod
    def load(cls, checkpoint: Checkpoint, compute: Compute) -> Self:
        network, _ = load_network(WhisperForConditionalGeneration, checkpoint)
        model = cls(network, identify(network, checkpoint, cls.family), compute)
        with reading(checkpoint):
            tokenizer = WhisperTokenizer.from_pretrained(checkpoint.folder)
            model.tokens = Tokens(
                tokenizer, network.generation_config, network.config.vocab_size, checkpoint.name
            )
        extractor = WhisperFeatureExtractor(feature_size=network.config.num_mel_bins)
        model._filters = torch.from_numpy(extractor.mel_filters).float().T
        for stack, kind in ((network.model.encoder, EncoderLayer), (network.model.decoder, DecoderLayer)):
            stack.layers = torch.nn.ModuleList(kind(layer, compute.dtype) for layer in stack.layers)
        freeze(network, compute)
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
        count, room = len(self.tokens.encode(text)), self._room
        return f"its text is {count} tokens long, and the base takes {room}" if count > room else None

    def vocabulary_for(self, texts: Sequence[str]) -> tuple[str, ...] | None:
        return self.tokens.symbols_in(texts) or None

    @property
    def usual_clip_s(self) -> float:
        return self.max_clip_s if self.window.kind == "full" else super().usual_clip_s

    def computed_s(self, samples: int) -> float:
        return encoder.window_positions(samples, self.window) / self.frames_per_s

    def check_options(self, options: DecodeOptions) -> None:
        self.tokens.prompt(options.language)

    def refresh(self) -> None:
        self._silence = None

    def run_encoder(self, examples: Sequence[Example]) -> None:
        self._encode(examples)

    def loss(self, examples: Sequence[Example]) -> Tensor:
        device, decoder = self.compute.device, self.network.model.decoder
        prompts = [self.tokens.prompt(example.language) for example in examples]
        labels = [self.tokens.encode(example.text) for example in examples]
        rows = [torch.tensor(prompt + label) for prompt, label in zip(prompts, labels, strict=True)]
        targets = [torch.tensor([*label, self.tokens.end]) for label in labels]
        padded = pad_sequence(targets, batch_first=True, padding_value=-1).to(device)
        labelled = padded >= 0  # by length: the padding token is also the end token
        encoded = self._encode(examples)
        with self.compute.autocast():
            inputs = pad_sequence(rows, batch_first=True).to(device)
            hidden, _ = run_decoder(decoder, inputs, audio_keys(decoder, encoded), encoded.bias)
            logits = self.network.proj_out(hidden[:, len(prompts[0]) - 1 :][labelled])
        losses = cross_entropy(logits.float(), padded[labelled], reduction="none")
        return losses.new_zeros(padded.shape).masked_scatter(labelled, losses).sum(1)

    @torch.no_grad()
    def decode(self, clips: Sequence[Samples], options: DecodeOptions) -> list[Decoded]:
        results: dict[int, Decoded] = {}
        for batch, rows in self._equal_windows(clips, options.beam_size):
            decoded = self._decode_batch([clips[index] for index in batch], options, rows)
            results.update(zip(batch, decoded, strict=True))
        return [results[index] for index in range(len(clips))]

    @torch.no_grad()
    def detect_language(self, examples: Sequence[Example]) -> str | None:
        """The sound of a short or accented clip often misleads, so the text chooses among its best guesses."""
        codes = list(self.tokens.languages)
        if len(codes) == 1:
            return codes[0]
        heard = []
        for example in examples:
            encoded = self._encode([example])
            with self.compute.autocast():
                heard.append(self._language_logits(Stepper(self.network, [encoded]), 1).log_softmax(-1))
        by_sound = torch.cat(heard).sum(0)

        def evidence(index: int) -> float:
            losses = (self.loss([replace(example, language=codes[index])]) for example in examples)
            return float(by_sound[index]) - sum(map(float, losses))

        likeliest: list[int] = by_sound.topk(min(3, len(codes))).indices.tolist()
        return codes[max(likeliest, key=evidence)]

    @property
    def _room(self) -> int:
        return int(self.network.config.max_target_positions) - len(self.tokens.prompt(None))

    def _encode(self, examples: Sequence[Example]) -> encoder.Encoded:
        clips = [encoder.features(example.samples, self._filters) for example in examples]
        for clip, example in zip(clips, examples, strict=True):
            if example.mask is not None:
                clip.mel[torch.from_numpy(example.mask(*clip.mel.shape))] = clip.mel.mean()
        windows = [encoder.window_positions(len(example.samples), self.window) for example in examples]
        stack, dtype = self.network.model.encoder, self.compute.dtype
        if self._silence is None and self.window.kind == "short":
            # In an autocast of its own: one that outlived it would keep weights cast without gradients.
            with self.compute.autocast():
                self._silence = encoder.compute_silence(stack, self.window.stride, dtype)
        with self.compute.autocast():
            return encoder.encode(stack, clips, windows, self._silence, dtype)

    def _equal_windows(self, clips: Sequence[Samples], beam_size: int) -> Iterator[tuple[list[int], int]]:
        """Batches that need no padding, and the most rows that such a batch can have."""
        groups: dict[int, list[int]] = {}
        for index, clip in enumerate(clips):
            groups.setdefault(encoder.window_positions(len(clip), self.window), []).append(index)
        config = self.network.config
        for positions, group in groups.items():
            row_bytes = 4 * positions * config.d_model * config.decoder_layers * self.compute.dtype.itemsize
            size = max(1, min(_DECODE_ROWS, _DECODE_BYTES // row_bytes) // beam_size)
            for start in range(0, len(group), size):
                yield group[start : start + size], size * beam_size

    def _language_logits(self, stepper: Stepper, clips: int) -> Tensor:
        return stepper.start([[self.tokens.start]] * clips)[:, 0, list(self.tokens.languages.values())]

    def _decode_batch(self, clips: Sequence[Samples], options: DecodeOptions, rows: int) -> list[Decoded]:
        tokens = self.tokens
        encoded = [self._encode([Example(clip, "")]) for clip in clips]
        banned = [id_ for symbol, id_ in tokens.symbols.items() if symbol not in (self.vocabulary or ())]

        def allowed(logits: Tensor) -> Tensor:
            logits[:, banned] = -math.inf
            return logits[:, : tokens.end + 1]

        with self.compute.autocast():
            stepper = Stepper(self.network, encoded, 0 if self.compute.device.type == "cpu" else rows)
            languages = [options.language or "en"] * len(clips)
            if options.language is None and tokens.multilingual:
                codes = list(tokens.languages)
                languages = [codes[index] for index in self._language_logits(stepper, len(clips)).argmax(-1)]
            prompts = [tokens.prompt(language) for language in languages]
            logits = stepper.start(prompts)
            # A base says that it hears nothing with a token of its own, an adapter by ending at once.
            odds = logits.softmax(-1)
            no_speech = torch.maximum(odds[:, 0, tokens.no_speech], odds[:, 1, tokens.end]).tolist()
            first = allowed(logits[:, 1])
            first[:, [tokens.blank, tokens.end]] = -math.inf
            bounds = [min(token_bound(len(clip)), self._room) for clip in clips]
            found = search(
                first, lambda *step: allowed(stepper.step(*step)), tokens.end, bounds, options, tokens.encode
            )
            return [
                Decoded(
                    tokens.decode(best.tokens).strip(),
                    languages[index],
                    self._time_words(
                        prompts[index], best.tokens, stepper.clip_keys[index], encoded[index], clip
                    )
                    if options.word_times
                    else (),
                    best.finished,
                    best.mean_log_probability,
                    no_speech[index],
                )
                for index, (clip, best) in enumerate(zip(clips, found, strict=True))
            ]

    def _time_words(
        self,
        prompt: list[int],
        tokens: Sequence[int],
        audio: list[KeysValues],
        encoded: encoder.Encoded,
        clip: Samples,
    ) -> tuple[Word, ...]:
        """Follows the cross-attention heads that track the audio."""
        config, queries = self.network.config, list[Tensor]()
        inputs = torch.tensor([[*prompt, *tokens]], device=self.compute.device)
        run_decoder(self.network.model.decoder, inputs, audio, encoded.bias, queries=queries)
        upper_half = [
            (layer, head)
            for layer in range(config.decoder_layers // 2, config.decoder_layers)
            for head in range(config.decoder_attention_heads)
        ]
        heads = getattr(self.network.generation_config, "alignment_heads", None)
        if not heads or max(layer for layer, _ in heads) >= config.decoder_layers:
            heads = upper_half
        frames = max(1, len(clip) // encoder.SAMPLES_PER_POSITION)
        asked = torch.stack([queries[layer][0, head] for layer, head in heads])
        keys = torch.stack([audio[layer].keys[0, head, :frames] for layer, head in heads])
        weights = ((asked @ keys.mT).float() / math.sqrt(keys.shape[-1])).softmax(-1)
        weights = (weights - weights.mean(1, keepdim=True)) / (weights.std(1, keepdim=True) + 1e-9)
        affinity = median_filter(weights.mean(0)[len(prompt) - 1 :].cpu().numpy(), size=(1, 7))
        times_s = [start * encoder.SAMPLES_PER_POSITION / SAMPLE_RATE for start in monotonic_starts(affinity)]
        return group_words(tokens, list(pairwise(times_s)), self.tokens.decode)
