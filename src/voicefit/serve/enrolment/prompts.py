"""The sentences that people read, and when two texts are the same sentence."""

import unicodedata
from functools import lru_cache
from pathlib import Path

from voicefit.errors import VoicefitError
from voicefit.files import open_text
from voicefit.text import normalizer, split_words

STARTER, STARTER_LANGUAGE = Path(__file__).with_name("prompts.txt"), "en"
MAX_PROMPT_CHARACTERS, MAX_PROMPTS = 500, 10_000
_MAX_FILE_CHARACTERS = 2_000_000


def tidy(text: str) -> str:
    """One line, with single spaces and composed letters."""
    if any(unicodedata.category(each) in ("Cc", "Cs") and not each.isspace() for each in text):
        raise VoicefitError("The text holds a control character. Type it again as plain text.")
    return unicodedata.normalize("NFC", " ".join(text.replace("\ufeff", "").split()))


@lru_cache(maxsize=2**16)
def sentence_key(text: str) -> str:
    """Equal for texts that differ only in case, punctuation or spacing. Empty where there are no words."""
    return " ".join(split_words(normalizer("default")(text)))


def read_prompts(path: Path) -> tuple[str, ...]:
    """A sentence from each line that has words, in order and without repeats."""
    with open_text(path) as file:
        content = file.read(_MAX_FILE_CHARACTERS + 1)
    prompts: dict[str, str] = {}
    for number, line in enumerate(content.split("\n"), 1):
        try:
            text = tidy(line)
        except VoicefitError:
            raise VoicefitError(
                f"{path}, line {number}, is not plain text. Save the file as UTF-8."
            ) from None
        if len(text) > MAX_PROMPT_CHARACTERS:
            raise VoicefitError(
                f"{path}, line {number}, is over {MAX_PROMPT_CHARACTERS} characters long. "
                "Put one short sentence on each line."
            )
        if key := sentence_key(text):
            prompts.setdefault(key, text)
        if len(prompts) > MAX_PROMPTS or len(content) > _MAX_FILE_CHARACTERS:
            raise VoicefitError(
                f"{path} is too long. Keep to {MAX_PROMPTS:,} sentences and {_MAX_FILE_CHARACTERS:,} characters."
            )
    if not prompts:
        raise VoicefitError(f"{path} holds no sentences. Put one on each line.")
    return tuple(prompts.values())
