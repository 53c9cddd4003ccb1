"""The sentences that people read, and when two texts are the same sentence."""

import unicodedata
from functools import lru_cache
from pathlib import Path

from voicefit.errors import VoicefitError
from voicefit.files import text_blocks
from voicefit.text import normalizer, split_words

STARTER, STARTER_LANGUAGE = Path(__file__).with_name("prompts.txt"), "en"
MAX_PROMPT_CHARACTERS, MAX_PROMPTS = 500, 10_000
MAX_LIST_CHARACTERS = 2_000_000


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
    content = ""
    for block in text_blocks(path):
        if len(content := content + block) > MAX_LIST_CHARACTERS:
            break
    return parse_prompts(content, str(path))


def parse_prompts(content: str, name: str) -> tuple[str, ...]:
    """A sentence from each line that has words, in order and without repeats. Errors call the list `name`."""
    too_long = VoicefitError(
        f"{name} is too long. Keep to {MAX_PROMPTS:,} sentences and {MAX_LIST_CHARACTERS:,} characters."
    )
    if len(content) > MAX_LIST_CHARACTERS:
        raise too_long
    prompts: dict[str, str] = {}
    for number, line in enumerate(content.splitlines(), 1):
        try:
            text = tidy(line)
        except VoicefitError:
            raise VoicefitError(
                f"{name}, line {number}, is not plain text. Save the file as UTF-8."
            ) from None
        if len(text) > MAX_PROMPT_CHARACTERS:
            raise VoicefitError(
                f"{name}, line {number}, is over {MAX_PROMPT_CHARACTERS} characters long. "
                "Put one short sentence on each line."
            )
        if key := sentence_key(text):
            prompts.setdefault(key, text)
        if len(prompts) > MAX_PROMPTS:
            raise too_long
    if not prompts:
        raise VoicefitError(f"{name} holds no sentences. Put one on each line.")
    return tuple(prompts.values())
