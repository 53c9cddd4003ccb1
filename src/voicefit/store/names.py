"""Speakers' names. A name is only ever text: its folder is derived from it, never named by it."""

import hashlib
import re
import unicodedata

from voicefit.errors import VoicefitError

MAX_NAME_CHARACTERS = 64
_JOINERS = "\u200c\u200d"  # invisible, but part of the spelling in Persian and Indic scripts


def check_name(name: str) -> str:
    """The name as it is stored (composed, with plain spaces), or an error that says what is wrong with it."""
    name = unicodedata.normalize("NFC", name)
    name = "".join(" " if unicodedata.category(character) == "Zs" else character for character in name)
    if not 1 <= len(name) <= MAX_NAME_CHARACTERS:
        fault = f"must have 1 to {MAX_NAME_CHARACTERS} characters"
    elif "/" in name or "\\" in name:  # these mark a base's id, and would split a URL's path
        fault = "cannot contain a slash"
    elif not all(character.isprintable() or character in _JOINERS for character in name):
        fault = "cannot contain control characters"
    elif name != name.strip() or name.startswith("."):
        fault = "cannot begin with a dot, or begin or end with a space"
    else:
        return name
    raise VoicefitError(f"A speaker's name {fault}: {name[: MAX_NAME_CHARACTERS + 1]!r}. Choose another.")


def folder_name(name: str) -> str:
    """Safe on any file system, and different for names that differ only in case or accents."""
    name = check_name(name)
    hint = re.sub("[^a-z0-9]", "", unicodedata.normalize("NFKD", name).lower())[:20] or "speaker"
    return f"{hint}-{hashlib.sha256(name.encode()).hexdigest()[:24]}"
