"""Whisper's `RunningBatch`: clips of any views, prompts and beams, decoded side by side a token at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor

from voicefit.models.batching import DecodeRequest, Finished
from voicefit.models.compute import to_device
from voicefit.models.decoding import Decoded, Word
from voicefit.models.favoured_words import Spelling, TokenIds
from voicefit.models.search import Search, advance, token_bound
from voicefit.models.whisper.cache import Cache, EncodedClip, Slot, States, Updates
from voicefit.models.whisper.timing import alignment_heads, token_spans_s
from voicefit.models.word_times import group_words

if TYPE_CHECKING:
    from voicefit.models.whisper.model import Whisper


@dataclass(eq=False)
class _Clip:
    request: DecodeRequest
    slot: Slot
    language: str
    search: Search
    prompt: list[int]  # all that is read before the search begins
    start: int  # where in it the transcript's own part begins, after any earlier text
    symbols: list[int]  # that the base may not write, and its view may
    no_speech: float = 0.0
    # For word times: the alignment heads' queries, (tokens, heads, head width), by the text that they end.
    queries: dict[TokenIds, Tensor] = field(default_factory=dict)


class TokenBatch:
    def __init__(self, model: "Whisper") -> None:
        """`model` is any view that the clips' views share a `batch_key` with."""
        self._tokens, self._compute = tokens, compute = model.tokens, model.compute
        self._head, self._heads = model.network.proj_out, alignment_heads(model.network)
        self._cache = Cache(model.frozen_network or model.network, compute.dtype, compute.device)
        self._spelling = Spelling(tokens.encode, tokens.decode)
        self._symbols = to_device(torch.tensor([*tokens.symbols.values()], dtype=torch.long), compute.device)
        self._clips: dict[Slot, _Clip] = {}

    def step(self, joining: Sequence[DecodeRequest]) -> Finished:
        finished = self._finish(self._start(joining)) if joining else []
        if clips := [self._clips[slot] for slot in self._cache.slots]:
            tokens = [[each.tokens[-1] for each in clip.search.live] for clip in clips]
            with self._compute.autocast():
                states = self._cache.step([clip.search.parents for clip in clips], tokens)
                logits = self._logits(states, [range(len(own)) for own in tokens])
            if timed := [clip for clip in clips if clip.request.options.word_times]:
                queries = self._alignment_queries(states)
                for clip in timed:
                    texts = (each.tokens for each in clip.search.live)
                    clip.queries.update(zip(texts, queries[clip.slot.index].split(1), strict=False))
            advance([clip.search for clip in clips], self._writable(logits, clips))
            finished += self._finish(clips)
        return finished

    def drop(self, request: DecodeRequest) -> None:
        with self._compute.in_use():
            self._leave(next(clip for clip in self._clips.values() if clip.request is request))

    def language_logits(self, requests: Sequence[DecodeRequest]) -> Tensor:
        """(clips, languages), on a batch that is used for nothing else."""
        return self._language_logits(len(self._join(requests)))

    def _join(self, requests: Sequence[DecodeRequest]) -> list[Slot]:
        """Encodes the clips, each by its own view."""
        groups: dict[tuple[Whisper, bool], list[DecodeRequest]] = {}
        for each in requests:
            groups.setdefault((cast("Whisper", each.model), each.options.short_window), []).append(each)
        encoded: dict[DecodeRequest, tuple[Any, Updates | None, EncodedClip]] = {}
        for (view, short_window), group in groups.items():
            audio = view.encode_for_decoder([each.samples for each in group], short_window)
            encoded.update(zip(group, ((view.network, view.lora_updates, own) for own in audio), strict=True))
        with self._compute.autocast():
            return self._cache.join([encoded[each] for each in requests])

    def _start(self, requests: Sequence[DecodeRequest]) -> list[_Clip]:
        """Reads the clips' prompts, and chooses their first tokens."""
        tokens, slots = self._tokens, self._join(requests)
        languages = ["en"] * len(slots)
        if tokens.multilingual and any(each.options.language is None for each in requests):
            codes = list(tokens.languages)
            languages = [codes[index] for index in self._language_logits(len(slots)).argmax(-1).tolist()]
        clips = [self._new_clip(*each) for each in zip(requests, slots, languages, strict=True)]
        self._clips.update(zip(slots, clips, strict=True))
        with self._compute.autocast():
            states = self._cache.prefill([clip.prompt for clip in clips])
            logits = self._logits(states, [(clip.start, len(clip.prompt) - 1) for clip in clips])
        # A base says that it hears nothing with a token of its own, an adapter by ending at once.
        odds = logits.softmax(-1)
        silent = zip(odds[::2, tokens.no_speech].tolist(), odds[1::2, tokens.end].tolist(), strict=True)
        first = self._writable(logits[1::2], clips)
        timed = any(each.options.word_times for each in requests)
        queries = self._alignment_queries(states) if timed else None
        for index, (clip, (said, ended)) in enumerate(zip(clips, silent, strict=True)):
            prefix = clip.search.live[0].tokens
            clip.no_speech = said if prefix else max(said, ended)
            if not prefix:
                first[index, tokens.blank] = first[index, tokens.end] = -math.inf
            if queries is not None:
                clip.queries[prefix] = queries[index, clip.start : len(clip.prompt)]
        advance([clip.search for clip in clips], first)
        return clips

    def _new_clip(self, request: DecodeRequest, slot: Slot, detected: str) -> _Clip:
        tokens, options = self._tokens, request.options
        language, context = options.language or detected, tokens.context(options.prompt)
        bound = min(token_bound(len(request.samples), language), tokens.room - len(context))
        prefix = tokens.encode(options.prefix)[:bound]
        prompt = [*context, *tokens.prompt(language, options.translate), *prefix]
        symbols = [tokens.symbols[name] for name in request.model.vocabulary or () if name in tokens.symbols]
        search = Search(options, self._spelling, tokens.end, bound, prefix)
        return _Clip(request, slot, language, search, prompt, len(context), symbols)

    def _language_logits(self, clips: int) -> Tensor:
        with self._compute.autocast():
            logits = self._logits(self._cache.prefill([[self._tokens.start]] * clips), [[0]] * clips)
        return logits[:, list(self._tokens.languages.values())]

    def _logits(self, states: States, wanted: Sequence[Sequence[int]]) -> Tensor:
        """For the tokens that are `wanted` in each slot: (rows, vocabulary)."""
        width = states.hidden.shape[1]
        rows = [slot * width + token for slot, own in enumerate(wanted) for token in own]
        hidden = states.hidden.flatten(0, 1)[to_device(rows, self._compute.device)]
        return self._cache.linear(self._head, hidden).float()

    def _writable(self, logits: Tensor, clips: Sequence[_Clip]) -> Tensor:
        """Rules out, in place, control tokens and the symbols that each clip's view was not taught."""
        owners = (clip for clip in clips for _ in clip.search.live)
        taught = [(row, symbol) for row, clip in enumerate(owners) for symbol in clip.symbols]
        places = tuple(to_device(taught, logits.device).T) if taught else None
        kept = logits[places] if places else None
        logits.index_fill_(1, self._symbols, -math.inf)[:, self._tokens.end + 1 :] = -math.inf
        if kept is not None:
            logits[places] = kept
        return logits

    def _alignment_queries(self, states: States) -> Tensor:
        """(slots, tokens, heads, head width)"""
        return torch.stack([states.queries[layer][:, head] for layer, head in self._heads], dim=2)

    def _finish(self, clips: Sequence[_Clip]) -> Finished:
        ended = [clip for clip in clips if not clip.search.live]
        finished = [(clip.request, self._decoded(clip)) for clip in ended]
        for clip in reversed(ended):
            self._leave(clip)
        return finished

    def _leave(self, clip: _Clip) -> None:
        del self._clips[clip.slot]
        self._cache.leave(clip.slot)

    def _decoded(self, clip: _Clip) -> Decoded:
        best, decode = clip.search.best, self._tokens.decode
        words: tuple[Word, ...] = ()
        if clip.request.options.word_times:
            texts = (best.tokens[:length] for length in range(len(best.tokens) + 1))
            queries = torch.cat([clip.queries[text] for text in texts if text in clip.queries])
            keys = self._cache.audio_keys(clip.slot)
            keys = torch.stack([keys[layer, head] for layer, head in self._heads])
            spans_s = token_spans_s(queries, keys, len(best.tokens), len(clip.request.samples))
            words = group_words(best.tokens, spans_s, decode)
        text, count = decode(best.tokens).strip(), len(best.tokens) + 1
        return Decoded(
            text, clip.language, words, best.finished, best.mean_log_probability, clip.no_speech, count
        )
