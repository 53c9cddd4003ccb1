"""Language codes: from what people write to a code, and from a code to a base's own spelling of it."""

import re
from collections.abc import Container
from functools import lru_cache

# Codes that name one written language. Whisper has no, tl and jw, and Qwen3-ASR has fil.
_SAME = (("no", "nb"), ("tl", "fil"), ("jv", "jw"), ("he", "iw"), ("id", "in"), ("yi", "ji"), ("ro", "mo"))
_TAG = re.compile(r"([a-z]{2,3})([-_]\S*)?")  # en, eng, en-US, en_US.UTF-8
_REMARK = re.compile(r"\s*\(.*")  # English (Singapore)
_FEWEST_LETTERS = 4  # many shorter words are the name of some small language


def asked_language(name: str | None) -> str | None:
    """The code for an option's value. None asks for detection."""
    return None if name is None or name.strip().lower() in ("", "auto") else language_code(name)


@lru_cache(maxsize=1024)
def language_code(name: str) -> str:
    """The code en for en-US, eng, English and Singaporean English. An unknown name is kept, in lower case."""
    name = name.strip().lower()
    plain = _REMARK.sub("", name)
    tag = None if plain.endswith("english") else _TAG.fullmatch(plain)  # uk-english is not Ukrainian
    if tag and len(tag[1]) == 2:
        return tag[1]
    import langcodes

    found = tag[1] if tag else _named(name) or _named(plain) or _named_at_an_end(plain)
    return (found and langcodes.Language.get(found).prefer_macrolanguage().language) or name


def spelling_in(known: Container[str], code: str) -> str | None:
    """The one of `known` that is the same language as `code`, if any is."""
    same = next((group for group in _SAME if code in group), ())
    return next((each for each in (code, *same) if each in known), None)


def _named(name: str) -> str | None:
    """Only by its whole name. `langcodes.find` takes any that begins the text: Singa for Singaporean English."""
    from language_data import names  # type: ignore[import-untyped]

    key = names.normalize_name(name.replace("_", " "))
    for language in ("und", "en"):  # the names in any language leave out ambiguous ones, such as Hindi
        codes = names.load_trie(names.data_filename(f"trie/{language}/name_to_language.marisa"))
        if key in codes:
            return str(names.get_trie_value(codes, key))
    return None


def _named_at_an_end(name: str) -> str | None:
    """Belgian Dutch, French Canadian or Irish English; but not Irish accent, nor the ambiguous Turkish German."""
    words = re.findall(r"[^\s,/_-]+", name)
    codes = {_named(word) for word in (*words[:1], *words[-1:]) if len(word) >= _FEWEST_LETTERS} - {None}
    if "en" in codes:
        return "en"
    return codes.pop() if len(codes) == 1 and "accent" not in words else None
