"""Greedy and beam search, for any family that writes one token after another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import langcodes
import regex
import torch
from torch import Tensor

from voicefit.audio import SAMPLE_RATE
from voicefit.models.base import DecodeOptions
from voicefit.text import is_unspaced

Step = Callable[[Sequence[int], Sequence[int]], Tensor]  # (parent rows, their next tokens) -> logits
Encode = Callable[[str], Sequence[int]]
TokenIds = tuple[int, ...]

_FIRST_BONUS = 2.5  # the most log-probability that the first token of a favoured word is forgiven
_NEXT_BONUS = 5.0  # the same for each later token
_FORGIVEN_SHARE = 0.75  # of what a token costs; any more, and words appear that were not said
_LONGEST_LOOP = 40  # tokens
_BLOCK = 128  # tokens
_TOKENS_PER_S = 30  # more than anyone says, in a script that the vocabulary covers
_BYTES_PER_S = 90  # the same where each letter is spelt in up to three bytes
_COVERED_SCRIPTS = {"Latn", "Cyrl", "Grek", "Arab", "Hebr", "Hans", "Hant", "Jpan", "Kore"}
_START = -1  # stands before a text's first token
_WITHIN_WORD = regex.compile(r"[\w\ufffd]")


@dataclass(frozen=True)
class Spelling:
    """How a family turns text into tokens and back."""

    encode: Encode  # a word or phrase within a text
    decode: Callable[[Sequence[int]], str]
    encode_first: Encode | None = None  # where a text's first word is spelt differently


@dataclass(frozen=True)
class Hypothesis:
    clip: int
    tokens: TokenIds = ()
    log_probability: float = 0.0
    score: float = 0.0  # with the bonuses of the favoured words that it holds whole
    finished: bool = False
    favoured_tokens: int = 0  # in those words, after the first of each
    advance: float = 0.0  # the bonus of a favoured word that it ends within
    costs: tuple[float, ...] = ()  # of its last tokens, in log-probability, where no bonus has paid for them

    @property
    def mean_log_probability(self) -> float:
        return self.log_probability / (len(self.tokens) + 1)

    @property
    def mean_score(self) -> float:
        """A favoured word counts as one token, or adding one would thin out the cost of the rest."""
        return self.score / (len(self.tokens) + 1 - self.favoured_tokens)

    @property
    def rank(self) -> float:
        return self.score + self.advance


class _FavouredWords:
    """A word is advanced its bonus token by token, and keeps it only once it is whole and ends there.

    So a near miss gains nothing from the beginning that it shares with the word. A bonus is less than
    the tokens cost, so a text gains nothing either by holding a word that was not said.
    """

    def __init__(self, words: Sequence[str], spelling: Spelling) -> None:
        self._decode = spelling.decode
        self._whole: dict[TokenIds, str] = {}
        for form in {form for word in words for form in (word, word[:1].upper() + word[1:])}:
            self._whole[tuple(spelling.encode(form))] = form
            if spelling.encode_first:
                self._whole[(_START, *spelling.encode_first(form))] = form
        self._following: dict[TokenIds, set[int]] = {}
        for tokens in self._whole:
            for index, token in enumerate(tokens):
                self._following.setdefault(tokens[:index], set()).add(token)
        self._initials = torch.tensor(sorted(self._following[()] - {_START}), dtype=torch.long)
        self._longest = max(map(len, self._whole))

    def proposals(self, tokens: TokenIds, scores: Tensor, count: int) -> set[int]:
        """The likeliest tokens that begin a word, and those that continue one."""
        later = {token for end in self._ends(tokens) for token in self._following.get(end, ())}
        groups = (self._initials, torch.tensor(sorted(later), dtype=torch.long))
        best = (group[scores[group].topk(min(count, len(group))).indices] for group in groups)
        return {token for group in best for token in group.tolist()}

    def credited(self, parent: Hypothesis, child: Hypothesis, token: int) -> Hypothesis:
        """`child`, which is `parent` followed by `token`, with its bonuses."""
        score, count, costs = child.score, parent.favoured_tokens, parent.costs
        word = next((end for end in self._ends(parent.tokens) if end in self._whole), None)
        if word and (
            child.finished or is_unspaced(self._whole[word]) or not _WITHIN_WORD.match(self._decode([token]))
        ):
            own = _costs_of(word, costs)
            score, count = score + _bonus(own), count + sum(cost > 0 for cost in own[1:])
            costs = (0.0,) * len(costs)
        costs = (*costs, max(1e-9, parent.log_probability - child.log_probability))[-self._longest :]
        ends = self._ends((*parent.tokens, token))
        begun = next((end for end in ends if end in self._following or end in self._whole), ())
        advance = _bonus(_costs_of(begun, costs))
        return replace(child, score=score, favoured_tokens=count, advance=advance, costs=costs)

    def _ends(self, tokens: TokenIds) -> list[TokenIds]:
        """The longest first."""
        tail = (_START, *tokens)[-self._longest :]
        return [tail[start:] for start in range(len(tail))]


def _costs_of(word: TokenIds, costs: Sequence[float]) -> Sequence[float]:
    return costs[len(costs) - len(word) + word.count(_START) :]


def _bonus(costs: Sequence[float]) -> float:
    return sum(
        min(_FORGIVEN_SHARE * cost, _NEXT_BONUS if index else _FIRST_BONUS)
        for index, cost in enumerate(costs)
    )


@dataclass(frozen=True)
class _Steering:
    favoured: _FavouredWords | None
    forced: TokenIds | None
    max_repeats: int | None
    temperature: float

    @classmethod
    def of(cls, options: DecodeOptions, spelling: Spelling, end: int) -> "_Steering":
        favoured = _FavouredWords(options.words, spelling) if options.words else None
        encode = spelling.encode_first or spelling.encode
        forced = (*encode(options.forced_text), end) if options.forced_text else None
        return cls(favoured, forced, options.max_repeats, options.temperature)


def token_bound(samples: int, language: str | None = None) -> int:
    """More tokens than anyone says in that time."""
    return 24 + math.ceil(tokens_per_s(language) * samples / SAMPLE_RATE)


def tokens_per_s(language: str | None) -> int:
    return _BYTES_PER_S if is_spelt_in_bytes(language) else _TOKENS_PER_S


@cache
def is_spelt_in_bytes(language: str | None) -> bool:
    """Vocabularies have few tokens for Malayalam, Burmese, Georgian and the like, and spell them in bytes."""
    if language is None or not langcodes.tag_is_valid(language):
        return False
    return langcodes.Language.get(language).maximize().script not in _COVERED_SCRIPTS


def search(
    logits: Tensor,
    step: Step,
    end: int,
    bounds: Sequence[int],
    options: DecodeOptions | Sequence[DecodeOptions],
    spelling: Spelling,
) -> list[Hypothesis]:
    """The best hypothesis for each clip, given the `logits` of each clip's first token.

    `options` may differ by clip, except in the size of the beam.
    """
    by_clip = [options] * len(bounds) if isinstance(options, DecodeOptions) else options
    width = by_clip[0].beam_size
    distinct = {each: _Steering.of(each, spelling, end) for each in set(by_clip)}
    steering = [distinct[each] for each in by_clip]
    live = [Hypothesis(clip) for clip in range(len(bounds))]
    ended: list[list[Hypothesis]] = [[] for _ in bounds]
    while live:
        candidates: dict[int, list[tuple[int, Hypothesis]]] = {}
        for row, tried in enumerate(_next_tokens(logits, live, steering, width)):
            parent = live[row]
            is_full, favoured = len(parent.tokens) >= bounds[parent.clip], steering[parent.clip].favoured
            candidates.setdefault(parent.clip, []).extend(
                (row, _extended(parent, *each, end, is_full, favoured)) for each in tried
            )
        following = []
        for clip, entries in candidates.items():
            kept = []
            for row, hypothesis in _chosen(entries, live, width):
                if len(hypothesis.tokens) == len(live[row].tokens):
                    ended[clip].append(hypothesis)
                else:
                    kept.append((row, hypothesis))
            if len(ended[clip]) < width or (width > 1 and _still_leads(kept, ended[clip])):
                following += kept
        live = [hypothesis for _, hypothesis in following]
        if live:
            logits = step([row for row, _ in following], [hypothesis.tokens[-1] for hypothesis in live])
    return [max(found, key=lambda h: (h.finished, h.mean_score)) for found in ended]


def _next_tokens(
    logits: Tensor, live: Sequence[Hypothesis], steering: Sequence[_Steering], width: int
) -> list[list[tuple[int, float, float]]]:
    """For each row, the tokens worth trying, each with its score and its log-probability."""
    log_probabilities = logits.log_softmax(-1)
    if any(own.favoured for own in steering):
        log_probabilities = log_probabilities.cpu()  # it is read row by row
    scores = _steered(log_probabilities, live, steering)
    top = _top_indices(scores, width + 1 if width > 1 else 1)
    columns = (top.tolist(), scores.gather(1, top).tolist(), log_probabilities.gather(1, top).tolist())
    tried = [list(zip(*row, strict=True)) for row in zip(*columns, strict=True)]
    for row, hypothesis in enumerate(live):
        if favoured := steering[hypothesis.clip].favoured:
            more = sorted(favoured.proposals(hypothesis.tokens, scores[row], width) - set(columns[0][row]))
            tried[row] += zip(
                more, scores[row, more].tolist(), log_probabilities[row, more].tolist(), strict=True
            )
    return tried


def _extended(
    parent: Hypothesis,
    token: int,
    score: float,
    log_probability: float,
    end: int,
    is_full: bool,
    favoured: _FavouredWords | None,
) -> Hypothesis:
    """One that ends, or reaches the bound, has no more tokens than its parent."""
    tokens = parent.tokens if token == end or is_full else (*parent.tokens, token)
    total = parent.log_probability + log_probability
    child = Hypothesis(parent.clip, tokens, total, parent.score + score, finished=token == end)
    return favoured.credited(parent, child, token) if favoured else child


def _chosen(
    entries: Sequence[tuple[int, Hypothesis]], live: Sequence[Hypothesis], width: int
) -> list[tuple[int, Hypothesis]]:
    """The best candidates, until `width` of them go on. Words begun on credit take at most half the beam."""
    ranked = sorted(entries, key=lambda entry: -entry[1].rank)
    if any(hypothesis.advance for _, hypothesis in ranked):
        surest = sorted(ranked, key=lambda entry: -entry[1].score)[: width // 2]
        ranked = [*surest, *(entry for entry in ranked if not any(entry is e for e in surest))]
    chosen, going_on = [], 0
    for row, hypothesis in ranked:
        chosen.append((row, hypothesis))
        going_on += len(hypothesis.tokens) > len(live[row].tokens)
        if going_on == width:
            break
    return chosen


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
    return any(hypothesis.rank > max(each.score for each in ended) for _, hypothesis in kept)


def _steered(log_probabilities: Tensor, live: Sequence[Hypothesis], steering: Sequence[_Steering]) -> Tensor:
    if not any(own.forced or own.temperature or own.max_repeats is not None for own in steering):
        return log_probabilities
    scores = log_probabilities.to("cpu", copy=True)
    for row, hypothesis in enumerate(live):
        tokens, own = hypothesis.tokens, steering[hypothesis.clip]
        if own.forced:
            scores[row] = -math.inf
            scores[row, own.forced[min(len(tokens), len(own.forced) - 1)]] = 0
        if (max_repeats := own.max_repeats) is not None:
            for length in range(1, min(_LONGEST_LOOP, len(tokens) // max_repeats) + 1):
                if tokens[-length * max_repeats :] == tokens[-length:] * max_repeats:
                    scores[row, tokens[-length]] = -math.inf
        if own.temperature:  # the highest score under Gumbel noise is a draw at that temperature
            scores[row] -= (
                own.temperature * torch.empty_like(scores[row]).exponential_().clamp(min=1e-30).log()
            )
    return scores.to(log_probabilities.device)
