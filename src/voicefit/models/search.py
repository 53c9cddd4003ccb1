"""Greedy and beam search, for any family that writes one token after another."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from weakref import WeakValueDictionary

import langcodes
import torch
from torch import Tensor

from voicefit.audio import SAMPLE_RATE
from voicefit.models.decoding import DecodeOptions
from voicefit.models.favoured_words import FavouredWords, Hypothesis, Spelling

Step = Callable[[Sequence[int], Sequence[int]], Tensor]  # (parent rows, their next tokens) -> logits
NextToken = tuple[int, float, float]  # a token, its score and its log-probability

_LONGEST_LOOP = 40  # tokens
_BLOCK = 128  # tokens
_TOKENS_PER_S = 30  # more than anyone says, in a script that the vocabulary covers
_BYTES_PER_S = 90  # the same where each letter is spelt in up to three bytes
_COVERED_SCRIPTS = {"Latn", "Cyrl", "Grek", "Arab", "Hebr", "Hans", "Hant", "Jpan", "Kore"}
# A long list takes longer to spell than a clip takes to decode, so searches that run together share it.
_favoured: WeakValueDictionary[tuple[tuple[str, ...], Spelling], FavouredWords] = WeakValueDictionary()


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


class Search:
    """The search for one clip's text. `advance` takes any number of them a token further."""

    def __init__(
        self, options: DecodeOptions, spelling: Spelling, end: int, bound: int, prefix: Sequence[int] = ()
    ) -> None:
        """`bound` is the most tokens that a text may have, with its `prefix`."""
        self.live = [Hypothesis(tuple(prefix))]  # a row of logits each; none once the search is over
        self.parents = [0]  # for each of those, the row of the step before that it continues
        self.options, self._end, self._bound = options, end, bound
        self._ended: list[Hypothesis] = []
        self.favoured = None
        if options.words:
            key = options.words, spelling
            self.favoured = _favoured[key] = _favoured.get(key) or FavouredWords(*key)
        encode = spelling.encode_first or spelling.encode
        self._forced = (*encode(options.forced_text), end) if options.forced_text else ()

    @property
    def best(self) -> Hypothesis:
        return max(self._ended, key=lambda each: (each.finished, each.mean_score))

    @property
    def is_steered(self) -> bool:
        return bool(self._forced or self.options.temperature) or self.options.max_repeats is not None

    def steer(self, scores: Tensor) -> None:
        """Changes its rows of log-probabilities, in place, into what the options make of them."""
        max_repeats, temperature = self.options.max_repeats, self.options.temperature
        for row, tokens in zip(scores, (each.tokens for each in self.live), strict=True):
            if self._forced:
                row.fill_(-math.inf)
                row[self._forced[min(len(tokens), len(self._forced) - 1)]] = 0
            if max_repeats is not None:
                for length in range(1, min(_LONGEST_LOOP, len(tokens) // max_repeats) + 1):
                    if tokens[-length * max_repeats :] == tokens[-length:] * max_repeats:
                        row[tokens[-length]] = -math.inf
            if temperature:  # the highest score under Gumbel noise is a draw at that temperature
                row -= temperature * torch.empty_like(row).exponential_().clamp(min=1e-30).log()

    def extend(self, candidates: Sequence[Sequence[NextToken]]) -> None:
        """Keeps the best continuations, given those worth trying for each live hypothesis."""
        width, length = self.options.beam_size, len(self.live[0].tokens)
        tried = [(row, each) for row, own in enumerate(candidates) for each in own]
        if width > 1 and not self.favoured and length < self._bound:  # at most `width` of the best are ends
            tried = sorted(tried, key=lambda entry: -self.live[entry[0]].score - entry[1][1])[: 2 * width]
        kept = []
        for row, child in _ranked([(row, self._child(self.live[row], *each)) for row, each in tried], width):
            if len(child.tokens) == length:
                self._ended.append(child)
            else:
                kept.append((row, child))
                if len(kept) == width:
                    break
        if len(self._ended) >= width and not (width > 1 and self._still_leads(kept)):
            kept = []
        self.parents, self.live = [row for row, _ in kept], [child for _, child in kept]

    def _child(self, parent: Hypothesis, token: int, score: float, log_probability: float) -> Hypothesis:
        """One that ends, or reaches the bound, has no more tokens than its parent."""
        ends = token == self._end
        tokens = parent.tokens if ends or len(parent.tokens) >= self._bound else (*parent.tokens, token)
        child = Hypothesis(tokens, parent.log_probability + log_probability, parent.score + score, ends)
        return self.favoured.credited(parent, child, token) if self.favoured else child

    def _still_leads(self, kept: Sequence[tuple[int, Hypothesis]]) -> bool:
        """Unlikely hypotheses that end early must not use up the beam while a likelier one is being written."""
        best = max(each.score for each in self._ended)
        return any(hypothesis.rank > best for _, hypothesis in kept)


def advance(searches: Sequence[Search], logits: Tensor) -> None:
    """`logits` has a row for each live hypothesis of each search. Only the best few of a row leave the device."""
    log_probabilities = scores = logits.log_softmax(-1)
    spans, stop = [], 0
    for each in searches:
        spans.append(slice(stop, stop := stop + len(each.live)))
        if each.is_steered:
            scores = scores.clone() if scores is log_probabilities else scores
            each.steer(scores[spans[-1]])
    # A beam takes one token more, since one may be the end.
    counts = [each.options.beam_size + (each.options.beam_size > 1) for each in searches]
    top = _top_indices(scores, max(counts))
    tokens, values = top.tolist(), torch.stack([scores.gather(1, top), log_probabilities.gather(1, top)])
    rows = [list(zip(*row, strict=True)) for row in zip(tokens, *values.tolist(), strict=True)]
    for each, span, count in zip(searches, spans, counts, strict=True):
        tried = [row[:count] for row in rows[span]]
        if each.favoured:  # which reads the rows bit by bit
            on_host = scores[span].cpu(), log_probabilities[span].cpu()
            for own, hypothesis, score, odds in zip(tried, each.live, *on_host, strict=True):
                proposed = each.favoured.proposals(hypothesis.tokens, score, each.options.beam_size)
                more = sorted(proposed - {token for token, _, _ in own})
                own.extend(zip(more, score[more].tolist(), odds[more].tolist(), strict=True))
        each.extend(tried)


def run_alone(search: Search, logits: Tensor, step: Step) -> Hypothesis:
    """One search to its end, from the `logits` of its first token."""
    advance([search], logits)
    while search.live:
        advance([search], step(search.parents, [each.tokens[-1] for each in search.live]))
    return search.best


def _ranked(entries: Sequence[tuple[int, Hypothesis]], width: int) -> list[tuple[int, Hypothesis]]:
    """The best first. Those that end within a favoured word take at most half the beam."""
    ranked = sorted(entries, key=lambda entry: -entry[1].rank)
    if any(hypothesis.pending_bonus for _, hypothesis in ranked):
        surest = sorted(ranked, key=lambda entry: -entry[1].score)[: width // 2]
        ranked = [*surest, *(entry for entry in ranked if not any(entry is e for e in surest))]
    return ranked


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
