"""A person's list of words to favour."""

import re
from collections.abc import Iterable, Sequence

from voicefit.errors import VoicefitError
from voicefit.serve.enrolment.prompts import tidy

MAX_WORDS, MAX_WORD_CHARACTERS = 200, 60
_SEPARATORS = re.compile(r"(?<!\d),|,(?!\d)|[;\n\r\t，、；،؛]")  # the comma of "1,000" is none


def checked_words(words: Iterable[str]) -> tuple[str, ...]:
    """Without blanks and repeats. Of two that differ only in case, the first stays."""
    kept: dict[str, str] = {}
    for word in filter(None, map(tidy, words)):
        kept.setdefault(word.casefold(), word)
    if len(kept) > MAX_WORDS:
        raise VoicefitError(f"The list can hold {MAX_WORDS} words. Remove some that you need less.")
    if any(len(word) > MAX_WORD_CHARACTERS for word in kept.values()):
        raise VoicefitError(
            f"A word or name can have {MAX_WORD_CHARACTERS} characters. Put commas between several."
        )
    return tuple(kept.values())


def typed_words(entries: Sequence[str]) -> tuple[str, ...]:
    """The words in what someone typed, where an entry may be a list with commas."""
    parts = (part for entry in entries for part in _SEPARATORS.split(entry))
    if words := checked_words(part for part in parts if any(map(str.isalnum, part))):
        return words
    raise VoicefitError("There is no word to add. Type a word or a name first.")
