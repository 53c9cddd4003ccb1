"""Whisper as a `SpeechModel`."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, cast

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration, WhisperTokenizer

from voicefit.audio import Samples
from voicefit.models.base import Clip, Decoded, DecodeOptions, Example, SpeechModel, Word, find_sites
from voicefit.models.checkpoints import Checkpoint
from voicefit.models.compute import Compute
from voicefit.models.halved import halve
from voicefit.models.search import search, token_bound
from voicefit.models.weights import freeze, identify, load_network, reading
from voicefit.models.whisper import encoder
from voicefit.models.whisper.decoder import Stepper, audio_keys, run_decoder
from voicefit.models.whisper.layers import DecoderLayer, EncoderLayer, KeysValues
from voicefit.models.whisper.mixed import MixedStepper
from voicefit.models.whisper.timing import token_spans_s
from voicefit.models.whisper.tokens import Tokens
from voicefit.models.word_times import group_words
from voicefit.sites import Part, Role, Site

_ATTENTION: dict[str, Role] = {"q_proj": "query", "k_proj": "key", "v_proj": "value", "out_proj": "output"}
_ENCODER_ROLES: dict[str, Role] = {
    **{f"self_attn.{name}": role for name, role in _ATTENTION.items()},
    "fc1": "feed-forward",
    "fc2": "feed-forward",
}
_DECODER_ROLES = _ENCODER_ROLES | {f"encoder_attn.{name}": role for name, role in _ATTENTION.items()}
_DECODE_ROWS = 16
_ENCODED_AT_ONCE = 1024  # positions
_DECODE_BYTES = 2**30  # of cross-attention keys and values held at once
_MIXED_RANK = 64  # every row of a mixed batch pays for its highest rank


class Whisper(SpeechModel):
    family = "whisper"
    has_decoder = True
    has_window = True
    takes_prompt = True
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
        halve(network.modules(), compute)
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

    def token_ids(self, text: str) -> list[int]:
        return self.tokens.encode(text)

    def overflows(self, prompt: str) -> bool:
        return len(self.tokens.encode(prompt)) > self._context_room

    def derived_tensors(self) -> dict[str, Tensor]:
        silence = self._silent_states()
        return silence.to_tensors() if silence else {}

    def restore_derived(self, tensors: Mapping[str, Tensor]) -> None:
        if tensors:
            self._silence = encoder.Silence.of({k: v.to(self.compute.device) for k, v in tensors.items()})

    def batch_key(self, samples: int, options: DecodeOptions) -> Hashable | None:
        if not self.compute.is_fp32_cpu or options.beam_size > 1:
            return None
        updates = self.decoder_updates
        if updates is None or any(len(down) > _MIXED_RANK for down, _, _ in updates.values()):
            return None
        is_long = (
            encoder.window_positions(samples, self.window) > encoder.POSITIONS // 2
        )  # the rest pad to it
        return len(self._context(options.prompt)), is_long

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
            own = [Clip(self, clips[index], options) for index in batch]
            examples = [Example(clip.samples, "") for clip in own]
            positions = encoder.window_positions(len(own[0].samples), self.window)
            size = max(1, _ENCODED_AT_ONCE // positions) if self.compute.is_fp32_cpu else 1
            encoded = [self._encode(examples[first : first + size]) for first in range(0, len(own), size)]
            with self.compute.autocast():
                stepper = Stepper(self.network, encoded, 0 if self.compute.device.type == "cpu" else rows)
                decoded = self._decode_batch(stepper, own, [stepper.bias] * len(own), stepper.clip_keys)
            results.update(zip(batch, decoded, strict=True))
        return [results[index] for index in range(len(clips))]

    @torch.no_grad()
    def decode_together(self, clips: Iterable[Clip]) -> list[Decoded]:
        taken, encoded = [], []
        for clip in clips:
            taken.append(clip)
            encoded.append(cast(Whisper, clip.model)._encode([Example(clip.samples, "")]))
        views = [cast(Whisper, clip.model) for clip in taken]
        with self.compute.autocast():
            if len(taken) == 1:
                alone = Stepper(views[0].network, encoded)
                return self._decode_batch(alone, taken, [alone.bias], alone.clip_keys)
            audio = [audio_keys(v.network.model.decoder, e) for v, e in zip(views, encoded, strict=True)]
            updates = [view.decoder_updates or {} for view in views]
            stepper = MixedStepper(self.frozen_network, updates, encoded, audio)
            return self._decode_batch(stepper, taken, [each.bias for each in encoded], audio)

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

    @property
    def _context_room(self) -> int:
        """Whisper was trained with up to half of its positions for earlier text."""
        return int(self.network.config.max_target_positions) // 2 - 1

    def _silent_states(self) -> encoder.Silence | None:
        if self._silence is None and self.window.kind == "short":
            stack = self.network.model.encoder
            # In an autocast of its own: one that outlived it would keep weights cast without gradients.
            with self.compute.autocast():
                self._silence = encoder.compute_silence(stack, self.window.stride, self.compute.dtype)
        return self._silence

    def _encode(self, examples: Sequence[Example]) -> encoder.Encoded:
        clips = [encoder.features(example.samples, self._filters) for example in examples]
        for clip, example in zip(clips, examples, strict=True):
            if example.mask is not None:
                clip.mel[torch.from_numpy(example.mask(*clip.mel.shape))] = clip.mel.mean()
        windows = [encoder.window_positions(len(example.samples), self.window) for example in examples]
        silence = self._silent_states()
        with self.compute.autocast():
            return encoder.encode(self.network.model.encoder, clips, windows, silence, self.compute.dtype)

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

    def _context(self, prompt: str) -> list[int]:
        return self.tokens.context(prompt, self._context_room)

    def _language_logits(self, stepper: Stepper | MixedStepper, clips: int) -> Tensor:
        return stepper.start([[self.tokens.start]] * clips)[:, 0, list(self.tokens.languages.values())]

    def _decode_batch(
        self,
        stepper: Stepper | MixedStepper,
        clips: Sequence[Clip],
        biases: Sequence[Tensor | None],
        audio: Sequence[list[KeysValues]],
    ) -> list[Decoded]:
        """The clips' contexts are equally long."""
        tokens, options = self.tokens, [clip.options for clip in clips]
        symbols = torch.tensor(list(tokens.symbols.values()), dtype=torch.long, device=self.compute.device)
        bans = [[symbol not in (clip.model.vocabulary or ()) for symbol in tokens.symbols] for clip in clips]
        banned = torch.tensor(bans, dtype=torch.bool, device=self.compute.device)

        def allowed(logits: Tensor) -> Tensor:
            own = banned[stepper.owners[: len(logits)]]
            logits[:, symbols] = logits[:, symbols].masked_fill(own, -math.inf)
            return logits[:, : tokens.end + 1]

        languages = [each.language or "en" for each in options]
        if tokens.multilingual and any(each.language is None for each in options):
            codes, heard = list(tokens.languages), self._language_logits(stepper, len(clips)).argmax(-1)
            languages = [each.language or codes[index] for each, index in zip(options, heard, strict=True)]
        prompts = [tokens.prompt(language) for language in languages]
        contexts = [self._context(each.prompt) for each in options]
        logits = stepper.start([[*a, *b] for a, b in zip(contexts, prompts, strict=True)], len(contexts[0]))
        # A base says that it hears nothing with a token of its own, an adapter by ending at once.
        odds = logits.softmax(-1)
        no_speech = torch.maximum(odds[:, 0, tokens.no_speech], odds[:, 1, tokens.end]).tolist()
        first = allowed(logits[:, 1])
        first[:, [tokens.blank, tokens.end]] = -math.inf
        bounds = [min(token_bound(len(clip.samples)), self._room - len(contexts[0])) for clip in clips]
        found = search(
            first, lambda *step: allowed(stepper.step(*step)), tokens.end, bounds, options, tokens.encode
        )
        results = []
        for index, (clip, best) in enumerate(zip(clips, found, strict=True)):
            words: tuple[Word, ...] = ()
            if clip.options.word_times:
                network, bias, length = clip.model.network, biases[index], len(clip.samples)
                spans_s = token_spans_s(network, prompts[index], best.tokens, audio[index], bias, length)
                words = group_words(best.tokens, spans_s, tokens.decode)
            text, mean = tokens.decode(best.tokens).strip(), best.mean_log_probability
            results.append(Decoded(text, languages[index], words, best.finished, mean, no_speech[index]))
        return results
