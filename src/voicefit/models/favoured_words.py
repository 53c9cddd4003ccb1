"""A search's hypotheses, and the bonus that they get for holding a favoured word."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import regex
import torch
from torch import Tensor

from voicefit.text import is_unspaced

Encode = Callable[[str], Sequence[int]]
TokenIds = tuple[int, ...]

_FIRST_BONUS = 2.5  # the most log-probability that the first token of a favoured word is forgiven
_NEXT_BONUS = 5.0  # the same for each later token
_FORGIVEN_SHARE = 0.75  # of what a token costs; any more, and words appear that were not said
_START = -1  # stands before a text's first token
_WITHIN_WORD = regex.compile(r"[\w\ufffd]")


@dataclass(frozen=True)
class Spelling:
    """How a family turns text into tokens and back."""

    encode: Encode  # a word or phrase within a text
    decode: Callable[[Sequence[int]], str]
    encode_first: Encode | None = None  # where a text's first word is spelt differently


@dataclass(slots=True)
class Hypothesis:
    tokens: TokenIds = ()
    log_probability: float = 0.0
    score: float = 0.0  # with the bonuses of the favoured words that it holds whole
    finished: bool = False
    favoured_tokens: int = 0  # in those words, after the first of each
    pending_bonus: float = 0.0  # of a favoured word that it ends within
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
        return self.score + self.pending_bonus


class FavouredWords:
    """A word earns its bonus token by token, and keeps it only once it is whole and ends there.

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
        pending = _bonus(_costs_of(begun, costs))
        return replace(child, score=score, favoured_tokens=count, pending_bonus=pending, costs=costs)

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
