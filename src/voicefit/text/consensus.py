"""Choosing one text from those that several recognisers heard, and saying how far it can be trusted."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from voicefit.text.spelling import agreement
from voicefit.text.style import ended_like

_RARE_SHARE = 0.15  # of the texts in one language; an alphabet that fewer are in is a recogniser's slip
_DIGITS_WEIGHT = 0.5  # digits do not say which words were spoken, so a text that spells them is preferred
_ODD_ALPHABET_WEIGHT = 0.01


@dataclass(frozen=True)
class Draft:
    text: str
    probability: float  # the geometric mean over its tokens


def usual_alphabets(texts: Iterable[str]) -> set[str]:
    counts = Counter(filter(None, map(_alphabet, texts)))
    return {name for name, count in counts.items() if count >= _RARE_SHARE * counts.total()}


def choose(drafts: Sequence[Draft], language: str | None, alphabets: set[str]) -> tuple[str, float]:
    """The best text and its confidence: its probability, times the share of its letters that the others heard.

    With no others, the probability squared stands in for that share.
    """

    def confidence(draft: Draft) -> float:
        shares = [agreement(draft.text, other.text, language) for other in drafts if other is not draft]
        return _weight(draft, alphabets) * (fmean(shares) if shares else draft.probability**2)

    def preference(draft: Draft) -> tuple[float, float]:
        factor = _DIGITS_WEIGHT if any(map(str.isdigit, draft.text)) else 1.0
        return factor * confidence(draft), factor * _weight(draft, alphabets)

    best = max(drafts, key=preference)
    # Parakeet leaves many sentences open, and a model that is trained on them stops writing full stops.
    return ended_like(best.text, (draft.text for draft in drafts)), confidence(best)


def _weight(draft: Draft, alphabets: set[str]) -> float:
    is_odd = _alphabet(draft.text) not in (None, *alphabets)
    return (draft.probability if draft.text else 0.0) * (_ODD_ALPHABET_WEIGHT if is_odd else 1.0)


def _alphabet(text: str) -> str | None:
    """That of most of its letters. Japanese mixes three, which count as one."""
    names = Counter(unicodedata.name(letter, "?").split()[0] for letter in text if letter.isalpha())
    name = max(names, key=names.__getitem__, default=None)
    return "CJK" if name and name.startswith(("HIRAGANA", "KATAKANA")) else name
