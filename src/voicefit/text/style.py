"""Training labels in the style the model already writes, so that it learns voices and not typography."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal, get_args

import regex
from rapidfuzz.distance import Levenshtein

from voicefit.errors import unknown
from voicefit.text.normalize import lower_case, normalizer
from voicefit.text.scripts import split_words
from voicefit.text.tags import ONE_WORD_TAG

Style = Literal["auto", "keep", "sentence"]
_Kind = Literal["capitals", "lower", "written", "uncased"]

_UPPER = regex.compile(r"[\p{Lu}\p{Lt}]")
_LOWER = regex.compile(r"[^\P{Ll}ß]")  # ß stays as it is among capitals
_UNCASED = regex.compile(r"[^\P{Lo}ªº]|\p{Georgian}")
_PUNCTUATION = regex.compile(r"[.,?!;:…](?!\d)")
_SENTENCE_START = regex.compile(
    rf"(^(?:{ONE_WORD_TAG}|['’][stnk][ -]|[^\p{{L}}\p{{N}}])*+|(?<!\b\p{{L}})[.?!]\s++\p{{P}}*+)(ij|\p{{L}})"
)
_ENGLISH_I = regex.compile(r"(?<![\w'’.-])i(?![\w-]|\.\w)")
_OPEN_END = regex.compile(r"[\p{Latin}\p{Cyrillic}\p{Greek}\d]\p{M}*['’]?$", regex.REVERSE)
_LAST_MARK = regex.compile(r"[\p{Term}…]$")
_SENTENCE_END = regex.compile(r"[\p{STerm}…]\p{P}*$")
_ANY_MARK = regex.compile(r"[\p{Term}…](?!\d)")
_FIRST_LETTER = regex.compile(r"^(ij|\p{L})")
_COUNTED = {"commas": ",،、，", "full_stops": ".。।۔", "question_marks": "?؟？"}

_PHRASE_WORDS = 3  # this many words in capitals are not an acronym
_MANY_ROWS = 20
_STRAY_SHARE = 0.25  # of the written rows; fewer lower-case rows than this are fragments of their sentences
_RARE_SHARE = 0.1  # of the rows; a corpus that has marks, or capitals, in fewer was typed without them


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


def lack_typography(texts: Sequence[str]) -> bool:
    """Whether a corpus is typed with no punctuation, or with no capitals in a script that has them."""
    spoken = [text for text in texts if text]
    cased = [text for text in spoken if is_cased(text)]
    return any(
        len(rows) >= _MANY_ROWS and sum(bool(sign.search(row)) for row in rows) < _RARE_SHARE * len(rows)
        for rows, sign in ((spoken, _ANY_MARK), (cased, _UPPER))
    )


def is_cased(text: str) -> bool:
    return _kind(text) != "uncased"


def capitalized(word: str, language: str | None) -> str:
    code = (language or "en").lower()

    def capital(letter: "regex.Match[str]") -> str:
        if letter[0] == "ij" and code.startswith(("nl", "dutch")):
            return "IJ"
        return str((letter[0].replace("i", "İ") if _is_turkish(code) else letter[0]).title())

    return str(_FIRST_LETTER.sub(capital, word))


def with_typography_of(model: str, text: str, language: str | None) -> str:
    """`text` with the capitals and closing marks of `model`, a transcript of the same speech. No word changes.

    Nothing is taken away, but a last full stop may become another mark.
    """
    normalized = normalizer("default")
    words, theirs = split_words(text), split_words(model)
    styled = list(words)
    for index, other, is_equal in _paired(list(map(normalized, words)), list(map(normalized, theirs))):
        if is_equal and theirs[other][0].istitle() and not _starts_sentence(theirs, other):
            styled[index] = capitalized(words[index], language)
        if (mark := _LAST_MARK.search(theirs[other])) and words[index][-1].isalnum() and words[index + 1 :]:
            styled[index] += mark[0]
    for index in range(1, len(words)):
        if styled[index - 1] != words[index - 1] and _starts_sentence(styled, index):
            styled[index] = capitalized(styled[index], language)
    takes_end = words and (text.endswith(".") or (words[-1][-1].isalnum() and not is_cased(text)))
    if takes_end and (last := _SENTENCE_END.search(model)):
        styled[-1] = _LAST_MARK.sub("", styled[-1]) + last[0][0].replace("…", ".")
    result = _respelt(text, words, styled)
    return result if split_words(normalized(result)) == split_words(normalized(text)) else text


def ended_like(text: str, models: Iterable[str]) -> str:
    """`text` with the last mark of the first of `models` that ends a sentence, if it ends in none itself."""
    marks = (found[0][0] for model in models if (found := _SENTENCE_END.search(model)))
    return text + next(marks, "").replace("…", ".") if _OPEN_END.search(text) else text


def _paired(words: Sequence[str], others: Sequence[str]) -> Iterator[tuple[int, int, bool]]:
    """The places of each two words that are aligned, and whether they are equal."""
    for block in Levenshtein.opcodes(words, others):
        if block.tag in ("equal", "replace"):
            for step in range(block.dest_end - block.dest_start):
                yield block.src_start + step, block.dest_start + step, block.tag == "equal"


def _respelt(text: str, words: Sequence[str], spellings: Sequence[str]) -> str:
    """`text` with each of its words in a new spelling, and the spaces between them as they were."""
    pieces, end = [], 0
    for word, new in zip(words, spellings, strict=True):
        start = text.index(word, end)
        pieces += [text[end:start], new]
        end = start + len(word)
    return "".join(pieces)


def count_marks(texts: Iterable[str]) -> dict[str, int]:
    """Commas, full stops, question marks and inner capitals: those that begin no sentence, and are not "I"."""
    counts = dict.fromkeys([*_COUNTED, "inner_capitals"], 0)
    for text in texts:
        marks = _ANY_MARK.findall(text)
        for name, signs in _COUNTED.items():
            counts[name] += sum(mark in signs for mark in marks)
        counts["inner_capitals"] += sum(
            word[0].istitle() and bool(_LOWER.match(word, 1)) and not _SENTENCE_END.search(before)
            for before, word in pairwise(text.split())
        )
    return counts


def _starts_sentence(words: Sequence[str], index: int) -> bool:
    return index == 0 or bool(_SENTENCE_END.search(words[index - 1]))


def _is_turkish(language: str) -> bool:
    return language.startswith(("tr", "tur", "az"))


def _kind(text: str) -> _Kind:
    text = regex.sub(ONE_WORD_TAG, "", text)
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
    text = text.strip()
    if capitals:
        text = lower_case(text.replace("I", "ı") if _is_turkish(language) else text)
    if language.startswith("en"):
        text = _ENGLISH_I.sub("I", text)
    text = _SENTENCE_START.sub(lambda start: start[1] + capitalized(start[2], language), text)
    return text + "." if _OPEN_END.match(text) else text
