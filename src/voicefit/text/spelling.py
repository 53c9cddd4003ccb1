"""A text as bare letters, so that two ways of writing the same sounds can be compared."""

import unicodedata
from functools import cache

import regex
from rapidfuzz.distance import Levenshtein
from unicode_rbnf import RbnfEngine

from voicefit.text.languages import spelling_in
from voicefit.text.normalize import sentence_key
from voicefit.text.scripts import SYLLABLE

_NUMBER = regex.compile(r"[1-9][0-9](?![0-9])(?<![0-9]{3})|[0-9]")  # two digits alone, or else each by itself
_NOT_LETTER = regex.compile(r"[^\p{L}\p{M}\p{N}]")


def letters_of(text: str, language: str | None) -> str:
    """With no case, marks or spaces, and with numbers in words: "3 Bears!" gives "threebears".

    A long number is spelt digit by digit, which shares most of its letters with any way of saying it.
    """
    spelt = _NUMBER.sub(lambda number: f" {_in_words(int(number[0]), language)} ", text)
    letters = _NOT_LETTER.sub("", unicodedata.normalize("NFD", sentence_key(spelt)))
    return str(SYLLABLE.sub(r"\g<0>\g<0>", letters))


@cache
def _in_words(number: int, language: str | None) -> str:
    engine = _engine(language or "en")
    return engine.format_number(number).text if engine else str(number)


@cache
def _engine(language: str) -> RbnfEngine | None:
    code = spelling_in(RbnfEngine.get_supported_languages(), language)
    return RbnfEngine.for_language(code) if code else None


def agreement(one: str, other: str, language: str | None) -> float:
    """The share of their letters that two texts have in common, from 0 to 1."""
    return Levenshtein.normalized_similarity(letters_of(one, language), letters_of(other, language))
