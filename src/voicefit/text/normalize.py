"""What is made equal before a hypothesis is compared with its reference."""

import unicodedata
from collections.abc import Callable
from functools import cache
from typing import cast

import regex

from voicefit.errors import VoicefitError, unknown

# Ligatures, Arabic presentation forms, full and half widths. NFKC on all text would split Thai's SARA AM.
_TYPOGRAPHIC = regex.compile(r"[ĳĲ\ufb00-\ufdff\ufe70-\ufefc\uff00-\uffef]+")
# Soft hyphens, direction marks and the like. The two joiners are spelling in Persian and Indic scripts.
_INVISIBLE = regex.compile(r"[[\p{Cf}\p{Variation_Selector}]--[\u200b-\u200d]]", regex.V1)
_LOOKALIKES = str.maketrans("’‘ʼ`´‐‑", "'''''--")
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")
_TURKISH = regex.compile("[ıİğĞşŞ]")

_RUN = r"[\p{L}\p{M}\p{N}\p{Co}]+"
_JOINT = r"['\u200c\u200d]|(?<=\d)[.,:](?=\d)"  # don't, 3.5, 10:30
_SPOKEN_SIGN = r"[\p{Sc}%&+=@°]"
_WORD = regex.compile(rf"{_RUN}(?:(?:{_JOINT}){_RUN})*|{_SPOKEN_SIGN}")
_VERBATIM_WORD = regex.compile(
    rf"\[[^\s\[\]]+\]|<[^\s<>]+>|{_RUN}(?:(?:{_JOINT}|-){_RUN})*(?:-(?!-))?|{_SPOKEN_SIGN}"
)


def lower_case(text: str) -> str:
    """Lower case in which İ is i, and I is ı inside a word that has another Turkish letter."""

    def dotless(word: "regex.Match[str]") -> str:
        return str(word[0].replace("I", "ı") if _TURKISH.search(word[0]) else word[0])

    if _TURKISH.search(text):
        text = _LETTERS.sub(dotless, text)
    return text.lower().replace("i\u0307", "i")


def _fold(text: str) -> str:
    text = _TYPOGRAPHIC.sub(lambda run: unicodedata.normalize("NFKC", run[0]), _INVISIBLE.sub("", text))
    text = unicodedata.normalize("NFC", text).translate(_LOOKALIKES)
    return unicodedata.normalize("NFC", lower_case(text).casefold())


def _default(text: str) -> str:
    return " ".join(_WORD.findall(_fold(text)))


def _verbatim(text: str) -> str:
    return " ".join(_VERBATIM_WORD.findall(_fold(text)))


@cache
def _english_normalizer() -> Callable[[str], str]:
    from whisper_normalizer.english import EnglishTextNormalizer

    english = EnglishTextNormalizer()
    # Undo the library's own edits, so that the result is the one that Whisper's checkpoints give.
    for word in ("kinda", "sorta", "dunno", "cause"):
        english.replacers.pop(rf"\b{word}\b", None)
    english.standardize_spellings.mapping["mm"] = "hmm"
    return cast("Callable[[str], str]", english)


def _whisper_english(text: str) -> str:
    try:
        return _english_normalizer()(text)
    except (ValueError, AssertionError) as error:
        raise VoicefitError(
            f"The whisper-english normalizer cannot read a number in the text that starts {text[:60]!r}. "
            "Correct that text, or use the default normalizer."
        ) from error


def _none(text: str) -> str:
    return text


_BY_NAME: dict[str, Callable[[str], str]] = {
    "default": _default,
    "whisper-english": _whisper_english,
    "verbatim": _verbatim,
    "none": _none,
}
NORMALIZERS = tuple(_BY_NAME)


def normalizer(name: str) -> Callable[[str], str]:
    """A normaliser by name.

    `default` folds case and removes punctuation in any script, and drops no word. `verbatim` also keeps
    hyphens, cut-off words ("b-") and tags ("[laugh]") as written. `whisper-english` is OpenAI's, which
    rewrites numbers and drops fillers. `none` changes nothing, so case and punctuation count.
    """
    if name not in _BY_NAME:
        raise unknown("normalizer", name, NORMALIZERS)
    return _BY_NAME[name]
