"""What is made equal before a hypothesis is compared with its reference."""

import unicodedata
from collections.abc import Callable
from functools import cache
from typing import cast

import regex

from voicefit.errors import VoicefitError, unknown
from voicefit.text.tags import ONE_WORD_TAG, without_tags

# NFKC for ligatures, presentation forms and widths, but not for signs such as ½ and ², which it would misread.
_COMPATIBLE = regex.compile(r"[[\p{L}\ufb00-\ufdff\uff00-\uffef]--[\0-\x7f]]+", regex.V1)
# Joiners, soft hyphens, direction marks and Arabic's stretching stroke. The zero-width space parts words.
_INVISIBLE = regex.compile(r"[[\p{Cf}\p{Default_Ignorable_Code_Point}\u0640]--\u200b]", regex.V1)
# Code points that keyboards type for one and the same letter or sign, which Unicode's normal forms keep apart.
_LOOKALIKES = str.maketrans(
    dict.fromkeys("’‘ʼʻ`´׳", "'")
    | dict.fromkeys("‐‑", "-")
    | dict(zip("یکہۃ۰۱۲۳۴۵۶۷۸۹", "يكهة٠١٢٣٤٥٦٧٨٩", strict=True))  # Persian and Urdu forms, as Arabic's
    | {"ۀ": "هٔ", "ۂ": "هٔ", "ș": "ş", "ț": "ţ"}
)
# Letters that are also typed in pieces, as a consonant, a virama and a joiner.
_IN_PIECES = {f"{base}\u0d4d\u200d": letter for base, letter in zip("ണനരലളക", "ൺൻർൽൾൿ", strict=True)} | {
    "ত\u09cd\u200d": "ৎ",
    "र\u094d\u200d": "ऱ\u094d",
}
_PIECES = regex.compile("|".join(_IN_PIECES))
_SARA_AM = regex.compile(r"([\u0e4d\u0ecd])([\u0e48-\u0e4b\u0ec8-\u0ecb]?)[\u0e32\u0eb2]")  # Thai's and Lao's
_PERSIAN = regex.compile("[پچژگکی]")  # where a dotless ى is one more way to type ی
# Marks that most writing leaves out: the vowels of Arabic, Hebrew and Syriac, and Russian's stress.
_OPTIONAL_MARKS = regex.compile(
    r"[[\u0591-\u05c7\u0610-\u061a\u064b-\u0652\u0656-\u065f\u0670\u06d6-\u06ed\u0730-\u074a]&&\p{M}]"
    r"|(?<=\p{Cyrillic})\u0301",
    regex.V1,
)
_OPTIONAL_SIGNS = str.maketrans("أإآٱё", "ااااе")
_HAN = regex.compile(r"\p{Han}")
_MAY_BE_FORGIVEN = regex.compile(r"[\p{Han}أإآٱёЁ]|" + _OPTIONAL_MARKS.pattern, regex.V1)
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")
_TURKISH = regex.compile("[ıİğĞşŞ]")

_RUN = r"[\p{L}\p{M}\p{N}\p{Co}]+"
_JOINT = r"'|(?<=\d)[.,:](?=\d)"  # don't, 3.5, 10:30
_SPOKEN_SIGN = r"[\p{Sc}%&+=@°]"
_WORD = regex.compile(rf"{_RUN}(?:(?:{_JOINT}){_RUN})*|{_SPOKEN_SIGN}")
_VERBATIM_WORD = regex.compile(rf"{ONE_WORD_TAG}|{_RUN}(?:(?:{_JOINT}|-){_RUN})*(?:-(?!-))?|{_SPOKEN_SIGN}")


def lower_case(text: str) -> str:
    """Lower case in which İ is i, and I is ı inside a word that has another Turkish letter."""

    def dotless(word: "regex.Match[str]") -> str:
        return str(word[0].replace("I", "ı") if _TURKISH.search(word[0]) else word[0])

    if _TURKISH.search(text):
        text = _LETTERS.sub(dotless, text)
    return text.lower().replace("i\u0307", "i")


def _fold(text: str) -> str:
    if text.isascii():
        return text.lower().replace("`", "'")
    text = _INVISIBLE.sub("", _PIECES.sub(lambda pieces: _IN_PIECES[pieces[0]], text))
    text = _COMPATIBLE.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)
    text = _SARA_AM.sub(lambda am: am[2] + ("ำ" if am[1] == "\u0e4d" else "ຳ"), _INVISIBLE.sub("", text))
    text = unicodedata.normalize("NFC", text.replace("ى", "ی") if _PERSIAN.search(text) else text)
    text = unicodedata.normalize("NFC", lower_case(text).casefold())
    return unicodedata.normalize("NFC", text.translate(_LOOKALIKES))


def _default(text: str) -> str:
    return " ".join(_WORD.findall(_fold(without_tags(text))))


def _lenient(text: str) -> str:
    text = _OPTIONAL_MARKS.sub("", _default(text)).translate(_OPTIONAL_SIGNS)
    return _simplifier()(text) if _HAN.search(text) else text


@cache
def _simplifier() -> Callable[[str], str]:
    import opencc

    return cast("Callable[[str], str]", opencc.OpenCC("t2s").convert)


def lenient_may_differ(text: str) -> bool:
    """Whether the text has anything that `lenient` could forgive and `default` does not."""
    return bool(_MAY_BE_FORGIVEN.search(text))


def sentence_key(text: str) -> str:
    """Equal for texts that are the same sentence, whatever their case, spacing and punctuation."""
    return _lenient(text).replace(" ", "").replace("'", "")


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
    "lenient": _lenient,
    "whisper-english": _whisper_english,
    "verbatim": _verbatim,
    "none": _none,
}
NORMALIZERS = tuple(_BY_NAME)


def normalizer(name: str) -> Callable[[str], str]:
    """A normaliser by name.

    `default` folds case and removes punctuation and tags ("[laugh]") in any script, and drops no word.
    `lenient` also forgives optional vowel marks, and traditional Chinese for simplified. `verbatim` keeps
    hyphens, cut-off words ("b-") and tags as written. `whisper-english` is OpenAI's, which rewrites
    numbers and drops fillers. `none` changes nothing, so case and punctuation count.
    """
    if name not in _BY_NAME:
        raise unknown("normalizer", name, NORMALIZERS)
    return _BY_NAME[name]


def normalize_pair(name: str, one: str, other: str) -> tuple[str, str]:
    """Both texts normalised. A capital I is the small of i or of Turkish ı: the other text says which."""
    normalize = normalizer(name)
    if normalize in (_default, _lenient, _verbatim):
        one, other = _dotless_as_in(other, one), _dotless_as_in(one, other)
    return normalize(one), normalize(other)


def _dotless_as_in(model: str, text: str) -> str:
    if "I" not in text or not _TURKISH.search(model):
        return text
    words = set(_LETTERS.findall(lower_case(model)))

    def dotless(word: "regex.Match[str]") -> str:
        return str(small if (small := lower_case(word[0].replace("I", "ı"))) in words else word[0])

    return str(_LETTERS.sub(dotless, text))
