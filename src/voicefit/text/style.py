"""Training labels in the style the model already writes, so that it learns voices and not typography."""

from collections.abc import Sequence
from typing import Literal, get_args

import regex

from voicefit.errors import unknown
from voicefit.text.normalize import lower_case

Style = Literal["auto", "keep", "sentence"]
_Kind = Literal["capitals", "lower", "written", "uncased"]

_TAG = r"\[[^\s\[\]]+\]|<[^\s<>]+>"  # [noise], <unk>
_UPPER = regex.compile(r"[\p{Lu}\p{Lt}]")
_LOWER = regex.compile(r"[^\P{Ll}ß]")  # ß stays as it is among capitals
_UNCASED = regex.compile(r"[^\P{Lo}ªº]|\p{Georgian}")
_PUNCTUATION = regex.compile(r"[.,?!;:…](?!\d)")
_SENTENCE_START = regex.compile(
    rf"(^(?:{_TAG}|['’][stnk][ -]|[^\p{{L}}\p{{N}}])*+|(?<!\b\p{{L}})[.?!]\s++\p{{P}}*+)(ij|\p{{L}})"
)
_ENGLISH_I = regex.compile(r"(?<![\w'’.-])i(?![\w-]|\.\w)")
_OPEN_END = regex.compile(r"[\p{Latin}\p{Cyrillic}\p{Greek}\d]\p{M}*['’]?$", regex.REVERSE)

_PHRASE_WORDS = 3  # this many words in capitals are not an acronym
_MANY_ROWS = 20
_STRAY_SHARE = 0.25  # of the written rows; fewer lower-case rows than this are fragments of their sentences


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
    chosen = {text for text, kind in zip(texts, kinds, strict=True) if kind != "uncased"}
    if style == "auto" and (written := kinds.count("written")):
        chosen = _by_convention(texts, kinds, "capitals")
        if kinds.count("lower") >= written * _STRAY_SHARE:
            chosen |= _by_convention(texts, kinds, "lower")
    return [
        _sentence(text, (language or "en").lower(), kind == "capitals") if text in chosen else text
        for text, language, kind in zip(texts, languages, kinds, strict=True)
    ]


def _kind(text: str) -> _Kind:
    text = regex.sub(_TAG, "", text)
    upper, lower = _UPPER.search(text), _LOWER.search(text)
    if _UNCASED.search(text) or not (upper or lower):
        return "uncased"
    if not lower:
        return "capitals"
    return "written" if upper or _PUNCTUATION.search(text) else "lower"


def _by_convention(texts: Sequence[str], kinds: Sequence[_Kind], kind: _Kind) -> set[str]:
    """The rows of one kind, in a manifest that also has written ones, that come from a corpus typed so."""
    rows = {index: text for index, text in enumerate(texts) if kinds[index] == kind}
    bare = {index: text for index, text in rows.items() if not _PUNCTUATION.search(text)}
    phrases = [text for text in bare.values() if len(text.split()) >= _PHRASE_WORDS]
    if len(rows) - len(phrases) >= max(_MANY_ROWS, kinds.count("written") * _STRAY_SHARE):
        return set(rows.values())  # digits or commands, say
    if not phrases:
        return set()
    # A lone word may be an acronym, unless that corpus has the word elsewhere or lies on both sides of it.
    vocabulary = {word for text in phrases for word in text.split()}
    return {
        text
        for index, text in bare.items()
        if len(text.split()) > 1 or text.strip() in vocabulary or (index - 1 in rows and index + 1 in rows)
    }


def _sentence(text: str, language: str, capitals: bool) -> str:
    turkish = language.startswith(("tr", "tur", "az"))

    def capitalize(start: "regex.Match[str]") -> str:
        if start[2] == "ij" and language.startswith(("nl", "dutch")):
            return f"{start[1]}IJ"
        return f"{start[1]}{(start[2].replace('i', 'İ') if turkish else start[2]).title()}"

    text = text.strip()
    if capitals:
        text = lower_case(text.replace("I", "ı") if turkish else text)
    if language.startswith("en"):
        text = _ENGLISH_I.sub("I", text)
    text = _SENTENCE_START.sub(capitalize, text)
    return text + "." if _OPEN_END.match(text) else text
