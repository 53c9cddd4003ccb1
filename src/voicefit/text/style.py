"""Training labels in the style that the model already writes, so that it learns voices and not typography."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, get_args

import regex

from voicefit.errors import unknown
from voicefit.text.normalize import lower_case

Style = Literal["auto", "keep", "sentence"]
_Kind = Literal["capitals", "lower", "written", "uncased"]

_UPPER = regex.compile(r"[\p{Lu}\p{Lt}]")
_LOWER = regex.compile(r"[\p{Ll}--[ß\p{Georgian}]]", regex.V1)  # neither has a capital in ordinary use
_TAG = regex.compile(r"(\[[^\s\[\]]+\]|<[^\s<>]+>)")  # [noise], <unk>
_PUNCTUATION = regex.compile(r"[.,?!;:…](?!\d)")
_SENTENCE_START = regex.compile(
    r"(^[^\p{L}\p{N}]*(?:(?<=['’])[stnk][ -])?|(?<!\b\p{L})[.?!]\s+[\p{P}]*)(\p{L})"
)
_ENGLISH_I = regex.compile(r"(?<![\w'’.-])i(?![\w-]|\.\w)")
_OPEN_END = regex.compile(r"[[\p{Latin}\p{Cyrillic}\p{Greek}\d]\p{M}]['’]?$", regex.V1)
_PHRASE_WORDS = 4  # a row in capitals that is this long is not an acronym


def restyle(texts: Sequence[str], languages: Sequence[str | None], style: Style = "auto") -> list[str]:
    """Labels in sentence style: a first capital, English "I" and a closing full stop. No word changes.

    `auto` restyles rows that are all in capitals, or in lower case with no punctuation, where that is a
    convention of the corpus and not a stray "OK" or "NASA". `sentence` restyles every row, and lowers
    only those in capitals. `keep` changes nothing. A row with no language is taken to be English.
    """
    if style not in get_args(Style):
        raise unknown("transcript style", style, get_args(Style))
    if style == "keep":
        return list(texts)
    kinds = [_kind(text) for text in texts]
    chosen = _conventions(texts, kinds) if style == "auto" else {"capitals", "lower", "written"}
    return [
        _sentence(text, language, kind == "capitals") if kind in chosen else text
        for text, language, kind in zip(texts, languages, kinds, strict=True)
    ]


def _kind(text: str) -> _Kind:
    text = _TAG.sub("", text)
    upper, lower = _UPPER.search(text), _LOWER.search(text)
    if not lower:
        return "capitals" if upper else "uncased"
    return "written" if upper or _PUNCTUATION.search(text) else "lower"


def _conventions(texts: Sequence[str], kinds: Sequence[_Kind]) -> set[str]:
    rows = Counter(kinds)
    phrases = {kind for text, kind in zip(texts, kinds, strict=True) if len(text.split()) >= _PHRASE_WORDS}
    return {kind for kind in ("capitals", "lower") if kind in phrases or rows[kind] > rows["written"]}


def _sentence(text: str, language: str | None, capitals: bool) -> str:
    text = lower_case(text.strip()) if capitals else text.strip()
    if language is None or language.lower().startswith("en"):
        text = _ENGLISH_I.sub("I", text)
    text = _SENTENCE_START.sub(lambda start: start[1] + start[2].title(), text)
    return text + "." if _OPEN_END.search(text) else text
