"""Scripts that put no spaces between words, and joining the texts of successive clips in any script."""

from collections.abc import Iterable

import regex

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
SYLLABLE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")  # takes as long to say as two letters
_UNSPACED_LETTER = regex.compile(rf"[{UNSPACED}&&\p{{L}}]", regex.V1)
_SPACED_WORD = regex.compile(rf"[\p{{L}}--{UNSPACED}][[\p{{L}}\p{{M}}]--{UNSPACED}]*", regex.V1)
_PIECE = regex.compile(
    rf"[\p{{Ps}}\p{{Pi}}]?{UNSPACED}[\p{{M}}\p{{Po}}\p{{Pe}}\p{{Pf}}]*|[\S--{UNSPACED}]+", regex.V1
)


def is_unspaced(text: str) -> bool:
    """Whether the text is mostly Chinese, Japanese, Thai or the like, where spaces do not mark words."""
    letters = len(_UNSPACED_LETTER.findall(text))
    return letters > 0 and letters >= len(_SPACED_WORD.findall(text))


def split_words(text: str) -> list[str]:
    """Words between spaces; in unspaced scripts, single letters with their marks and punctuation."""
    return list(_PIECE.findall(text))


def join_texts(texts: Iterable[str]) -> str:
    """With a space between them, except where both are in an unspaced script."""
    pieces: list[str] = []
    for text in filter(None, texts):
        glued = not pieces or (is_unspaced(pieces[-1][-8:]) and is_unspaced(text[:8]))
        pieces.append(text if glued else f" {text}")
    return "".join(pieces)
