"""Greedy and beam search, for any family that writes one token after another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from voicefit.audio import SAMPLE_RATE
from voicefit.models.base import DecodeOptions

Step = Callable[[Sequence[int], Sequence[int]], Tensor]  # (parent rows, their next tokens) -> logits
Encode = Callable[[str], Sequence[int]]

# Added to the log-probability of a token that begins, or continues, a word to favour.
_FIRST_BONUS, _NEXT_BONUS = 2.5, 5.0
_LONGEST_LOOP = 40  # tokens
_BLOCK = 128  # tokens


@dataclass(frozen=True)
class Hypothesis:
    clip: int
    tokens: tuple[int, ...] = ()
    log_probability: float = 0.0
    score: float = 0.0  # with the bonuses of favoured words
    finished: bool = False

    @property
    def mean_log_probability(self) -> float:
        return self.log_probability / (len(self.tokens) + 1)


@dataclass(frozen=True)
class _Steering:
    favoured: dict[tuple[int, ...], set[int]]
    opening: dict[tuple[int, ...], set[int]]
    max_repeats: int | None
    longest: int  # of the keys of `favoured`
    temperature: float

    @classmethod
    def of(cls, options: DecodeOptions, encode: Encode, encode_first: Encode | None) -> "_Steering":
        forms = [form for word in options.words for form in _forms(word)]
        favoured = _continuations([encode(form) for form in forms])
        opening = _continuations([encode_first(form) for form in forms] if encode_first else [])
        longest = max(map(len, favoured), default=-1)
        return cls(favoured, opening, options.max_repeats, longest, options.temperature)


def token_bound(samples: int) -> int:
    """More tokens than anyone says in that time, even in a script that is spelt in bytes."""
    return 24 + math.ceil(30 * samples / SAMPLE_RATE)


def search(
    logits: Tensor,
    step: Step,
    end: int,
    bounds: Sequence[int],
    options: DecodeOptions | Sequence[DecodeOptions],
    encode: Encode,
    encode_first: Encode | None = None,
) -> list[Hypothesis]:
    """The best hypothesis for each clip, given the `logits` of each clip's first token.

    `options` may differ by clip, except in the size of the beam.
    `encode` spells a word to favour; `encode_first` too, where a text's first word is spelt differently.
    """
    by_clip = [options] * len(bounds) if isinstance(options, DecodeOptions) else options
    width = by_clip[0].beam_size
    distinct = {each: _Steering.of(each, encode, encode_first) for each in set(by_clip)}
    steering = [distinct[each] for each in by_clip]
    live = [Hypothesis(clip) for clip in range(len(bounds))]
    ended: list[list[Hypothesis]] = [[] for _ in bounds]
    while live:
        log_probabilities = logits.log_softmax(-1)
        scores = _steered(log_probabilities, live, steering)
        top = _top_indices(scores, width + 1 if width > 1 else 1)
        columns = (top.tolist(), scores.gather(1, top).tolist(), log_probabilities.gather(1, top).tolist())
        candidates: dict[int, list[tuple[float, int, int, float]]] = {}
        for row, (parent, *options_) in enumerate(zip(live, *columns, strict=True)):
            for token, score, log_probability in zip(*options_, strict=True):
                entry = (parent.score + score, row, token, parent.log_probability + log_probability)
                candidates.setdefault(parent.clip, []).append(entry)
        rows, following = [], []
        for clip, entries in candidates.items():
            kept = []
            for score, row, token, total in sorted(entries, key=lambda entry: -entry[0]):
                tokens = live[row].tokens
                if token == end or len(tokens) >= bounds[clip]:
                    ended[clip].append(Hypothesis(clip, tokens, total, score, finished=token == end))
                else:
                    kept.append((row, Hypothesis(clip, (*tokens, token), total, score)))
                if len(kept) == width:
                    break
            if len(ended[clip]) < width or (width > 1 and _still_leads(kept, ended[clip])):
                rows += [row for row, _ in kept]
                following += [hypothesis for _, hypothesis in kept]
        live = following
        if live:
            logits = step(rows, [hypothesis.tokens[-1] for hypothesis in live])
    return [max(found, key=lambda h: (h.finished, h.score / (len(h.tokens) + 1))) for found in ended]


def _top_indices(scores: Tensor, count: int) -> Tensor:
    """As `topk` on each row. That is slow on a whole vocabulary, so it first finds the blocks that hold them."""
    size = scores.shape[1]
    if size < _BLOCK * (count + 1):
        return scores.topk(min(count, size)).indices
    whole, device = size - size % _BLOCK, scores.device
    blocks = scores[:, :whole].unflatten(1, (-1, _BLOCK)).amax(2).topk(count).indices
    within = (blocks[..., None] * _BLOCK + torch.arange(_BLOCK, device=device)).flatten(1)
    tokens = torch.cat([within, torch.arange(whole, size, device=device).expand(len(scores), -1)], 1)
    return tokens.gather(1, scores.gather(1, tokens).topk(count).indices)


def _still_leads(kept: Sequence[tuple[int, Hypothesis]], ended: Sequence[Hypothesis]) -> bool:
    """Unlikely hypotheses that end early must not use up the beam while a likelier one is being written."""
    return bool(kept) and kept[0][1].score > max(hypothesis.score for hypothesis in ended)


def _forms(word: str) -> set[str]:
    return {word, word[:1].upper() + word[1:]}


def _continuations(words: Sequence[Sequence[int]]) -> dict[tuple[int, ...], set[int]]:
    following: dict[tuple[int, ...], set[int]] = {}
    for tokens in words:
        for index, token in enumerate(tokens):
            following.setdefault(tuple(tokens[:index]), set()).add(token)
    return following


def _steered(log_probabilities: Tensor, live: Sequence[Hypothesis], steering: Sequence[_Steering]) -> Tensor:
    if not any(own.favoured or own.temperature or own.max_repeats is not None for own in steering):
        return log_probabilities
    bonus = torch.zeros(log_probabilities.shape)
    for row, hypothesis in enumerate(live):
        tokens, own = hypothesis.tokens, steering[hypothesis.clip]
        for length in range(min(own.longest, len(tokens)) + 1):
            if following := own.favoured.get(tokens[len(tokens) - length :]):
                bonus[row, list(following)] = _NEXT_BONUS if length else _FIRST_BONUS
        if following := own.opening.get(tokens):
            bonus[row, list(following)] = _NEXT_BONUS if tokens else _FIRST_BONUS
        if (max_repeats := own.max_repeats) is not None:
            for length in range(1, min(_LONGEST_LOOP, len(tokens) // max_repeats) + 1):
                if tokens[-length * max_repeats :] == tokens[-length:] * max_repeats:
                    bonus[row, tokens[-length]] = -math.inf
        if own.temperature:  # the highest score under Gumbel noise is a draw at that temperature
            bonus[row] -= own.temperature * torch.empty_like(bonus[row]).exponential_().clamp(min=1e-30).log()
    return log_probabilities + bonus.to(log_probabilities.device)
