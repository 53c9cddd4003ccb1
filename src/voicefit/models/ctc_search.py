"""Prefix beam search over CTC frames, with words to favour."""

import heapq
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import regex
from torch import Tensor

from voicefit.models.alphabet import Alphabet
from voicefit.text import is_unspaced

_BONUS = 1.5  # added to the log-probability for each character of a favoured word
_FAVOURING_WIDTH = 8  # such a word has to stay in the beam until it is whole
_FLOOR = -14.0  # symbols less likely than this are not tried
_BOUNDARY = regex.compile(r"[^\w']")


@dataclass(slots=True)
class _Prefix:
    total: float  # over every path that writes this text and ends in this symbol
    best: float  # of the likeliest of them
    path: Any  # that one, as nested (row, earlier rows)


class _Favoured:
    """A word earns its bonus letter by letter, and gives it back if it turns into another word."""

    def __init__(self, words: Iterable[str]) -> None:
        plain = filter(None, (_plain(word).strip() for word in words))
        self._whole = {word if is_unspaced(word) else f" {word} " for word in plain}
        self._begun = {word[:end] for word in self._whole for end in range(1, len(word))}
        self._longest = max(map(len, self._whole), default=0)
        self._known = {"": (0, 0)}  # text: the characters of its whole words, and of one that it ends within

    def bonus(self, text: str, final: bool = False) -> float:
        if not self._whole:
            return 0.0
        return _BONUS * (self._characters(f"{text} ")[0] if final else sum(self._characters(text)))

    def _characters(self, text: str) -> tuple[int, int]:
        if text not in self._known:
            tail = _plain(f" {text}"[-self._longest :])
            ends = [tail[start:] for start in range(len(tail))]
            whole, begun = (
                next((len(end.strip()) for end in ends if end in forms), 0)
                for forms in (self._whole, self._begun)
            )
            self._known[text] = (self._characters(text[:-1])[0] + whole, begun)
        return self._known[text]


def best_path(frames: Tensor, alphabet: Alphabet, width: int, words: Sequence[str] = ()) -> list[int]:
    """A row for each of (frames, rows): the likeliest alignment of the text whose alignments sum highest."""
    favoured, width = _Favoured(words), max(width, _FAVOURING_WIDTH if words else 1)
    top = frames.topk(min(2 * width, frames.shape[1]))
    beam = {("", alphabet.blank): _Prefix(0.0, 0.0, None)}
    for values, rows in zip(top.values.tolist(), top.indices.tolist(), strict=True):
        tried = [(value, row) for value, row in zip(values, rows, strict=True) if value > _FLOOR]
        grown: dict[tuple[str, int], _Prefix] = {}
        for (text, last), prefix in beam.items():
            for value, row in tried:
                key = (text if row == last else _written(text, alphabet.symbols[row]), row)
                _merge(grown, key, _Prefix(prefix.total + value, prefix.best + value, (row, prefix.path)))
        # Twice the width, since a text is there both with and without a blank after it.
        kept = heapq.nlargest(2 * width, grown, key=lambda key: grown[key].total + favoured.bonus(key[0]))
        beam = {key: grown[key] for key in kept}
    texts: dict[str, _Prefix] = {}
    for (text, _), prefix in beam.items():
        _merge(texts, text.rstrip(), prefix)
    node = texts[max(texts, key=lambda text: texts[text].total + favoured.bonus(text, final=True))].path
    path = []
    while node:
        row, node = node
        path.append(row)
    return path[::-1]


def _merge(prefixes: dict[Any, _Prefix], key: object, other: _Prefix) -> None:
    prefix = prefixes.setdefault(key, _Prefix(-math.inf, -math.inf, None))
    prefix.total = float(np.logaddexp(prefix.total, other.total))
    if other.best > prefix.best:
        prefix.best, prefix.path = other.best, other.path


def _written(text: str, symbol: str) -> str:
    return text + (symbol.lstrip() if not text or text.endswith(" ") else symbol)


def _plain(text: str) -> str:
    return str(_BOUNDARY.sub(" ", text.lower()))
